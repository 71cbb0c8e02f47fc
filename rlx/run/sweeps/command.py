"""`rlx sweep`: an experiment's file, as the flags change it."""

import argparse
import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from rlx import hosts, recipes, sweeps
from rlx.config.overrides import Typed
from rlx.errors import InputError, RunError
from rlx.run.sweeps import readme, table
from rlx.run.sweeps.plan import make_plan
from rlx.run.sweeps.worker import work

logger = logging.getLogger("rlx")


def run(sweep: sweeps.Sweep, flags: argparse.Namespace) -> None:
    sweep, changes = _apply(flags, sweep)
    if flags.readme and len(sweep.arms) < 2:
        raise InputError(f"--readme records a comparison, and {flags.config} has only one arm.")
    file = Path(recipes.find(flags.config).__file__ or "")
    experiment = file.stem + "".join(flags.config.partition(":")[1:])
    plan = make_plan(sweep, experiment, flags.overrides, changes)
    comparison = work(plan, flags.workdir, flags.retry, flags.drop_checkpoints, flags.lease_seconds)
    with hosts.failing_together():
        if hosts.is_leader():
            print(table.render(comparison), flush=True)
        if not comparison.complete:
            unwritten = ", so no README was written" if flags.readme else ""
            raise RunError(f"Some trials failed{unwritten}. Add --retry to run them again.")
        if hosts.is_leader() and flags.readme:
            readme.write_rows(comparison, file.with_name("README.md"))
            logger.info("Updated %s.", file.with_name("README.md"))


def _apply(flags: argparse.Namespace, sweep: sweeps.Sweep) -> tuple[sweeps.Sweep, list[str]]:
    """The sweep that the flags ask for, and those of them that change it."""
    given = {name: vars(flags)[name] for name in ("seeds", "draws", "metric", "goal")}
    fields: dict[str, Any] = {
        name: value for name, value in given.items() if value not in (None, getattr(sweep, name))
    }
    changes = [f"--{name}={value}" for name, value in fields.items()]
    changes += [f"--{name}={text}" for name in ("model", "template") if (text := vars(flags)[name])]
    changes += [f"--reward={text}" for text in flags.reward]
    changes += [f"--column={name}={source}" for name, source in flags.column]
    keys = [*flags.overrides, *(_key(key) for key, _ in flags.grid + flags.random)]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{twice[0]} is given twice. Write --grid {twice[0]}=A,B to try both.")
    for name, read in (("grid", _values), ("random", _space)):
        kept = {key: space for key, space in getattr(sweep, name).items() if key not in keys}
        fields[name] = kept | {_key(key): read(text) for key, text in vars(flags)[name]}
        changes += [f"--{name}={key}={text}" for key, text in vars(flags)[name]]
    if flags.draws is not None and not fields["random"]:
        raise InputError("--draws needs something to draw. Add --random KEY=SPACE.")
    return dataclasses.replace(sweep, **fields), changes


def _key(text: str) -> str:
    return text.removeprefix("config.")


def _values(text: str) -> list[str]:
    """Values between commas, or in a JSON list if they have commas of their own."""
    if isinstance(values := Typed(text).literal(), list):
        return [value if isinstance(value, str) else json.dumps(value) for value in values]
    values = [value.strip() for value in text.split(",")]
    if not all(values):
        raise InputError(f"{text!r} has an empty value. Write A,B or a JSON list.")
    return values


def _space(text: str) -> sweeps.Space:
    kind, _, rest = text.partition(":")
    if kind == "choice":
        return _values(rest)
    try:
        make = {"uniform": sweeps.uniform, "log_uniform": sweeps.log_uniform}[kind]
        low, high = map(float, rest.split(","))
    except (KeyError, ValueError):
        raise InputError(
            f"--random takes uniform:LOW,HIGH or log_uniform:LOW,HIGH or choice:A,B, not {text!r}."
        ) from None
    return make(low, high)
