"""Credit transforms along the steps of a sample. A step without a score is passed over."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rlx.config import Share
from rlx.credit.chain import transform
from rlx.credit.channels import Names, as_total, each, pick
from rlx.credit.levels import as_steps, is_last, lists_in, per_step, steps_present
from rlx.credit.statistics import moments
from rlx.credit.temporal import backward_gae
from rlx.errors import InputError
from rlx.types import Channel, Rollouts, Scores, counting, scored


def clip_steps(
    scores: Scores, rollouts: Rollouts, threshold: float | None = None, channels: Names = ()
) -> Scores:
    """Keeps only how far each step's score falls short of a threshold.

    min(score - threshold, 0), so that no further step can earn anything (arXiv:2410.15115).

    Without a `threshold`, it is the mean over all the steps of the group.
    """

    def clip(channel: Channel) -> Channel:
        counted = channel.counted(rollouts)
        level = moments(channel.values, counted).mean if threshold is None else threshold
        return channel.replace(values=jnp.where(counted, jnp.minimum(channel.values - level, 0), 0))

    return each(scores, channels or lists_in(scores), clip, "item")


def step_delta(scores: Scores, rollouts: Rollouts, channels: Names = ()) -> Scores:
    """Each step's score less the next, with the last taken as 0 (arXiv:2410.15115).

    So the return from a step is its own score, however many follow.
    """

    def subtract(channel: Channel) -> Channel:
        counted = channel.counted(rollouts)
        values = jnp.where(counted & ~is_last(counted), channel.values, 0)
        following = _previous(values[..., ::-1], counted[..., ::-1], 0.0)[..., ::-1]
        return channel.replace(values=jnp.where(counted, values - following, 0))

    return each(scores, channels or lists_in(scores), subtract, "item")


def potential_differences(
    scores: Scores,
    rollouts: Rollouts,
    start: float = 0.0,
    discount: Share = 1.0,
    channels: Names = (),
) -> Scores:
    """Takes scores for a potential, and pays each step or token its rise.

    discount x each score - the one before it, which is `start` for the first.
    """

    def subtract(channel: Channel) -> Channel:
        counted = channel.counted(rollouts)
        gains = discount * channel.values - _previous(channel.values, counted, start)
        return channel.replace(values=jnp.where(counted, gains, 0))

    return each(scores, channels or lists_in(scores), subtract, "item", "token")


@transform(needs=("steps",))
def combine_steps(
    scores: Scores, rollouts: Rollouts, on: Literal["last", "every"] = "last"
) -> Scores:
    """The weighted sum of all channels for each step, as `total`.

    A sample's reward goes `on` its last step or on every one. Tokens are summed within a step.
    """
    present, parts = steps_present(rollouts), []
    for name, channel in counting(scores).items():
        if channel.level == "sample":
            values = (present if on == "every" else is_last(present)) * channel.filled()[..., None]
        else:
            values = as_steps(name, channel, rollouts)
        parts.append(jnp.asarray(channel.weight) * values)
    if not parts:
        raise InputError("No channel with a weight is left.")
    total = Channel(sum(parts), scored(scores), listed=present)  # type: ignore[arg-type]
    return as_total(scores, total.replace(values=total.filled()))


@transform(needs=("steps",))
def step_gae(
    scores: Scores, rollouts: Rollouts, values: str, discount: Share = 1.0, lam: Share = 0.95
) -> Scores:
    """Generalised advantage estimation over steps, on the sum of the other channels.

    The channel `values` stands for a critic: the worth of the reply after each step. Before the
    first it is the group's mean of the first values, and after the last it is 0.
    """
    worth = pick(scores, values, "item")
    others = {name: channel for name, channel in scores.items() if name != values}
    rewards = combine_steps(others, rollouts)["total"]
    after, present = as_steps(values, worth, rollouts), steps_present(rollouts)
    known = as_steps(values, worth.replace(values=jnp.ones_like(worth.values)), rollouts) > 0
    before = _previous(after, known, moments(after[..., :1], known[..., :1]).mean)
    advantages = backward_gae(rewards.values, before, present, discount, lam)
    return as_total(scores, rewards.replace(values=advantages, valid=rewards.valid & worth.valid))


@transform(needs=("steps", "values"))
def critic_step_gae(
    scores: Scores, rollouts: Rollouts, discount: Share = 1.0, lam: Share = 0.95
) -> Scores:
    """Generalised advantage estimation over steps with a critic, already placed on the tokens.

    A step's advantage + value is the critic's target at all of its tokens.
    """
    assert rollouts.steps is not None and rollouts.values is not None
    rewards, steps = combine_steps(scores, rollouts)["total"], rollouts.steps
    # A step's first token is its last when read backwards.
    before, present = per_step(
        rollouts.values[..., ::-1], rollouts.mask[..., ::-1], steps[..., ::-1], "last"
    )
    advantages = backward_gae(rewards.values, before, present, discount, lam)
    values, returns = (
        jnp.where(rollouts.mask, jnp.take_along_axis(x, steps, -1), 0)
        for x in (advantages, advantages + before)
    )
    return as_total(scores, Channel(values, rewards.valid, returns=returns))


def _previous(
    values: Float[Array, "B G S"], counted: Bool[Array, "B G S"], first: Array | float
) -> Float[Array, "B G S"]:
    """The nearest counted value before each place, or else `first`."""
    latest = jax.lax.cummax(jnp.where(counted, jnp.arange(values.shape[-1]), -1), axis=2)
    earlier = jnp.roll(latest, 1, -1).at[..., 0].set(-1)
    return jnp.where(earlier >= 0, jnp.take_along_axis(values, earlier, -1), first)
