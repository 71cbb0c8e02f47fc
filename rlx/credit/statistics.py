"""The masked statistics that credit transforms share."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rlx.types import Rollouts, Scores, scored

Subset = Literal["all", "correct", "wrong"]

_HUGE = 1e12  # Beyond this, a sum of squares could overflow.


class Moments(NamedTuple):
    """For each element, the statistics of the valid elements in its set. 0 if there are none."""

    size: Float[Array, "..."]
    mean: Float[Array, "..."]
    std: Float[Array, "..."]  # With Bessel's correction; 0 for fewer than two elements.
    min: Float[Array, "..."]
    max: Float[Array, "..."]

    def z(self, values: Float[Array, "..."], eps: float = 0.0) -> Float[Array, "..."]:
        """(values - mean) / (std + eps). Without any spread it divides by 1."""
        return (values - self.mean) / jnp.where(self.std > 0, self.std + eps, 1)


def moments(
    values: Float[Array, "B ..."],
    valid: Bool[Array, "..."],
    ids: Int[Array, "..."] | None = None,
    axis: int | tuple[int, ...] | None = None,
) -> Moments:
    """Masked `Moments` by id, or along axes; with neither, by prompt. Ids lie in [0, size).

    Equal values have exactly their own value as their mean, and exactly 0 as their deviation.
    """
    values = jnp.asarray(values, jnp.float32)
    valid = jnp.broadcast_to(valid, values.shape)
    axis = tuple(range(1, values.ndim)) if axis is None else axis

    def pool(along: Callable[..., Array], by_id: Callable[..., Array], x: Array) -> Array:
        if ids is None:
            return jnp.broadcast_to(along(x, axis, keepdims=True), values.shape)
        own = jnp.broadcast_to(ids, values.shape)
        return by_id(x.ravel(), own.ravel(), values.size)[own]

    def total(x: Array) -> Array:
        return pool(jnp.sum, jax.ops.segment_sum, jnp.where(valid, x, 0))

    count = total(jnp.ones_like(values))

    def largest(x: Array) -> Array:
        found = pool(jnp.max, jax.ops.segment_max, jnp.where(valid, x, -jnp.inf))
        return jnp.where(count > 0, found, 0)

    low, high = -largest(-values), largest(values)
    # Summing differences from the maximum, since the sum of equal values would be rounded.
    mean = high + total(values - high) / jnp.maximum(count, 1)
    unit = jnp.where(high - low > _HUGE, high - low, 1)
    variance = total(((values - mean) / unit) ** 2) / jnp.maximum(count - 1, 1)
    return Moments(count, mean, unit * jnp.sqrt(variance), low, high)


def subset(scores: Scores, rollouts: Rollouts, among: Subset = "all") -> Bool[Array, "B G"]:
    """The samples that have their marks and every score that counts: all, correct or wrong."""
    correct, wrong = rollouts.correct, rollouts.wrong
    return scored(scores) & {"all": correct | wrong, "correct": correct, "wrong": wrong}[among]


def pass_rate(
    scores: Scores, rollouts: Rollouts, over: Literal["group", "batch"] = "group"
) -> Float[Array, "B G"]:
    """The share of correct samples among the scored ones. 0 if there are none."""
    axis, known = 1 if over == "group" else None, subset(scores, rollouts)
    right, count = (x.sum(axis, keepdims=True) for x in (known & rollouts.correct, known))
    return jnp.broadcast_to(right / jnp.maximum(count, 1), known.shape)


def places(values: Float[Array, "B G"], valid: Bool[Array, "B G"]) -> Float[Array, "B G"]:
    """Ranks among a group's valid values, from 0 for the largest. Ties share their mean rank."""
    own, others = values[..., None], values[:, None]
    ahead = (others > own) + (others == own) / 2
    return jnp.where(valid, jnp.where(valid[:, None], ahead, 0).sum(-1) - 0.5, 0)
