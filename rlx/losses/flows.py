"""A loss term that pulls log-probabilities to given targets."""

import jax.numpy as jnp

from rlx.losses.terms import Batch, Term, Tokens, term
from rlx.types import weighted_sum


@term(reads_advantage=True)
def subtrajectory_balance(tokens: Tokens, batch: Batch) -> Term:
    """Flow matching: the mean square, over a sample's spans, of the sum of log p - advantage.

    So the credit chain must give each token's target log-probability A.
    """
    total = weighted_sum(batch.advantages)
    mask = batch.rollouts.mask & total.valid[..., None]
    sums = jnp.cumsum(jnp.where(mask, tokens.logprobs - total.per_token(batch.rollouts), 0), -1)
    # A span's sum is a difference of two running sums, of which the first is 0. The mean square of
    # all such differences is twice their variance.
    count = mask.sum(-1, keepdims=True)
    mean = (sums * mask).sum(-1, keepdims=True) / (count + 1)
    squares = mean**2 + ((sums - mean) ** 2 * mask).sum(-1, keepdims=True)
    return Term(jnp.broadcast_to(2 * squares / jnp.maximum(count, 1), mask.shape), mask)
