"""Training on one's own file, model and rewards, without writing a config."""

import json
import logging

import pytest

import rlx
from rlx import cli, data, recipes, use
from rlx.config import dump
from rlx.jobs.base import parse_settings
from rlx.run.held_out import check_held_out
from tests import toys

SMALL = ["--config.steps=1", "--config.grading.workers=0", "--config.sampling.max_tokens=4"]


@pytest.fixture
def study(tmp_path, monkeypatch, one_device):
    lines = ["Task Text,Wanted", *(f"{n}+1,a" for n in range(20))]
    (tmp_path / "tasks.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "mine.py").write_text(
        "def letters(completion, letter):\n    return completion.count(letter) / 4\n"
    )
    monkeypatch.chdir(tmp_path)


def test_one_command_trains_on_a_csv_with_ones_own_reward(study, toy_model):
    flags = [f"--model={toy_model}", "--template={task text}=", "--column=letter=Wanted"]
    flags += [
        "--reward=mine.py:letters",
        "--reward=ends=finished",
        "--config.rewards.ends.weight=0",
    ]
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags, *SMALL]) == 0
    (step,) = toys.metrics("run")
    assert step["reward"] == step["reward/letters"] > 0 and "reward/ends" in step
    with open("run/samples/final.jsonl") as samples:
        held_out = {json.loads(line)["prompt"] for line in samples}
    assert len(held_out) == 2 and all(prompt.endswith("+1=") for prompt in held_out)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train tasks.csv", "rl:tasks.csv for GRPO"),
        ("train gopo:tasks.csv", "rl:tasks.csv for GRPO"),
        ("train quickstart:tasks.csv", "use rl:FILE"),
        ("train zzzz", "See `rlx list`"),
        ("train tiny --config.data.path=tasks.csv", "rl:FILE does"),
        ("train tiny --config.rewards=mine.py:letters", "pass --reward"),
        ("train tiny --config.rewards.mine=mine.py:letters", "pass --reward"),
        ("train tiny --template={text}", "needs a recipe that reads a file"),
        ("train sft:tasks.csv --reward=math", "needs a recipe that has rewards"),
        ("train tiny --reward=math --reward=math", "Two rewards are called 'math'"),
        ("sweep stepgrpo --reward=math", "undo how the arms differ"),
        ("train rl:tasks.csv --config.data.template={wanted}{id}", "no column 'id'"),
        ("train rl:tasks.csv --config.data.template={task_text}", "In config.evaluation.data"),
        ("train rl:tasks.csv --config.data.held_out=0.05", "would train on its held-out rows"),
    ],
)
def test_a_first_guess_is_shown_the_way(study, capsys, command, message):
    words = [word.replace("task_text", "task text") for word in command.split()]
    assert cli.main([*words, "--workdir=run"]) == 2
    assert message in capsys.readouterr().err


def test_a_model_and_columns_reach_every_stage():
    config = recipes.load("rlhf:pairs.csv", model="mine/model", columns={"chosen": "good"})
    sft = config.stages.sft
    assert (sft.model.name, config.model.name) == ("mine/model", "stage:sft")
    sources = (config.data, config.evaluation.data, sft.data.source, sft.evaluation.data.source)
    assert all(source.columns.chosen == "good" for source in sources)


def test_a_teacher_is_not_taken_for_the_starting_model():
    plain, changed = (recipes.load("distill:gsm8k", model=name) for name in (None, "mine/model"))
    assert changed.model.name == "mine/model"
    changed.model.name = plain.model.name
    assert changed == plain


def test_every_arm_of_a_sweep_is_adapted():
    arms = recipes.load_sweep("gopo:rl:qa.csv", model="mine/model", template="{q}").arms.values()
    found = [(arm.model.name, arm.data.template, arm.evaluation.data.template) for arm in arms]
    assert found == [("mine/model", "{q}", "{q}")] * 2


def test_a_reward_model_is_named_like_any_reward(study, toy_model, toy_classifier):
    flags = [f"--model={toy_model}", "--template={task text}", f"--reward={toy_classifier}"]
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags, *SMALL]) == 0
    assert rlx.read_run("run")["metrics"][0]["reward/learned"] != 0


def warnings_of(config, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlx"), "propagate", True)
    caplog.clear()
    check_held_out(dump(parse_settings(config)[1]))
    return caplog.text


def test_held_out_data_that_was_left_behind_is_pointed_out(caplog, monkeypatch):
    config = recipes.load("tiny")
    assert not warnings_of(config, caplog, monkeypatch)
    config.data = use(data.load, path="qa.csv")
    assert "those of the generated task rlx.testbed:sums" in warnings_of(
        config, caplog, monkeypatch
    )

    config = recipes.load("rl:qa.csv", template="{q}")
    assert not warnings_of(config, caplog, monkeypatch)
    config.data.template = "Think. {q}"
    assert "with a different `template`" in warnings_of(config, caplog, monkeypatch)
