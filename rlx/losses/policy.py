"""Loss terms for a policy. Below, r is the policy ratio and A the advantage."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, NonNegativeFloat

from rlx.config import Component
from rlx.losses.ratios import Ratio, bounded, policy_ratio
from rlx.losses.terms import Average, Batch, Term, Tokens, term
from rlx.types import weighted_sum

Estimator = Literal["k1", "k2", "k3"]


@term(follows_advantage=True)
def clipped_surrogate(
    tokens: Tokens,
    batch: Batch,
    clip_low: NonNegativeFloat = 0.2,
    clip_high: NonNegativeFloat = 0.2,
    dual_clip: Annotated[float, Field(gt=1)] | None = None,
    ratio: Ratio = "token",
    average: Average = "sequence_means",
    importance: Component | None = None,
) -> Term:
    """The clipped policy gradient of PPO and GRPO.

    -min(r A, clip(r, 1 - clip_low, 1 + clip_high) A), from PPO (arXiv:1707.06347).

    Where A < 0, `dual_clip` also bounds r from above.
    """
    advantage, mask, logs = _advantage(tokens, batch, importance)
    r = policy_ratio(tokens, batch, ratio)
    low = jnp.where(advantage < 0, 1 - clip_low, -jnp.inf)
    high = jnp.where(advantage > 0, 1 + clip_high, jnp.inf)
    high = high if dual_clip is None else jnp.where(advantage < 0, dual_clip, high)
    # Not `clip` alone, which halves the gradient at a tie, as when a clip range is 0.
    is_clipped = (r < low) | (r > high)
    r = jnp.where(is_clipped, jnp.clip(r, low, high), r)
    return Term(-r * advantage, mask, average, {"clipped": is_clipped, **logs})


@term(follows_advantage=True)
def clipped_weight(
    tokens: Tokens,
    batch: Batch,
    clip_low: NonNegativeFloat = 1.0,
    clip_high: NonNegativeFloat = 4.0,
    ratio: Ratio = "token",
    average: Average = "tokens",
    importance: Component | None = None,
) -> Term:
    """A policy gradient that clips the importance weight, and not the update.

    -clip(r, 1 - clip_low, 1 + clip_high) A log p, in which r has no gradient.

    So a clipped token still learns. From CISPO (arXiv:2506.13585).
    """
    advantage, mask, logs = _advantage(tokens, batch, importance)
    r = jax.lax.stop_gradient(policy_ratio(tokens, batch, ratio))
    weight = jnp.clip(r, 1 - clip_low, 1 + clip_high)
    values = -weight * advantage * tokens.logprobs
    return Term(values, mask, average, {"clipped": weight != r, **logs})


def kl_estimate(d: Float[Array, "..."], estimator: Estimator) -> Float[Array, "..."]:
    """Of KL(policy || reference), from d = log policy - log reference at a sampled token."""
    d = bounded(d)
    return {"k1": d, "k2": d**2 / 2, "k3": jnp.expm1(-d) + d}[estimator]


@term(needs=("reference_logprobs",))
def kl(
    tokens: Tokens,
    batch: Batch,
    estimator: Estimator = "k3",
    times_ratio: bool = False,
    average: Average = "sequence_means",
    skip_dead_groups: bool = False,
) -> Term:
    """An estimate of KL(policy || reference) at the sampled tokens.

    The gradient of k1 or k3 is that of this KL only `times_ratio`. A dead group is one in which
    every advantage is zero.
    """
    assert batch.rollouts.reference_logprobs is not None
    values = kl_estimate(tokens.logprobs - batch.rollouts.reference_logprobs, estimator)
    if times_ratio:
        values *= policy_ratio(tokens, batch)
    mask = batch.rollouts.mask
    if skip_dead_groups:
        mask &= batch.has_advantage.any(axis=1)[:, None, None]
    return Term(values, mask, average)


def entropy_bonus(tokens: Tokens, batch: Batch, average: Average = "tokens") -> Term:
    """Minus the entropy of the whole next-token distribution."""
    return Term(-tokens.entropy, batch.rollouts.mask, average)


def cross_entropy(tokens: Tokens, batch: Batch, average: Average = "tokens") -> Term:
    """-log p of the given tokens, as in supervised fine-tuning."""
    return Term(-tokens.logprobs, batch.rollouts.mask, average)


def _advantage(
    tokens: Tokens, batch: Batch, importance: Component | None
) -> tuple[Float[Array, "B G T"], Bool[Array, "B G T"], dict[str, Array]]:
    """Each token's advantage times its importance weight, the scored tokens, and what to log."""
    total = weighted_sum(batch.advantages)
    weights, logs = importance(tokens, batch) if importance else (1.0, {})
    advantage = total.per_token(batch.rollouts) * jax.lax.stop_gradient(weights)
    return advantage, batch.rollouts.mask & total.valid[..., None], logs
