"""Noticing held-out data that does not belong with the training data."""

import logging
from collections.abc import Mapping
from typing import Any

from rlx.config.adapting import file_sources
from rlx.errors import InputError

logger = logging.getLogger("rlx")


def check_held_out(job: Mapping[str, Any], key: str = "config") -> None:
    """`job` is a dumped config. Changing its `data` alone is an easy slip."""
    for name, stage in job["stages"].items():
        check_held_out(stage, f"{key}.stages.{name}")
    held_out, files = job.get("evaluation", {}).get("data"), file_sources(job.get("data"))
    if not held_out or not files:
        return
    if held_out["fn"].startswith("rlx.testbed"):
        logger.warning(
            f"{key}.data reads {files[0]['path']}, but the held-out scores will be those of the "
            f"generated task {held_out['fn']}. Set {key}.evaluation.data, or start from rl:FILE."
        )
    for theirs in file_sources(held_out):
        for ours in files:
            is_one_file = all(ours.get(name) == theirs.get(name) for name in ("path", "split"))
            if is_one_file and (ours["part"], theirs["part"]) == ("train", "held_out"):
                _check_parts(ours, theirs, key)


def _check_parts(train: Mapping[str, Any], held_out: Mapping[str, Any], key: str) -> None:
    if train["held_out"] < held_out["held_out"]:
        raise InputError(
            f"{key}.data sets {train['held_out']} of {train['path']} aside, but "
            f"{key}.evaluation.data takes {held_out['held_out']}, so the run would train on its "
            "held-out rows. Give both the same `held_out`."
        )
    for name in ("template", "system", "columns"):
        if train[name] != held_out[name]:
            logger.warning(
                f"{key}.data and {key}.evaluation.data read {train['path']} with a different "
                f"`{name}`. --template and --column set both."
            )
