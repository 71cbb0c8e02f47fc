"""Masters: distil from a pruned teacher that is restored in stages, with RL (arXiv:2512.22238).

Half of a group comes from the stage's teacher, and half from the student as the stage began. The
loss is their Jensen-Shannon divergence plus GRPO, whose reward is the base's plus how easy a sample
is to transfer. The baseline has the same stages and groups, the whole teacher, and no reward.

Text stands in for images, and a verifier for the judge. The testbed's teacher is no larger than the
student: it saw flawless demonstrations. Ours: each projection is pruned on its own. To begin with a
mid-sized teacher, call `get_config` with `teachers` in rising size.
"""

import copy
import itertools

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from rlx import Sweep, recipes, use
from rlx.config import ModelName
from rlx.rewards import learned
from rlx.rewards.batch import Groups, batch_reward

PRUNED = (0.2, 0.15, 0.1, 0.05, 0.0)


@batch_reward(verifies=False)
def ease(groups: Groups, teachers: tuple[ModelName, ...]) -> Float[np.ndarray, "B G"]:
    """From 1 for a group's smallest divergence to 0 for its largest. 0 if they are all equal."""
    found = learned.teacher_divergence(groups, teachers, "jensen_shannon")
    lead, spread = found.max(1, keepdims=True) - found, np.ptp(found, axis=1, keepdims=True)
    return np.divide(lead, spread, np.zeros_like(lead), where=spread > 1e-6)  # Above rounding.


def lesson(config: ConfigDict, teacher: str, rewarded: bool) -> None:
    config.guide.model, config.guide.offline = teacher, True
    config.guide.samples = config.sampling.group_size // 2
    config.loss.distillation.teachers = (teacher,)
    config.loss.distillation.kind = "jensen_shannon"
    if rewarded:
        config.loss.policy.weight = 1.0
        config.rewards.ease = use(ease, teachers=(teacher,), weight=1.0)


def get_config(
    base: str = "tiny",
    teachers: tuple[str, ...] = (),
    pruned: tuple[float, ...] = PRUNED,
    rewarded: bool = True,
) -> ConfigDict:
    config = recipes.load(f"distill:{base}")
    plan = list(itertools.product(teachers or config.loss.distillation.teachers, pruned))
    config.steps = -(-config.steps // len(plan))
    for n, (teacher, share) in enumerate(plan, start=1):
        if share:
            config.stages[f"pruned_{n}"] = pruning = recipes.like(config, recipes.editing())
            pruning.model.name, pruning.model.lora.rank, pruning.edit.share = teacher, None, share
        lesson(config, f"stage:pruned_{n}" if share else teacher, rewarded)
        if n < len(plan):
            config.stages[f"lesson_{n}"] = stage = copy.deepcopy(config)
            stage.stages, stage.evaluation.data, stage.seed = {}, None, 1000 * n
            config.model.name = f"stage:lesson_{n}"
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    plain = get_config(base, pruned=(0.0,) * len(PRUNED), rewarded=False)
    masked = get_config(base, rewarded=False)
    return Sweep({"plain": plain, "masked": masked, "masters": get_config(base)}, seeds=5)
