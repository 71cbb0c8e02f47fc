"""The commands' flags. Nothing here imports a library."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rlx.errors import InputError

# The flags that are short for a config key.
SAMPLING_KEYS = {
    "samples": "sampling.group_size",
    "temperature": "sampling.temperature",
    "max_tokens": "sampling.max_tokens",
    "seed": "seed",
}
# The flags of `rlx eval` that go with only one of the two. Each is None unless it is given.
POLICY_FLAGS = ("reward", "search", "scorer", *SAMPLING_KEYS)
REWARD_FLAGS = ("benchmark", "by", "threshold", "shift", "probe", "against")

_CONFIG_HELP = "a .py file or a name from `rlx list`, with an optional :argument"
_OVERRIDES = "Any key of the config can be set as --config.a.b=value."
_FILE_HELP = "a file, glob, hf:name or tfds:name; @test at the end chooses a split"
_STEP_HELP = "which checkpoint of a run: a number, best or latest"
_REWARD_HELP = (
    "a name from `rlx list`, file.py:function, a config, or a judge such as pairwise:MODEL"
)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the `command`'s name and its `overrides` of config keys."""
    rest, overrides = _split_overrides(argv)
    flags = parser().parse_args(rest, argparse.Namespace(overrides=overrides))
    if overrides and not flags.configurable:
        raise InputError("This command takes no --config options.")
    return flags


def parser() -> argparse.ArgumentParser:
    """Knows every flag but `--config.KEY`."""
    whole = _Parser(prog="rlx", description="Reward-centred RL for language models, in JAX.")
    commands = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, configurable: bool = False) -> argparse.ArgumentParser:
        epilog = _OVERRIDES if configurable else None
        own = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        own.set_defaults(configurable=configurable)
        return own

    _train(command("train", "run a job; the same command again resumes it", configurable=True))
    _sweep(command("sweep", "run arms x grid x seeds, and compare the arms", configurable=True))
    _report(command("report", "write one offline HTML page for runs and sweeps; prints its path"))
    _eval(command("eval", "measure a policy, or benchmark a reward", configurable=True))
    _audit(command("audit", "show how a reward can be gamed", configurable=True))
    _score(command("score", "apply a reward to rows with a `completion`; one JSON line a row"))
    _plan(command("plan", "compile for a TPU pod; status 0 only if it fits", configurable=True))
    _export(command("export", "write a run's model as a folder that transformers loads"))
    _selftest(command("selftest", "check attention, sampling and checkpoints on this hardware"))
    command("list", "show the shipped configs, experiments and rewards")
    return whole


def _train(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("config", metavar="CONFIG", help=_CONFIG_HELP)
    add("--workdir", required=True, metavar="DIR", help="a local or gs:// folder")
    _add_recipe_flags(add)


def _sweep(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("config", metavar="CONFIG", help=_CONFIG_HELP)
    add("--workdir", required=True, metavar="DIR", help="that all workers share")
    _add_recipe_flags(add)
    add("--seeds", type=int, metavar="N", help="default: the experiment's, or 8")
    add("--grid", **_ASSIGNMENTS, metavar="KEY=A,B", help="tries each value")
    add(
        "--random",
        **_ASSIGNMENTS,
        metavar="KEY=SPACE",
        help="draws from uniform:LOW,HIGH or log_uniform:LOW,HIGH or choice:A,B",
    )
    add("--draws", type=int, metavar="N", help="how many times --random draws (default: 8)")
    add("--metric", metavar="NAME", help="of the last evaluation; or last:NAME, mean:NAME")
    add("--goal", choices=["max", "min"], help="which way the metric should move")
    add("--retry", action="store_true", help="runs failed trials again")
    add("--drop-checkpoints", action="store_true", help="deletes those of finished trials")
    add(
        "--lease-seconds",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="a worker that is silent for this long loses its trial (default: 60)",
    )
    add("--readme", action="store_true", help="puts the result in the README.md beside CONFIG")


def _report(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folders", nargs="+", metavar="DIR", help="a run or a sweep folder")
    add("--out", metavar="FILE", help="default: report.html in the first folder")


def _eval(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help=f"a hub id, a model or run folder; or {_REWARD_HELP}")
    add("file", metavar="FILE", help=_FILE_HELP)
    _add_row_flags(add)
    add("--limit", type=int, metavar="N", help="uses so many rows")
    add("--step", type=step, default="latest", help=_STEP_HELP)
    add("--out", metavar="DIR", help="for results (default: runs/eval-<time>)")

    add = command.add_argument_group("for a policy").add_argument
    add("--reward", help=f"{_REWARD_HELP} (default: a run's own, or math)")
    add("--search", type=names, metavar="NAMES", help="as in best_of_n,beam_search")
    add(
        "--scorer",
        action="append",
        metavar="[NAME=]REWARD",
        help="a reward model or a reward, for a best-of-N curve and for --search",
    )
    _add_sampling_flags(add)

    add = command.add_argument_group("for a reward").add_argument
    add("--benchmark", metavar="NAME", help="whose rules apply (default: by the file's columns)")
    add("--by", metavar="COLUMN", help="names the subsets of your own rows")
    add("--threshold", type=threshold, help="a step under it is wrong: 0.5, a number, or tune")
    add("--shift", type=shares, metavar="A,B", help="also damages these shares of the words")
    add("--probe", type=names, metavar="COLUMNS", help="predicts them from the model's states")
    add("--against", metavar="REWARD", help="also gives the distance from this reward")


def _audit(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("reward", metavar="REWARD", help=f"a model or run folder, {_REWARD_HELP}")
    add("file", metavar="FILE", nargs="?", help="default: the recipe's held-out rows")
    _add_row_flags(add)
    add("--limit", type=int, default=64, metavar="N", help="uses so many rows (default: 64)")
    add("--skip", type=names, default=[], metavar="CHECKS", help="leaves them out")
    add("--strict", action="store_true", help="a finding gives exit status 1")
    add("--json", action="store_true", help="prints JSON, with every figure")
    add("--policy", metavar="MODEL", help="to sample from")
    _add_sampling_flags(add)


def _score(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("reward", metavar="REWARD", help=f"a reward model, {_REWARD_HELP}")
    add("file", metavar="FILE", help=_FILE_HELP)
    _add_row_flags(add)
    add("--timeout", type=float, metavar="SECONDS", help="for one call of a function")
    add("--workers", type=int, metavar="N", help="that call functions; 0 grades in this process")


def _plan(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("config", metavar="CONFIG", help=_CONFIG_HELP)
    add("--topology", required=True, help="such as v5e:16x16 or v5e-256")
    add("--slices", type=int, default=1, metavar="N", help="of that topology")
    _add_recipe_flags(add)


def _export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("out", metavar="OUT", help="a new local folder")
    add("--step", type=step, default="latest", help=_STEP_HELP)
    add("--adapter", action="store_true", help="writes LoRA for PEFT, unmerged")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="default: float32")


def _selftest(command: argparse.ArgumentParser) -> None:
    command.add_argument("--workdir", required=True, metavar="DIR", help="that all hosts share")


def _add_recipe_flags(add: Callable[..., Any]) -> None:
    add("--model", help="to start from: a hub id, or a model or run folder")
    add(
        "--reward",
        action="append",
        default=[],
        metavar="[NAME=]REWARD",
        help=f"in place of the recipe's, once for each: a reward model, {_REWARD_HELP}",
    )
    _add_column_flags(add)


def _add_row_flags(add: Callable[..., Any]) -> None:
    add("--option", **_ASSIGNMENTS, metavar="NAME=VALUE", help="an option of the reward")
    _add_column_flags(add)


def _add_column_flags(add: Callable[..., Any]) -> None:
    add("--column", **_ASSIGNMENTS, metavar="NAME=SOURCE", help="reads NAME from the column SOURCE")
    add("--template", metavar="TEXT", help="the prompt, with {column} fields")


def _add_sampling_flags(add: Callable[..., Any]) -> None:
    for name, key in SAMPLING_KEYS.items():
        add(f"--{name.replace('_', '-')}", metavar="VALUE", help=f"sets --config.{key}")


def with_name(text: str) -> tuple[str, str]:
    """The two parts of `[NAME=]REWARD`. The first may be empty."""
    name, equals, reward = text.partition("=")
    return (name, reward) if equals and name.isidentifier() else ("", text)


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides, words = [], {}, iter(argv)
    for word in words:
        if not word.startswith("--config."):
            rest.append(word)
            continue
        key, equals, text = word.removeprefix("--config.").partition("=")
        value = text if equals else next(words, None)
        if value is None or (not equals and value.startswith("--")):
            raise InputError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[key] = value
    return rest, overrides


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


# The types of flags. argparse puts their names in its messages.


def assignment(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def step(text: str) -> int | str:
    return text if text in ("latest", "best") else int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def shares(text: str) -> list[float]:
    return [float(share) for share in names(text)]


def threshold(text: str) -> float | str:
    return text if text == "tune" else float(text)


_ASSIGNMENTS: dict[str, Any] = {"type": assignment, "action": "append", "default": []}
