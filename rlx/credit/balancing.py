"""Weighing the gradients of several rewards against each other, from their inner products."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

MOST_CHANNELS = 12  # The solver tries every subset of them.


def usable(gram: Float[Array, "K K"]) -> Bool[Array, " K"]:
    """The gradients that are finite and not zero."""
    return jnp.isfinite(jnp.diag(gram)) & (jnp.diag(gram) > 0)


def min_norm(gram: Float[Array, "K K"]) -> Float[Array, " K"]:
    """For `config.balance`: the shares for which the mix of the unit gradients is shortest.

    They sum to 1, and that mix opposes no gradient. One that is zero or not finite gets 0.
    """
    live = usable(gram)
    norms = jnp.sqrt(jnp.where(live, jnp.diag(gram), 1))
    cosines = jnp.where(live & live[:, None], gram / norms / norms[:, None], 0)

    def solve(support: Bool[Array, " K"]) -> tuple[Array, Array]:
        # Adding 1 changes no minimum on the simplex. The ridge splits ties between twins evenly.
        system = cosines + 1 + 1e-5 * jnp.eye(len(live))
        inside = jnp.where(support & support[:, None], system, jnp.eye(len(live)))
        shares = jnp.maximum(jnp.linalg.solve(inside, jnp.float32(support)), 0)
        shares /= shares.sum()
        length = shares @ system @ shares
        return shares, jnp.where(jnp.isfinite(length), length, jnp.inf)

    with jax.default_matmul_precision("highest"):
        supports = np.array(list(itertools.product([True, False], repeat=len(live)))) & live
        candidates, lengths = jax.vmap(solve)(supports)
    return jnp.where(live, candidates[lengths.argmin()], 0)


def coefficients(gram: Float[Array, "K K"], shares: Float[Array, " K"]) -> Float[Array, " K"]:
    """What to multiply each gradient by: unit gradients mixed by `shares`, at their mean norm."""
    live = usable(gram)
    norms = jnp.sqrt(jnp.where(live, jnp.diag(gram), 0))
    return jnp.where(live, shares / norms, 0) * norms.sum() / jnp.maximum(live.sum(), 1)
