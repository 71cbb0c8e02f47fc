"""Moving a channel between samples, items and tokens."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rlx.credit.chain import transform
from rlx.credit.channels import Names, each, pick
from rlx.credit.statistics import moments
from rlx.errors import InputError
from rlx.types import Channel, Rollouts, Scores, counting

StepReduction = Literal["sum", "mean", "min", "max", "last"]
Reduction = Literal[StepReduction, "product", "lowest_tenth"]
"""How the values of a sample's items or tokens become one."""


def reduce(
    scores: Scores, rollouts: Rollouts, how: Reduction = "sum", channels: Names = ()
) -> Scores:
    """One value for each sample, from its items or tokens. 0 if it has none."""

    def shorten(channel: Channel) -> Channel:
        if channel.level == "sample":
            return channel
        values = reduced(channel.values, channel.counted(rollouts), how)
        return channel.replace(values=values, listed=None, returns=None, of_steps=True)

    return each(scores, channels, shorten)


@transform(needs=("steps",))
def by_step(
    scores: Scores, rollouts: Rollouts, how: StepReduction = "sum", channels: Names = ()
) -> Scores:
    """One item for each step, from its tokens."""
    assert rollouts.steps is not None
    steps = rollouts.steps

    def gather(channel: Channel) -> Channel:
        values, listed = per_step(channel.filled(), rollouts.mask, steps, how)
        return channel.replace(values=values, listed=listed, returns=None)

    return each(scores, channels, gather, "token")


@transform(needs=("steps",))
def on_steps(
    scores: Scores,
    rollouts: Rollouts,
    tokens: Literal["all", "last"] = "all",
    channels: Names = (),
    uneven: bool = False,
) -> Scores:
    """Puts item i on `all` the tokens of step i, or on its `last`. Steps without an item get 0.

    With no `channels` named, those that are not items are left as they are. `uneven` accepts lists
    that are not stepwise, and drops the items that have no step.
    """
    assert rollouts.steps is not None
    steps, chosen = rollouts.steps, rollouts.mask
    if tokens == "last":
        places = jnp.broadcast_to(jnp.arange(steps.shape[-1], dtype=jnp.float32), steps.shape)
        ends, _ = per_step(places, rollouts.mask, steps, "max")
        chosen &= jnp.take_along_axis(ends, steps, axis=-1) == places

    def place(name: str) -> Channel:
        channel = pick(scores, name, "item")
        channel = channel.replace(of_steps=True) if uneven else channel
        values = jnp.take_along_axis(as_steps(name, channel, rollouts), steps, axis=-1)
        return channel.replace(values=jnp.where(chosen, values, 0), listed=None)

    return scores | {name: place(name) for name in channels or lists_in(scores)}


def lists_in(scores: Scores) -> Names:
    """The channels of items that have a weight."""
    found = tuple(name for name, channel in counting(scores).items() if channel.level == "item")
    if not found:
        raise InputError("No channel with a weight has a value for each step.")
    return found


def steps_present(rollouts: Rollouts) -> Bool[Array, "B G T"]:
    """Entry i says whether the sample has a step i."""
    assert rollouts.steps is not None
    return per_step(jnp.zeros(rollouts.mask.shape), rollouts.mask, rollouts.steps, "sum")[1]


def as_steps(name: str, channel: Channel, rollouts: Rollouts) -> Float[Array, "B G T"]:
    """Entry i is the item of step i or the sum of its tokens, and else 0."""
    assert rollouts.steps is not None
    if channel.level == "token":
        return per_step(channel.filled(), rollouts.mask, rollouts.steps, "sum")[0]
    if not channel.of_steps:
        raise InputError(
            f"The items of {name!r} may not be one for each step. Mark its reward "
            "@rewards.stepwise, which checks that, or use credit.on_steps with uneven=True."
        )
    items, width = jnp.where(channel.counted(rollouts), channel.values, 0), rollouts.mask.shape[-1]
    return jnp.pad(items, [(0, 0), (0, 0), (0, width)])[..., :width]


def is_last(counted: Bool[Array, "B G N"]) -> Bool[Array, "B G N"]:
    return counted & (jnp.cumsum(counted, -1) == counted.sum(-1, keepdims=True))


def reduced(
    values: Float[Array, "B G N"], counted: Bool[Array, "B G N"], how: Reduction
) -> Float[Array, "B G"]:
    """Of each sample's counted values. `lowest_tenth` is the mean of those, or of the lowest."""
    if how == "sum":
        return jnp.where(counted, values, 0).sum(-1)
    if how == "product":
        return jnp.where(counted, values, 1).prod(-1) * counted.any(-1)
    if how == "last":
        counted = is_last(counted)
    if how == "lowest_tenth":
        values, count = jnp.sort(jnp.where(counted, values, jnp.inf)), counted.sum(-1)[..., None]
        counted = jnp.arange(values.shape[-1]) < jnp.clip(count // 10, 1, count)
    found = moments(values, counted, axis=2)
    return {"min": found.min, "max": found.max}.get(how, found.mean)[..., 0]


def per_step(
    values: Float[Array, "B G T"],
    mask: Bool[Array, "B G T"],
    steps: Int[Array, "B G T"],
    how: StepReduction,
) -> tuple[Float[Array, "B G T"], Bool[Array, "B G T"]]:
    """Entry i is of the masked tokens of step i, or 0. Also says which steps have such a token."""
    width = steps.shape[-1]

    def of_sample(values: Array, mask: Array, steps: Array) -> tuple[Array, Array]:
        ids = jnp.where(mask, steps, width)  # Out of range, so dropped.
        count = jax.ops.segment_sum(jnp.ones(width), ids, width)
        if how == "last":
            found = values[jax.ops.segment_max(jnp.arange(width), ids, width).clip(0)]
        else:
            pools = {"min": jax.ops.segment_min, "max": jax.ops.segment_max}
            found = pools.get(how, jax.ops.segment_sum)(values, ids, width)
        return jnp.where(count > 0, found / count if how == "mean" else found, 0), count > 0

    return jax.vmap(jax.vmap(of_sample))(values, mask, steps)
