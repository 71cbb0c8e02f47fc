"""Importance ratios: between the policy now, the policy that sampled, and the sampler itself."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveFloat

from rlx.losses.terms import Batch, Tokens

Ratio = Literal["token", "step_mean", "sequence_mean", "sequence_product"]

# Beyond this, exp would overflow in the gradient while the loss still looked finite.
_MAX_LOG_RATIO = 20.0


def bounded(log_ratio: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)


def old_logprobs(tokens: Tokens, batch: Batch) -> Float[Array, "B G T"]:
    """The trainer's log-probs before the batch's first update. With only one, its own now."""
    stored = batch.rollouts.old_logprobs
    return jax.lax.stop_gradient(tokens.logprobs) if stored is None else stored


def policy_ratio(tokens: Tokens, batch: Batch, level: Ratio = "token") -> Float[Array, "B G T"]:
    """The current policy over the one that sampled: 1, but with a gradient, when on-policy."""
    each = tokens.logprobs - old_logprobs(tokens, batch)
    pooled = _pool(each, batch, level)
    if level.endswith("mean"):
        # Each token keeps its own gradient, so that tokens may differ in advantage.
        pooled = each + jax.lax.stop_gradient(pooled - each)
    return jnp.exp(bounded(pooled))


def truncated_importance(
    tokens: Tokens,
    batch: Batch,
    cap: PositiveFloat = 2.0,
    level: Ratio = "token",
    above: Literal["truncate", "mask"] = "truncate",
) -> tuple[Float[Array, "B G T"], dict[str, Array]]:
    """Weights for the gap between sampler and trainer, and what to log of them.

    A weight is the trainer's probability over the sampler's. Above `cap` it is `cap`, or 0.

    Under the `level` sequence_product, small gaps add up over a long sample: watch the capped
    share.
    """
    gap = old_logprobs(tokens, batch) - batch.rollouts.logprobs
    ratio = jnp.exp(bounded(_pool(gap, batch, level)))
    weights = jnp.where(ratio > cap, cap if above == "truncate" else 0, ratio)
    return weights, {"importance": weights, "importance_capped": ratio > cap}


def _pool(log_ratio: Float[Array, "B G T"], batch: Batch, level: Ratio) -> Float[Array, "B G T"]:
    if level == "token":
        return log_ratio
    mask = batch.rollouts.mask
    if level == "step_mean":
        steps = batch.rollouts.steps
        add = jax.vmap(jax.vmap(lambda x, ids: jax.ops.segment_sum(x, ids, len(x))[ids]))
        return add(jnp.where(mask, log_ratio, 0), steps) / jnp.maximum(add(1.0 * mask, steps), 1)
    total = jnp.where(mask, log_ratio, 0).sum(-1, keepdims=True)
    if level == "sequence_mean":
        total /= jnp.maximum(mask.sum(-1, keepdims=True), 1)
    return jnp.broadcast_to(total, mask.shape)
