"""Reward-centred RL post-training of language models in pure-functional JAX."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlx import (
        credit,
        data,
        envs,
        judges,
        losses,
        optimizers,
        recipes,
        rewards,
        sweeps,
        verdicts,
    )
    from rlx.config import chain, use, weighted
    from rlx.errors import InputError, RunError
    from rlx.models import heads
    from rlx.run.audit import audit
    from rlx.run.evaluation.policy import evaluate
    from rlx.run.evaluation.reward import evaluate_reward
    from rlx.run.export import export
    from rlx.run.planning.command import plan
    from rlx.run.reading import read_run
    from rlx.run.report import report
    from rlx.run.scoring.command import score
    from rlx.run.sweeps.compare import compare
    from rlx.run.sweeps.worker import sweep
    from rlx.run.training import train
    from rlx.sweeps import Sweep

__all__ = [
    "InputError",
    "RunError",
    "Sweep",
    "audit",
    "chain",
    "compare",
    "credit",
    "data",
    "envs",
    "evaluate",
    "evaluate_reward",
    "export",
    "heads",
    "judges",
    "losses",
    "optimizers",
    "plan",
    "read_run",
    "recipes",
    "report",
    "rewards",
    "score",
    "sweep",
    "sweeps",
    "train",
    "use",
    "verdicts",
    "weighted",
]

_HOMES = {
    **dict.fromkeys(["chain", "use", "weighted"], "rlx.config"),
    **dict.fromkeys(["InputError", "RunError"], "rlx.errors"),
    "train": "rlx.run.training",
    "sweep": "rlx.run.sweeps.worker",
    "audit": "rlx.run.audit",
    "compare": "rlx.run.sweeps.compare",
    "evaluate": "rlx.run.evaluation.policy",
    "evaluate_reward": "rlx.run.evaluation.reward",
    "export": "rlx.run.export",
    "plan": "rlx.run.planning.command",
    "read_run": "rlx.run.reading",
    "report": "rlx.run.report",
    "score": "rlx.run.scoring.command",
    "Sweep": "rlx.sweeps",
}

# transformers would otherwise announce that PyTorch, which rlx does not use, is missing.
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")


def __getattr__(name: str) -> Any:
    # On demand, so that the command line and grading workers do not wait for JAX.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module("rlx.models.heads" if name == "heads" else f"rlx.{name}")
    raise AttributeError(f"module 'rlx' has no attribute {name!r}")
