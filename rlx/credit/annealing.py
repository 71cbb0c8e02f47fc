"""Fading a reward out over a run."""

import jax.numpy as jnp
from jaxtyping import Array, Int
from pydantic import PositiveFloat

from rlx.credit.chain import transform
from rlx.credit.channels import Names, each
from rlx.types import Rollouts, Scores


@transform(init=lambda: jnp.int32(0))
def anneal(
    scores: Scores, rollouts: Rollouts, state: Int[Array, ""], channels: Names, steps: PositiveFloat
) -> tuple[Scores, Int[Array, ""]]:
    """Multiplies `channels` by exp(-t / steps). The state is t, the number of steps taken."""
    left = jnp.exp(-state / steps)
    return each(scores, channels, lambda c: c.replace(values=left * c.filled())), state + 1
