"""Noticing held-out data that does not belong with the training data."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from rlx import data
from rlx.config.adapting import file_sources
from rlx.errors import InputError

logger = logging.getLogger("rlx")

_OWN = ("fn", "weight")  # Of a component, and no options of its function.


def check_held_out(job: Mapping[str, Any], key: str = "config") -> None:
    """`job` is a dumped config. Changing its `data` alone is an easy slip."""
    for name, stage in job["stages"].items():
        check_held_out(stage, f"{key}.stages.{name}")
    train, held_out = job.get("data"), job.get("evaluation", {}).get("data")
    if not train or not held_out:
        return
    files = file_sources(train)
    if held_out["fn"].startswith("rlx.testbed") and (files or not train["fn"].startswith("rlx.")):
        logger.warning(
            f"{key}.data is {files[0]['path'] if files else train['fn']}, but the held-out scores "
            f"will be those of the generated task {held_out['fn']}. Set {key}.evaluation.data, or "
            "start from rl:FILE."
        )
    for theirs in file_sources(held_out):
        for ours in files:
            is_one_file = all(ours.get(name) == theirs.get(name) for name in ("path", "split"))
            if is_one_file and (ours["part"], theirs["part"]) == ("train", "held_out"):
                _check_parts(ours, theirs, key)


def _check_parts(train: Mapping[str, Any], held_out: Mapping[str, Any], key: str) -> None:
    """The split depends on these options, so two parts that differ in one may overlap."""
    names = [n for n in ("held_out", "template", "columns", "system") if train[n] != held_out[n]]
    if not names:
        return
    found = (
        f"{key}.data and {key}.evaluation.data read {train['path']} with a different `{names[0]}`"
    )
    cure = "Give both the same, as --template and --column do."
    if shared := len(_places(held_out) & _places(train)):
        raise InputError(f"{found}, so the run would train on {shared} held-out row(s). {cure}")
    logger.warning(f"{found}. {cure}")


def _places(source: Mapping[str, Any]) -> set[str]:
    with contextlib.suppress(InputError):  # The job will report it.
        rows = data.load(**{name: value for name, value in source.items() if name not in _OWN})
        return {rows.locate(index) for index in range(len(rows))}
    return set()
