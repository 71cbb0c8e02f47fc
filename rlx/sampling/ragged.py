"""Attention over a cache whose rows differ in length, in ordinary JAX operations.

The arguments and results are those of `fused_attention.cached_attention`, which accelerators use.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rlx.models.attention import cap, contract, exponentiate

BLOCK = 64  # A longer cache is a whole number of these.
_TOKENS_AT_ONCE = 512  # About what fits a core's own cache.

Partial = tuple[Float[Array, "E K Q D"], Float[Array, "E K Q"]]


def ragged_attention(
    q: Float[Array, "E K Q D"],
    keys: Float[Array, "N E K L D"],
    values: Float[Array, "N E K L D"],
    layer: Int[Array, ""],
    starts: Int[Array, "E Q"],
    stops: Int[Array, " E"],
    *,
    softcap: float | None,
) -> Partial:
    """The mix of the values in `[start, stop)`, and its log-sum-exp: -inf where there are none.

    A large cache is cut into blocks, and only those that some query sees are read.
    """
    _, rows, heads, length, width = keys.shape
    if rows * length <= 2 * _TOKENS_AT_ONCE:
        return _attend(q, keys[layer], values[layer], starts, stops, softcap)
    # With many queries, short blocks would leave more partial results than there are keys.
    size = min(length, BLOCK // 2) if q.shape[2] <= 8 and length % BLOCK == 0 else length
    blocks, at_once = length // size, max(1, _TOKENS_AT_ONCE // size)
    firsts = jnp.arange(blocks) * size
    seen = (firsts < stops[:, None]) & (firsts + size > starts.min(1, keepdims=True))
    (todo,) = jnp.nonzero(seen.ravel(), size=seen.size + at_once, fill_value=seen.size)

    def visit(turn: Array, parts: Partial) -> Partial:
        items = jax.lax.dynamic_slice_in_dim(todo, turn * at_once, at_once)
        row, block = jnp.divmod(jnp.minimum(items, seen.size - 1), blocks)
        k, v = (
            x.reshape(-1, rows, heads, blocks, size, width)[layer, row, :, block]
            for x in (keys, values)
        )
        first = block * size
        more = _attend(q[row], k, v, starts[row] - first[:, None], stops[row] - first, softcap)
        return jax.tree.map(lambda part, new: part.at[items].set(new, mode="drop"), parts, more)

    shape = (seen.size, *q.shape[1:])
    nothing = (jnp.zeros(shape), jnp.full(shape[:-1], -jnp.inf))
    parts = jax.lax.fori_loop(0, -(-seen.sum() // at_once), visit, nothing)
    mixed, log_totals = (x.reshape(rows, blocks, *x.shape[1:]) for x in parts)
    shares, log_total = _softmax(log_totals, log_totals != -jnp.inf, axis=1)
    return (shares[..., None] * mixed).sum(1), log_total


def _attend(
    q: Array, k: Array, v: Array, starts: Array, stops: Array, softcap: float | None
) -> Partial:
    index = jnp.arange(k.shape[2])
    visible = (starts[:, None, :, None] <= index) & (index < stops[:, None, None, None])
    shares, log_total = _softmax(cap(contract("ekqd,ekld->ekql", q, k), softcap), visible)
    return contract("ekql,ekld->ekqd", shares.astype(v.dtype), v), log_total


def _softmax(scores: Array, visible: Array, axis: int = -1) -> tuple[Array, Array]:
    """With the log-sum-exp. Where no score is visible, they are zeros and -inf."""
    weights, top = exponentiate(scores, visible, axis)
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.maximum(total, 1), (top + jnp.log(total)).squeeze(axis)
