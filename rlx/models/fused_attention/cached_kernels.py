"""Runs the output's fold over the blocks of a KV cache that are in use, on a TPU or a GPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import triton as pltriton
from jaxtyping import Array

from rlx.models.fused_attention import gpu, tpu
from rlx.models.fused_attention.folds import Fold, Keys, Queries, Tiles, output_fold

LENGTH_MULTIPLE = 64
# The fewest queries in a tile, for Triton's products and for a TPU's registers of bfloat16.
FEWEST_QUERIES = 16
# A block of keys, over all heads, large enough to hide the cost of a step of the grid.
TPU_BLOCK_BYTES = 512 * 1024
GPU_OPTIONS = pltriton.CompilerParams(num_warps=4, num_stages=3)


def has_length_innermost(width: int) -> bool:
    """Whether XLA swaps the last two axes of a cache on a TPU, as it does to avoid padding D."""
    return width % tpu.LANES != 0


def run_on_tpu(
    q: Array,
    keys: Array,
    values: Array,
    layer: Array,
    starts: Array,
    stops: Array,
    softcap: float | None,
    interpret: bool,
) -> Tiles:
    """The grid walks the blocks in use, row after row, with all heads of a block in one step."""
    _, rows, heads, length, width = keys.shape
    fitting = TPU_BLOCK_BYTES // (heads * width * q.dtype.itemsize) // tpu.LANES * tpu.LANES
    block = min(length, tpu.LARGEST_BLOCK, max(tpu.LANES, fitting))
    q, starts, tile = _pad_queries(q, starts, tpu.LANES, width)
    fold = output_fold(width, jnp.dtype(jnp.float32), softcap)

    firsts, lasts = _block_range(starts.min(axis=(1, 2)), stops, block)
    ends = jnp.cumsum(lasts - firsts)  # the step after each row's last
    steps = jnp.arange(rows * pl.cdiv(length, block))
    owners = jnp.searchsorted(ends[:-1], steps, side="right", method="compare_all")
    # With no block in use, the one step that a grid must have still stays inside the cache.
    shifts = jnp.where(firsts < lasts, lasts - ends, 0)

    swapped = has_length_innermost(width)
    if swapped:  # Free, whereas asking for the axes in their named order would copy the cache.
        keys, values = keys.mT, values.mT

    def kernel(plan: Tiles, q: Any, starts: Any, keys: Any, values: Any, *refs: Any) -> None:
        _, owners, shifts, firsts, lasts, stops = plan
        results, carry = refs[:2], refs[2:]
        row = owners[pl.program_id(1)]
        at = pl.program_id(1) + shifts[row]

        @pl.when(at == firsts[row])
        def start() -> None:
            for head in range(heads):
                _store(carry, head, fold.start(tile))

        for head in range(heads):
            k, v = (x[head].T if swapped else x[head] for x in (keys, values))
            if length % block:  # The last block overhangs the cache, and may hold NaN there.
                v = jnp.where(at * block + _iota(v.shape, 0) < length, v, 0)
            before = tuple(ref[head] for ref in carry)
            _store(carry, head, _step(fold, before, q[head], starts[...], stops[row], k, v, at))

        @pl.when(at == lasts[row] - 1)
        def finish() -> None:
            for head in range(heads):
                _store(results, head, fold.finish(tuple(ref[head] for ref in carry)))

    def locate(_: Array, step: Array, plan: Tiles) -> tuple[Any, ...]:
        layer, owners, shifts = plan[:3]
        row = owners[step]
        at = step + shifts[row]
        return (layer[0], row, 0, *((0, at) if swapped else (at, 0)))

    def by_query(width: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, heads, tile, width), lambda i, s, plan: (plan[1][s], 0, i, 0))

    of_starts = pl.BlockSpec((None, tile, 1), lambda i, s, plan: (plan[1][s], i, 0))
    sides = (width, block) if swapped else (block, width)
    of_cache = pl.BlockSpec((None, None, heads, *sides), locate)
    return pl.pallas_call(
        kernel,
        _results(q),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(q.shape[2] // tile, jnp.maximum(ends[-1], 1)),
            in_specs=(by_query(width), of_starts, of_cache, of_cache),
            out_specs=(by_query(width), by_query(1)),
            scratch_shapes=[pltpu.VMEM((heads, tile, n), jnp.float32) for n, _ in fold.carry],
        ),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=interpret,
        name="cached_attention",
    )((layer, owners, shifts, firsts, lasts, stops), q, starts, keys, values)


def run_on_gpu(
    q: Array,
    keys: Array,
    values: Array,
    layer: Array,
    starts: Array,
    stops: Array,
    softcap: float | None,
    interpret: bool,
) -> Tiles:
    """A program owns a tile of one row's and head's queries, and loops over the blocks in use."""
    _, rows, heads, length, width = keys.shape
    block, padded_width = gpu.tile_shape(length, width, q.dtype)
    q, starts, tile = _pad_queries(q, starts, block, padded_width)
    fold = output_fold(padded_width, jnp.dtype(jnp.float32), softcap)

    def kernel(layer: Any, stops: Any, q: Any, starts: Any, cache: Any, *results: Any) -> None:
        row, head = pl.program_id(2), pl.program_id(1)
        own = pl.ds(pl.program_id(0) * tile, tile)
        layer, stop, q, starts = layer[0], stops[row], q[row, head, own], starts[row, own]

        def load(ref: Any, at: Array) -> Array:
            # Pallas widens offsets to 64 bits where an array needs them.
            part = ref.at[layer, row, head, pl.ds(at * block, block), pl.ds(0, padded_width)]
            if padded_width == width:
                return pltriton.load(part)
            return pltriton.load(part, mask=_iota((block, padded_width), 1) < width, other=0)

        def visit(at: Array, carry: Tiles) -> Tiles:
            k, v = (load(ref, at) for ref in cache)
            return _step(fold, carry, q, starts, stop, k, v, at)

        carry = jax.lax.fori_loop(*_block_range(starts.min(), stop, block), visit, fold.start(tile))
        _store(results, (row, head, own), fold.finish(carry))

    return pl.pallas_call(
        kernel,
        _results(q),
        grid=(q.shape[2] // tile, heads, rows),
        compiler_params=GPU_OPTIONS,
        interpret=interpret,
        name="cached_attention",
    )(layer, stops, q, starts, (keys, values))


def _pad_queries(q: Array, starts: Array, largest: int, width: int) -> tuple[Array, Array, int]:
    """Whole tiles of q, their starts as columns, and the queries in a tile."""
    tile = min(largest, max(FEWEST_QUERIES, pl.next_power_of_2(q.shape[2])))
    extra = -q.shape[2] % tile
    q = jnp.pad(q, ((0, 0), (0, 0), (0, extra), (0, width - q.shape[3])))
    return q, jnp.pad(starts, ((0, 0), (0, extra)), mode="edge")[..., None], tile


def _block_range(start: Array, stop: Array, block: int) -> tuple[Array, Array]:
    first = jax.lax.div(start, block)
    return first, jnp.where(start < stop, pl.cdiv(stop, block), first)


def _step(
    fold: Fold, carry: Tiles, q: Array, starts: Array, stop: Array, k: Array, v: Array, at: Array
) -> Tiles:
    """To the fold, a row is one chain, and a query stands at its end with a window of its own."""
    offsets = at * len(k) + _iota((1, len(k)), 1)
    return fold.step(carry, Queries(q, stop - 1, starts - 1), Keys(k, v, offsets, stop, offsets))


def _results(q: Array) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct((*q.shape[:3], n), jnp.float32) for n in (q.shape[3], 1))


def _iota(shape: tuple[int, ...], axis: int) -> Array:
    return jax.lax.broadcasted_iota(jnp.int32, shape, axis)


def _store(refs: tuple[Any, ...], where: Any, tiles: Tiles) -> None:
    for ref, tile in zip(refs, tiles, strict=True):
        ref[where] = tile
