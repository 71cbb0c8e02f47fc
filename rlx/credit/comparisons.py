"""Credit transforms that compare samples. Each keeps unscored samples out of its statistics.

Items are compared with the other samples' items in the same position, unless they are pooled.
"""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array
from pydantic import NonNegativeFloat, PositiveFloat

from rlx.credit.chain import transform
from rlx.credit.channels import Names, each
from rlx.credit.statistics import Moments, Subset, moments, places
from rlx.types import Channel, Level, Rollouts, Scores

Pool = Literal["tokens", "steps", "sample_means"]
"""What a group's statistics are taken of: all its tokens, all its items, or each sample's mean."""


@transform(min_group_size=2)
def center(
    scores: Scores,
    rollouts: Rollouts,
    among: Subset = "all",
    pool: Pool = "tokens",
    channels: Names = (),
) -> Scores:
    """In each channel: reward - group mean. Samples outside `among` get 0."""
    compare = _comparing(rollouts, lambda group, x: x - group.mean, among, pool)
    return each(scores, channels, compare)


@transform(min_group_size=2)
def standardize(
    scores: Scores,
    rollouts: Rollouts,
    eps: NonNegativeFloat = 1e-4,
    among: Subset = "all",
    pool: Pool = "tokens",
    channels: Names = (),
) -> Scores:
    """GRPO's advantage, in each channel: (reward - group mean) / (group deviation + eps)."""
    compare = _comparing(rollouts, lambda group, x: group.z(x, eps), among, pool)
    return each(scores, channels, compare)


@transform(min_group_size=2)
def leave_one_out(
    scores: Scores, rollouts: Rollouts, channels: Names = (), pool: Pool = "tokens"
) -> Scores:
    """In each channel: reward - the mean of the group's other rewards.

    That is (reward - group mean) G / (G - 1), which tokens get too if `pool` is `sample_means`.
    """

    def lead(group: Moments, x: Array) -> Array:
        return (x - group.mean) / (1 - 1 / jnp.maximum(group.size, 2))

    levels: tuple[Level, ...] = () if pool == "sample_means" else ("sample", "item")
    return each(scores, channels, _comparing(rollouts, lead, pool=pool), *levels)


def standardize_batch(
    scores: Scores, rollouts: Rollouts, eps: NonNegativeFloat = 1e-4, channels: Names = ()
) -> Scores:
    """In each channel, over all samples of the batch: (value - mean) / (deviation + eps)."""
    compare = _comparing(rollouts, lambda batch, x: batch.z(x, eps), whole_batch=True)
    return each(scores, channels, compare, "sample")


def whiten(
    scores: Scores, rollouts: Rollouts, eps: NonNegativeFloat = 1e-8, channels: Names = ()
) -> Scores:
    """In each channel, over all tokens of the batch: (value - mean) / sqrt(variance + eps)."""

    def scale(batch: Moments, x: Array) -> Array:
        return batch._replace(std=jnp.hypot(batch.std, jnp.sqrt(eps))).z(x)

    def on_tokens(channel: Channel) -> Channel:
        spread = channel.replace(values=channel.per_token(rollouts))
        return _comparing(rollouts, scale, whole_batch=True)(spread)

    return each(scores, channels, on_tokens, "sample", "token")


@transform(min_group_size=2)
def ranks(
    scores: Scores, rollouts: Rollouts, spread: PositiveFloat = 2.0, channels: Names = ()
) -> Scores:
    """In each channel: even steps from +spread for a group's best to -spread for its worst.

    Ties share their mean rank, so a group's advantages sum to 0.
    """

    def rank(channel: Channel) -> Channel:
        last = channel.valid.sum(1, keepdims=True) - 1
        lead = last - 2 * places(channel.values, channel.valid)
        values = jnp.where(channel.valid, spread * lead / jnp.maximum(last, 1), 0)
        return channel.replace(values=values)

    return each(scores, channels, rank, "sample")


@transform(min_group_size=2)
def from_comparisons(
    scores: Scores, rollouts: Rollouts, eps: NonNegativeFloat = 1e-6, channels: Names = ()
) -> Scores:
    """An advantage for each sample from its pairwise comparisons within the group.

    In each channel, from items D that say how far a sample beats each one of its group.

    It is mean(D) / sqrt(sum of the group's D² / (2 G (G - 1)) + eps). Where D is a difference of
    rewards, that is `standardize`. A missing comparison counts as a tie.
    """

    def advantage(channel: Channel) -> Channel:
        gaps = jnp.where(channel.counted(rollouts), channel.values, 0)
        size = jnp.maximum(channel.valid.sum(1, keepdims=True), 2)
        spread = jnp.sqrt((gaps**2).sum((1, 2))[:, None] / (2 * size * (size - 1)) + eps)
        values = gaps.sum(-1) / size / jnp.where(spread > 0, spread, 1)
        return channel.replace(values=values, listed=None, of_steps=True)

    return each(scores, channels, advantage, "item")


def _comparing(
    rollouts: Rollouts,
    formula: Callable[[Moments, Array], Array],
    among: Subset = "all",
    pool: Pool = "tokens",
    whole_batch: bool = False,
) -> Callable[[Channel], Channel]:
    chosen = True if among == "all" else getattr(rollouts, among)

    def compare(channel: Channel) -> Channel:
        values = channel.values
        inside = channel.replace(valid=channel.valid & chosen).counted(rollouts)
        if channel.level != "sample" and pool == "sample_means":
            own = moments(values, inside, axis=2)
            found = moments(own.mean[..., :1], own.size[..., :1] > 0)
        else:
            is_pooled = channel.level == "token" or (channel.level == "item" and pool == "steps")
            within = (1, 2) if is_pooled else (1,)
            found = moments(values, inside, axis=(0, *within) if whole_batch else within)
        return channel.replace(values=jnp.where(inside, formula(found, values), 0))

    return compare
