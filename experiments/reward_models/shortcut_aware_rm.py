"""Shortcut-aware reward models: a pair that the text alone decides counts for little.

With L the model's Bradley-Terry loss on a pair, and T that of a model without eyes, the pair's
weight is T / (T + L), which has no gradient. The baseline weighs all pairs alike.

The better caption names the shape's colour. It has a `!` in nine of ten training pairs, and in half
of the held-out ones. Ours: the blind model is trained first, not alongside.
"""

import random
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict
from rlx.experiments._judging import pipe, varied
from rlx.experiments._vision import (
    BASE,
    add_stage,
    compared,
    labelling,
    on_task,
    part_of,
    reward_model,
)

from rlx import Sweep, data, losses, recipes, use, weighted
from rlx.config import Column
from rlx.losses import mean_over
from rlx.rewards import learned
from rlx.testbed import shapes
from rlx.testbed.drawing import COLOURS
from rlx.testbed.shapes import pick
from rlx.verdicts import Labels, Verdict, scoring


@scoring(labels="pairs", whole_batch=True)
def beyond_text(
    verdict: Verdict, labels: Labels, column: Column = "blind", normalize: bool = False
) -> losses.Term:
    """With `normalize`, the weights are divided by their mean."""
    blind = verdict.seen.columns[column]
    own = nn.softplus(-verdict.differences.mean(-1))
    text = nn.softplus(blind[:, None] - blind[:, :, None])
    weights = jax.lax.stop_gradient(text / (text + own + 1e-7))
    weights /= weights.mean(where=labels.decided) if normalize else 1
    return mean_over(weights * own, labels.decided, labels)


def cued(row: data.Row, rng: random.Random, reliable: float, blind: bool = False) -> list[data.Row]:
    wrong = pick(rng, [colour for colour in COLOURS if colour != row["answer"]])
    first, second = ("!", ".") if rng.random() < reliable else (".", "!")
    pair = {"prompt": row["prompt"], "chosen": row["answer"] + first, "rejected": wrong + second}
    return [pair if blind else pair | {"images": row["images"]}]


def get_config(base: str = BASE, aware: bool = True) -> ConfigDict:
    def pairs(part: str, count: int, **how: Any) -> ConfigDict:
        return part_of(shapes.names, part, count, varied(cued, **how))

    policy, held_out = (
        on_task(base, shapes.names, lessons=200),
        pairs("held_out", 256, reliable=0.5),
    )
    config = reward_model(policy, pairs("train", 512, reliable=0.9), held_out, 80)
    if aware:
        blind = add_stage(config, "blind")
        blind.data, blind.fixed_seed = pairs("train", 512, reliable=0.9, blind=True), True
        blind.model.name = "untrained:tiny" if base == BASE else recipes.rl().model.name
        config.stages.label = label = labelling(policy, "label", config.data, "stage:sft")
        label.sample, label.column, label.fixed_seed = False, "blind", True
        label.rewards = weighted(use(learned.reward_model, model="stage:blind"))
        config.data, config.loss = recipes.written_by("label"), weighted(beyond_text)
        config.evaluation.data = pipe(held_out, use(data.steps.assign, values={"blind": [0, 0]}))
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(plain=get_config(base, False), shortcut_aware=get_config(base))
