"""Choosing, adding, summing and multiplying channels."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rlx.errors import InputError, suggest
from rlx.types import Channel, Level, Rollouts, Scores, check_level, counting, scored, weighted_sum

Names = tuple[str, ...]
"""The channels that a transform acts on. None named means all that have a weight."""


def missing_channel(name: str, scores: Scores) -> str:
    cure = " To get it, put credit.combine earlier in the chain." if name == "total" else ""
    return f"There is no channel {name!r} at that point. {suggest(name, scores)}{cure}"


def pick(scores: Scores, name: str, *levels: Level) -> Channel:
    """The channel of that name, which must be at one of `levels` if any are given."""
    if name not in scores:
        raise InputError(missing_channel(name, scores))
    check_level(f"The channel {name!r}", scores[name], *levels)
    return scores[name]


def each(
    scores: Scores, channels: Names, change: Callable[[Channel], Channel], *levels: Level
) -> Scores:
    """The scores, with those `channels` changed."""
    return scores | {n: change(pick(scores, n, *levels)) for n in channels or counting(scores)}


def add(
    scores: Scores,
    name: str,
    values: Float[Array, "B G"],
    where: Bool[Array, "B G"] | bool = True,
    known: Bool[Array, "B G"] | bool = True,
) -> Scores:
    """The scores and one more channel, which is 0 outside `where`.

    It scores no sample that is not `known`, or that lacks another channel.
    """
    if name in scores:
        raise InputError(f"It would replace the channel {name!r}. Rename that.")
    valid = jnp.broadcast_to(scored(scores) & known, values.shape)
    return scores | {name: Channel(jnp.where(where & valid, values, 0.0), valid)}


def as_total(scores: Scores, total: Channel) -> Scores:
    """`total` in place of the channels that have a weight."""
    return {name: c for name, c in scores.items() if c.weight is None} | {"total": total}


def combine(
    scores: Scores, rollouts: Rollouts, missing: Literal["unscored", "zero"] = "unscored"
) -> Scores:
    """Sums the weighted channels into one, `total`.

    A sample that lacks a channel is unscored. Once the channels are centred, it may as well get
    `zero` from that one and keep the others.
    """
    total = weighted_sum(scores)
    if missing == "zero":
        known = jnp.stack([channel.valid for channel in counting(scores).values()]).any(0)
        filled = each(scores, (), lambda c: c.replace(values=c.filled(), valid=known))
        total = weighted_sum(filled)
    return as_total(scores, total)


def unweighted(scores: Scores, rollouts: Rollouts, channels: Names = ()) -> Scores:
    """Keeps only the sign of each channel's weight, which `standardize` leaves as it is."""
    return each(scores, channels, lambda c: c.replace(weight=jax.tree.map(jnp.sign, c.weight)))


def multiply(scores: Scores, rollouts: Rollouts, by: str, channels: Names = ()) -> Scores:
    """Each channel times the channel `by`, which is used up. On tokens, that reweights them."""
    factor = pick(scores, by, "sample", "token")
    others = {name: channel for name, channel in scores.items() if name != by}
    levels: tuple[Level, ...] = () if factor.level == "sample" else ("sample", "token")
    return each(others, channels, lambda channel: scaled(channel, factor), *levels)


def gate(
    scores: Scores,
    rollouts: Rollouts,
    channels: Names,
    by: str | None = None,
    at_least: float = 1.0,
) -> Scores:
    """Zeroes `channels` unless the channel `by` reaches `at_least`. By default: unless correct."""
    marks = Channel(jnp.asarray(rollouts.marks), rollouts.correct | rollouts.wrong)
    key = pick(scores, by, "sample") if by else marks
    is_open = key.replace(values=jnp.float32(key.values >= at_least))
    return each(scores, channels, lambda channel: scaled(channel, is_open))


def drop_truncated(scores: Scores, rollouts: Rollouts) -> Scores:
    """Leaves the samples that hit the token limit out of later statistics and the policy term."""
    return {name: c.replace(valid=c.valid & rollouts.finished) for name, c in scores.items()}


def scaled(channel: Channel, factor: Channel) -> Channel:
    """The product, which is unscored where either is."""
    parts = [channel.filled(), factor.filled()]
    a, b = map(jnp.atleast_3d, parts) if any(part.ndim == 3 for part in parts) else parts
    return channel.replace(values=a * b, valid=channel.valid & factor.valid)
