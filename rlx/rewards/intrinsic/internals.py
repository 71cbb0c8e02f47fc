"""Rewards from a model's hidden states and whole next-token distributions."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat

from rlx.config import Share
from rlx.config.names import ModelName
from rlx.data.forced import Forced
from rlx.models.reading import Prediction, hidden_state
from rlx.rewards.batch import Groups, batch_reward


@batch_reward(one_turn=True)
def stable_rank(groups: Groups, model: ModelName = "reference") -> Float[np.ndarray, "B G"]:
    """(Frobenius norm / spectral norm)² of the last hidden states at a sample's tokens.

    It brings the batch's hidden states to every host.
    """
    # The state at a token is the one that predicts the next, so the last needs one after it.
    shifted = [[Forced(t[:1], [*t[1:], 0]) for t in group] for group in groups.tokens]
    forced = groups.force(shifted)
    states = groups.model(model).read(forced, hidden_state)
    return np.array(
        [
            [rank_of(states[b, g, 1:n]) for g, n in enumerate(ns)]
            for b, ns in enumerate(forced.lengths)
        ]
    )


def rank_of(states: Float[np.ndarray, "N E"]) -> float:
    if not np.isfinite(states).all():
        return np.nan
    return float((states**2).sum() / np.linalg.norm(states, 2) ** 2) if states.any() else 0.0


@batch_reward(one_turn=True)
def entropy_trend(
    groups: Groups,
    model: ModelName = "policy",
    top: Annotated[int, Field(ge=2)] = 5,
    momentum: Share = 0.99,
    falling: NonNegativeFloat = 0.4,
    rising: NonNegativeFloat = 0.8,
) -> Float[np.ndarray, "B G"]:
    """How steadily the entropy of the `top` tokens falls from step to step. 0 for a single step."""
    entropy = groups.model(model).read(groups.rollouts, top_entropy, top=top)
    found = np.zeros(groups.rollouts.lengths.shape)
    for place in np.ndindex(found.shape):
        steps, own = (x[place][groups.rollouts.mask[place]] for x in (groups.steps, entropy))
        sums, counts = np.bincount(steps, own), np.bincount(steps)
        found[place] = trend(sums[counts > 0] / counts[counts > 0], momentum, falling, rising)
    return found


def top_entropy(prediction: Prediction, top: int) -> Float[Array, "R C"]:
    """The likeliest tokens' part of the entropy, over log(top)."""
    logprobs, _ = jax.lax.top_k(jax.nn.log_softmax(prediction.logits), top)
    return -(jnp.exp(logprobs) * logprobs).sum(-1) / jnp.log(top)


def trend(
    entropy: Float[np.ndarray, " S"], momentum: float, falling: float, rising: float
) -> float:
    """The sum of S, where S <- momentum S + the drop in entropy, weighted by its direction."""
    running = total = 0.0
    for drop in -np.diff(entropy):
        running = momentum * running + (falling if drop > 0 else rising) * drop
        total += running
    return total
