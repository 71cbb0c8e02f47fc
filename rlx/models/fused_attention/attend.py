"""Pads and lays out the arrays for the kernels, and ties the three folds into one derivative."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from rlx.models.attention import ATTENDED
from rlx.models.fused_attention import folds, gpu, tpu
from rlx.models.fused_attention.folds import Fold, Keys, Queries, Tiles
from rlx.models.fused_attention.schedule import list_pairs, live_blocks

PLATFORMS = {"tpu": tpu, "gpu": gpu}


class _Options(NamedTuple):
    platform: str
    block: int
    softcap: float | None
    interpret: bool


@functools.partial(jax.jit, static_argnames=("softcap", "platform", "interpret"))
def fused_attention(
    q: Float[Array, "R L H D"],
    k: Float[Array, "R L KV D"],
    v: Float[Array, "R L KV D"],
    ends: Int[Array, "R L"],
    positions: Int[Array, "R L"],
    window: Int[Array, ""],
    *,
    softcap: float | None,
    platform: Literal["tpu", "gpu"],
    interpret: bool = False,
) -> Float[Array, "R L H D"]:
    """Attention on one device, for rows that hold trees in pre-order.

    Query i sees key j if `j <= i < ends[j]` and `positions[i] - positions[j] < window`. Every
    token must see itself: `ends[j] > j` and `window > 0`. `q` comes scaled, head h reads KV head
    `h // (H // KV)`, and scores become `softcap * tanh(score / softcap)`.

    `interpret` runs the platform's kernels as ordinary JAX operations, on any device. JAX's
    interpreter needs `check_vma=False` on an enclosing `shard_map`.
    """
    _, length, heads, width = q.shape
    if heads % k.shape[2]:
        raise ValueError(f"{heads} query heads cannot share {k.shape[2]} KV heads evenly.")
    if not q.dtype == k.dtype == v.dtype:
        raise ValueError(f"q, k and v need one dtype, not {q.dtype}, {k.dtype} and {v.dtype}.")
    q, k, v, ends, positions = _vary_alike(q, k, v, ends, positions)
    block, padded_width = PLATFORMS[platform].tile_shape(length, width, q.dtype)
    extra = -length % block

    def by_head(x: Float[Array, "R L heads D"]) -> Float[Array, "heads tokens width"]:
        x = jnp.pad(x, ((0, 0), (0, extra), (0, 0), (0, padded_width - width)))
        return rearrange(x, "R L heads D -> heads (R L) D")

    positions = jnp.pad(positions.astype(jnp.int32), ((0, 0), (0, extra)), mode="edge")
    offsets = jnp.broadcast_to(jnp.arange(length + extra), positions.shape)
    ends = (offsets + 1).at[:, :length].set(ends)
    horizons = positions - window
    live = live_blocks(ends, positions, horizons, block)

    offsets, ends, positions, horizons = (
        x.reshape(1, -1) for x in (offsets, ends, positions, horizons)
    )
    queries = Queries(by_head(q), offsets, horizons)
    keys = Keys(by_head(k), by_head(v), offsets, ends, positions)
    out = _attend(_Options(platform, block, softcap, interpret), queries, keys, live)
    return rearrange(out, "H (R L) D -> R L H D", R=len(q))[:, :length, :, :width]


def _vary_alike(*arrays: Array) -> list[Array]:
    """Under `shard_map`, a KV head that several devices share gets the sum of their gradients."""
    axes = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    every = frozenset().union(*axes)
    return [
        jax.lax.pcast(x, tuple(sorted(every - own)), to="varying")
        for x, own in zip(arrays, axes, strict=True)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(options: _Options, queries: Queries, keys: Keys, live: Array) -> Array:
    return _forward(options, queries, keys, live)[0]


def _forward(options: _Options, queries: Queries, keys: Keys, live: Array) -> tuple[Array, Any]:
    out, log_total = checkpoint_name(
        _run(options, folds.output_fold, queries, keys, live), ATTENDED
    )
    return out, (queries._replace(log_total=log_total[..., 0]), keys, live, out)


def _backward(options: _Options, saved: Any, d_out: Array) -> tuple[Any, ...]:
    queries, keys, live, out = saved
    mean_d_weight = jnp.sum(out.astype(jnp.float32) * d_out.astype(jnp.float32), axis=-1)
    queries = queries._replace(d_out=d_out, mean_d_weight=mean_d_weight)
    (d_q,) = _run(options, folds.query_gradient_fold, queries, keys, live)
    d_k, d_v = _run(options, folds.key_gradient_fold, keys, queries, live.mT)
    no_queries, no_keys = jax.tree.map(lambda _: None, (queries, keys))
    return no_queries._replace(q=d_q), no_keys._replace(k=d_k, v=d_v), None


_attend.defvjp(_forward, _backward)


def _run(options: _Options, make_fold: Any, outer: Any, inner: Any, live: Array) -> Tiles:
    """`outer` and `inner` are Queries and Keys in either order, each array [heads, tokens, ...]."""
    heads, tokens, width = outer[0].shape
    mesh_axes = jax.typeof(outer[0]).manual_axis_type
    fold: Fold = make_fold(width, outer[0].dtype, options.softcap)
    results = tuple(
        jax.ShapeDtypeStruct((heads, tokens, tile.shape[1]), tile.dtype, manual_axis_type=mesh_axes)
        for tile in jax.eval_shape(lambda: fold.finish(fold.start(options.block)))
    )
    columns = jax.tree.map(lambda x: x[:, :, None] if x.ndim == 2 else x, outer)
    rows = jax.tree.map(lambda x: x[:, None, :] if x.ndim == 2 else x, inner)
    return PLATFORMS[options.platform].run_fold(
        fold, columns, rows, results, list_pairs(live), options.block, options.interpret
    )
