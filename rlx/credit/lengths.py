"""Length shaping. Each transform adds a channel, so it goes before `combine`."""

from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat

from rlx.config import Share
from rlx.credit.chain import transform
from rlx.credit.channels import add
from rlx.credit.statistics import moments, pass_rate, subset
from rlx.types import Rollouts, Scores

Scalar = Float[Array, ""]

_EPS = 1e-6


def overlong_penalty(
    scores: Scores, rollouts: Rollouts, share: Annotated[float, Field(gt=0, le=1)] = 0.2
) -> Scores:
    """Adds `overlong`, which falls from 0 to -1 over the last `share` of the limit."""
    limit = rollouts.tokens.shape[-1]
    return add(scores, "overlong", jnp.minimum((limit - rollouts.lengths) / (share * limit) - 1, 0))


@transform(min_group_size=2)
def relative_brevity(scores: Scores, rollouts: Rollouts, rate: NonNegativeFloat = 0.05) -> Scores:
    """Adds `brevity`: exp(-rate z) - 1, z being the length standardised among correct samples."""
    correct = subset(scores, rollouts, "correct")
    z = moments(rollouts.written, correct).z(rollouts.written, _EPS)
    return add(scores, "brevity", jnp.expm1(-rate * z), correct, subset(scores, rollouts))


@transform(init=lambda: jnp.float32(0))
def adaptive_length_penalty(
    scores: Scores,
    rollouts: Rollouts,
    state: Scalar,
    accuracy: Share,
    start: NonNegativeFloat = 1e-3,
    rate: NonNegativeFloat = 1e-3,
) -> tuple[Scores, Scalar]:
    """Adds `length_cost`: -price x tokens. The state is how far the price has moved from `start`.

    After each batch the price moves by `rate` x (the batch's accuracy - `accuracy`), down to 0.
    """
    price, surplus = start + state, pass_rate(scores, rollouts, "batch")[0, 0] - accuracy
    moved = jnp.maximum(state + rate * surplus, -start)
    state = jnp.where(subset(scores, rollouts).any(), moved, state)
    return add(scores, "length_cost", -price * rollouts.written), state
