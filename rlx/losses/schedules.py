"""Changing a term's weight over a run."""

import jax.numpy as jnp
from pydantic import NonNegativeFloat, PositiveInt

from rlx.config import Component, Share
from rlx.losses.terms import Batch, Term, Tokens


def scheduled(
    tokens: Tokens,
    batch: Batch,
    term: Component,
    steps: PositiveInt,
    peak: NonNegativeFloat = 1.0,
    ramp: Share = 0.25,
    floor: Share = 0.1,
) -> Term:
    """`term` times a factor that rises to `peak` over the first `ramp` of `steps`.

    Over the last `ramp` it falls to `floor` x `peak`.
    """
    done, span = batch.step / steps, jnp.maximum(ramp, 1e-9)
    rise, fall = (jnp.clip(x / span, 0, 1) for x in (done, done - 1 + span))
    result: Term = term(tokens, batch)
    return result.replace(values=result.values * peak * rise * (1 - (1 - floor) * fall))
