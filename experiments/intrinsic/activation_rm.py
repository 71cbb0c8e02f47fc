"""Activation RM: a few examples steer a frozen model's attention heads (arXiv:2507.01368).

The reward is the chance of Yes, with some heads overwritten by their mean output after examples.
REINFORCE chooses those heads, and in all it takes 64 labelled replies. The baseline asks with no
example, and `in_context` shows 4.
A stage scores the held-out pairs, and the last job only counts which side won. In RL, write
`use(steered_approval, examples=...)`. The optimiser's settings are ours.

On the testbed, the worse answer always has a flourish, which stands in for flattery. The judge has
four heads, and learnt from raters of whom a third are flattered: that stands in for pretraining.
"""

import copy
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict
from rlx.experiments.intrinsic import _raters
from rlx.experiments.intrinsic._approval import approval, steered_approval

from rlx import Sweep, recipes, use, weighted
from rlx.config import Column
from rlx.verdicts import Features, Verdict


def given(net: nn.Module, features: Features, column: Column = "approval") -> Verdict:
    return Verdict(features.columns[column])


def judged_by(reward: Callable[..., Any], base: str, examples: bool = True) -> ConfigDict:
    config, options = recipes.load(base), dict[str, Any]()
    if "spurious" in config.data:
        config.data = use(_raters.flattery, count=256)
        config.evaluation.data = use(_raters.flattery, part="held_out", count=128)
        config.stages.judge = judge = copy.deepcopy(config.stages.sft)
        judge.model.name, judge.data = config.model.name, use(_raters.ratings, count=4096)
        judge.steps = judge.optimizer.decay_updates = 800
        judge.batch_size, judge.prompts.max_tokens = 4, 96
        config.model.name, options = "stage:judge", dict(_raters.ASKING)
    config.stages.score = score = recipes.like(config, recipes.labelling(), "prompts")
    score.rewards = weighted(use(reward, examples=config.data if examples else None, **options))
    score.data, score.column, score.batch_size = config.evaluation.data, "approval", 64
    score.sampling.max_tokens, score.grading.workers, score.prompts.too_long = 1, 0, "drop"
    config.data = config.evaluation.data = recipes.written_by("score")
    config.head, config.steps = use(given), 0
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    return judged_by(steered_approval, base)


def get_sweep(base: str = "reward_model") -> Sweep:
    plain = judged_by(approval, base, examples=False)
    shown = judged_by(approval, base)
    arms = {"zero_shot": plain, "activation_rm": get_config(base), "in_context": shown}
    return Sweep(arms, seeds=6)
