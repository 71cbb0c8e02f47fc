"""Every `rlx` command in the manual parses, and the config and keys that it names load."""

import shlex

import pytest

import rlx
from rlx.cli import arguments
from rlx.cli.commands import BY_NAME
from rlx.errors import InputError
from rlx.jobs.base import parse_settings
from rlx.run.rating.names import is_model, reward_config
from tests.docs import pages


def commands(script):
    """The arguments of each call of `rlx`."""
    for line in script.replace("\\\n", " ").splitlines():
        for part in line.split("&&"):
            if part.split()[:1] == ["rlx"]:
                yield shlex.split(part, comments=True)[1:]


COMMANDS = [
    pytest.param(place, words, id=f"{place}: {' '.join(words[:2])}")
    for language in ("sh", "bash")
    for place, block in pages.in_manual(language).items()
    for words in commands(block.text)
]


class Started(Exception):
    """The command has read its flags and its config, and would now begin its work."""


@pytest.fixture(autouse=True)
def no_work(monkeypatch):
    def start(*_, **__):
        raise Started

    def check_and_start(config, *_, **__):
        parse_settings(config)[1].check()
        start()

    monkeypatch.setattr(rlx, "train", check_and_start)
    monkeypatch.setattr(rlx, "plan", check_and_start)
    monkeypatch.setattr("rlx.run.sweeps.command.work", start)


def check(words):
    flags = arguments.parse(words)
    if flags.command in ("train", "plan", "sweep"):
        with pytest.raises(Started):
            BY_NAME[flags.command](flags)
    elif flags.command in ("score", "audit", "eval"):
        name = flags.model if flags.command == "eval" else flags.reward
        if not is_model(name):
            reward_config(name, dict(flags.option))
        assert not flags.overrides, "Teach this test to check the keys of this command."


@pytest.mark.parametrize(("place", "words"), COMMANDS)
def test_a_command_is_valid(place, words, tmp_path, monkeypatch):
    pages.save_files(place, tmp_path)
    (tmp_path / "benchmarks").symlink_to(pages.ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)
    check(words)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rlx train tiny --folder runs/a", "--workdir"),
        ("rlx train tinny --workdir runs/a", "no shipped config"),
        ("cd a && rlx train tiny --workdir runs/a \\\n --config.step=1", "Unknown key"),
        ("rlx sweep dapo --workdir runs/a --config.step=1", "Unknown key"),
        ("rlx score math rows.csv --option strikt=true  # A comment.", "Unknown key"),
    ],
)
def test_a_wrong_command_is_noticed(line, message):
    (words,) = commands(line)
    with pytest.raises(InputError, match=message):
        check(words)
