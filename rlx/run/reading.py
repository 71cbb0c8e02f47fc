"""What a run has written, for scripts and notebooks. Nothing here imports JAX."""

import os
from typing import Any

from rlx.storage import RunFolder


def read_run(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """A run's `config`, `summary` and `metrics` (one dict a step), even while it goes on."""
    run = RunFolder(folder)
    return {
        "config": run.read_config(),
        "summary": run.read_summary(),
        "metrics": run.read_metrics(),
    }
