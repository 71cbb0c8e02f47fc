"""A copy of a run's metrics in Weights & Biases. The run folder stays the record."""

import importlib
import importlib.util
import os
import uuid
from collections.abc import Mapping
from typing import Any, Self

from rlx.config import dump
from rlx.errors import InputError
from rlx.jobs.base import Settings
from rlx.storage import RunFolder

_ID = "wandb-id.txt"


def check(settings: Settings) -> None:
    if settings.wandb.project and not importlib.util.find_spec("wandb"):
        raise InputError("config.wandb.project needs the `wandb` extra: pip install wandb")


class Mirror:
    """One W&B run for each run folder, which a resumed run continues. For the first host only."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        with folder.writing() as store:
            if not store.read(_ID):
                store.write(_ID, uuid.uuid4().hex[:16].encode())
            identity = (store.read(_ID) or b"").decode().strip()
        wandb = importlib.import_module("wandb")
        try:
            self._run = wandb.init(
                **dump(settings.wandb),
                id=identity,
                name=folder.path.name,
                config=dump(settings),
                dir=None if folder.is_remote else os.fspath(folder.path),
                resume="allow",
                reinit="create_new",
                allow_val_change=True,
            )
        except wandb.Error as error:
            raise InputError(f"Weights & Biases refuses config.wandb: {error}") from error
        # Its own counter cannot go back, and a resumed run repeats the steps since its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({**metrics, "step": step})

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update(summary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._run.finish(exit_code=int(kind is not None))
