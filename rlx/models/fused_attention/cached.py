"""Attention over a KV cache whose rows have their own lengths, reading only the blocks in use."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int

from rlx.models.fused_attention import cached_kernels

KERNELS = {"tpu": cached_kernels.run_on_tpu, "gpu": cached_kernels.run_on_gpu}


@functools.partial(jax.jit, static_argnames=("softcap", "platform", "interpret"))
def cached_attention(
    q: Float[Array, "E K Q D"],
    keys: Float[Array, "N E K L D"],
    values: Float[Array, "N E K L D"],
    layer: Int[Array, ""],
    starts: Int[Array, "E Q"],
    stops: Int[Array, " E"],
    *,
    softcap: float | None,
    platform: Literal["tpu", "gpu"],
    interpret: bool = False,
) -> tuple[Float[Array, "E K Q D"], Float[Array, "E K Q"]]:
    """The weighted values and the log of the softmax's denominator, in float32, on one device.

    Query (e, q) sees the keys `starts[e, q] <= j < stops[e]` of row e in `layer`. One that sees
    none gets zeros and -inf. The cache comes whole, since a slice of it would be a copy, and what
    it holds outside those ranges must be finite. `q` comes scaled. There is no gradient.
    """
    _, _, count, width = q.shape
    length, multiple = keys.shape[3], cached_kernels.LENGTH_MULTIPLE
    if length % multiple:
        raise ValueError(f"The cache's length must be a multiple of {multiple}, not {length}.")
    if not q.dtype == keys.dtype == values.dtype:
        raise ValueError(
            f"q, keys and values need one dtype, not {q.dtype}, {keys.dtype} and {values.dtype}."
        )
    starts, stops = (jnp.clip(x, 0, length).astype(jnp.int32) for x in (starts, stops))
    layer = jnp.asarray(layer, jnp.int32).reshape(1)
    out, log_total = KERNELS[platform](q, keys, values, layer, starts, stops, softcap, interpret)
    # The kernels leave anything at all for a query that sees no key.
    sees = (starts < stops[:, None])[:, None, :]
    return (
        jnp.where(sees[..., None], out[:, :, :count, :width], 0),
        jnp.where(sees, log_total[:, :, :count, 0], -jnp.inf),
    )


def write_on_tpu(
    cache: Float[Array, "N E K L D"], new: Float[Array, "N E K D"], index: Int[Array, " E"]
) -> Float[Array, "N E K L D"]:
    """Puts a token in each row, in place under `jit`, and in the layout that the kernel reads."""
    # Left to itself, XLA picks a layout that suits the write, and copies the cache for each token.
    swapped = cached_kernels.has_length_innermost(cache.shape[4])
    layout = Layout((0, 1, 2, 4, 3) if swapped else (0, 1, 2, 3, 4))

    def write(row: Array, cache: Array) -> Array:
        token = jax.lax.dynamic_slice_in_dim(new, row, 1, axis=1)[:, :, :, None]
        cache = jax.lax.dynamic_update_slice(cache, token, (0, row, 0, index[row], 0))
        return with_layout_constraint(cache, layout)

    return jax.lax.fori_loop(0, len(index), write, cache)
