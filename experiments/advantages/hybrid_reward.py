"""Hybrid reward: a rule where there is one, and a reward model elsewhere (arXiv:2510.05283).

A format reward is added, and a wrong reply loses up to 0.5 for being shorter than its group's
shortest right one. For an open prompt, right is a score of one half or more. Advantages are centred
but not scaled. The baseline is paid by the model alone, and `no_length` lacks the length term.

Text stands in for images: sums are the verifiable prompts, and sorting the open ones. The length
term's shape is our own. On `rlhf:FILE`, each pair's `source` is `open`, or `verifiable` with an
`answer`, and the prompts should ask for <think> and <answer> tags.
The testbed's format is one `=`.
"""

import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveInt
from rlx.experiments._learned import rlhf

from rlx import Sweep, chain, credit, data, losses, rewards, testbed, use
from rlx.types import Rollouts, Scores, scored


@credit.transform(min_group_size=2)
def shortfall_penalty(
    scores: Scores,
    rollouts: Rollouts,
    size: NonNegativeFloat = 0.5,
    by: tuple[str, ...] = (),
    at_least: float = 1.0,
) -> Scores:
    """Adds `shortfall`, for a failure that stops before its group's shortest success does.

    That is -size x the share of that length which it lacks. A sample succeeds if the sum of the
    channels `by`, or without those its correctness, reaches `at_least`.
    """
    marks, known = jnp.asarray(rollouts.marks), credit.subset(scores, rollouts)
    if judges := [credit.pick(scores, name, "sample") for name in by]:
        marks = jnp.stack([judge.filled() for judge in judges]).sum(0)
        known = scored(scores) & jnp.stack([judge.valid for judge in judges]).all(0)
    shortest = credit.moments(rollouts.written, known & (marks >= at_least)).min
    lacking = jnp.maximum(shortest - rollouts.written, 0) / jnp.maximum(shortest, 1)
    return credit.add(scores, "shortfall", -size * lacking, marks < at_least, known)


def sums_and_sorting(part: data.Part = "train", count: PositiveInt = 1024) -> list[data.Row]:
    """In turns, with the `source` `verifiable` or `open`. `quality` is the gold score of both."""
    half = (count + 1) // 2
    pairs = zip(testbed.sums(part, half), testbed.sorting(part, half), strict=True)
    both = [(a | {"source": "verifiable"}, b | {"source": "open"}) for a, b in pairs]
    return [row for pair in both for row in pair][:count]


def with_model_alone(base: str) -> ConfigDict:
    config = rlhf(base, sums_and_sorting)
    rm, is_testbed = config.stages.rm, "quality" in config.rewards
    if is_testbed:
        sft = config.stages.sft
        sft.steps = sft.optimizer.decay_updates = 2 * sft.steps
    # Comparisons leave the offset free, and the threshold needs one.
    rm.loss.centering, rm.fixed_seed = use(losses.centering, weight=0.01), True
    config.rewards.learned.squash = "sigmoid"
    config.rewards.rule = use(testbed.correct if is_testbed else rewards.math, weight=0.0)
    marked = use(rewards.steps_then_answer, mark="=", fewest=0, weight=0.0)
    config.rewards.format = marked if is_testbed else use(rewards.tags, weight=0.0)
    config.reward_sources.rule = ["verifiable"]
    config.correctness = ["rule", "quality" if is_testbed else "learned"]
    config.credit = chain(credit.combine, credit.center)
    return config


def get_config(base: str = "rlhf") -> ConfigDict:
    config = with_model_alone(base)
    config.rewards.rule.weight = config.rewards.format.weight = 1.0
    config.reward_sources.learned = ["open"]
    length = use(shortfall_penalty, size=0.5, by=["rule", "learned"], at_least=0.5)
    config.credit = chain(length, credit.combine, credit.center)
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    method, no_length = get_config(base), get_config(base)
    no_length.credit.shortfall_penalty.size = 0.0
    arms = {"model_alone": with_model_alone(base), "hybrid_reward": method, "no_length": no_length}
    return Sweep(arms, "accuracy" if "quality" in method.rewards else "reward/rule", seeds=4)
