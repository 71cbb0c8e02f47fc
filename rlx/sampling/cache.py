"""The KV cache: one copy of each prompt, shared by its samples, and each slot's own tokens.

Axes: N layers, E rows, S slots, K key-value heads, H query heads for each, Q queries,
C new tokens, P, T and L positions, D head width.
"""

import functools
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from rlx.models.attention import cap, contract, kernel_options
from rlx.models.decoder import KeysValues
from rlx.models.layers import Blueprint
from rlx.sampling.ragged import BLOCK, ragged_attention
from rlx.sampling.slots import Seating

_TPU_LANES = 128  # At other lengths, XLA may lay the cache out so that the kernel needs a copy.


class Cache(struct.PyTreeNode):
    """Keys and values. The layers only read it, so that one write a token is all it costs."""

    prompts: tuple[Float[Array, "N E K P D"], ...]
    samples: tuple[Float[Array, "N S K T D"], ...]


def abstract_cache(
    blueprint: Blueprint, rows: int, prompt_width: int, slots: int, max_tokens: int
) -> Cache:
    """For `rows` and `slots` on each data shard."""
    arch, layout = blueprint.architecture, blueprint.layout

    def pair(count: int, length: int) -> tuple[Any, ...]:
        if blueprint.fused_attention:
            length += -length % _TPU_LANES
        elif length > BLOCK:
            length += -length % BLOCK
        count *= layout.shards("batch")
        shape = (arch.layers, count, blueprint.kv_heads, length, arch.head_width)
        sharding = layout.sharding(None, "batch", "heads")
        return (jax.ShapeDtypeStruct(shape, blueprint.dtype, sharding=sharding),) * 2

    return Cache(pair(rows, prompt_width), pair(slots, max_tokens))


def empty(blueprint: Blueprint, rows: int, prompt_width: int, slots: int, max_tokens: int) -> Cache:
    return jax.tree.map(
        lambda x: jax.lax.with_sharding_constraint(jnp.zeros(x.shape, x.dtype), x.sharding),
        abstract_cache(blueprint, rows, prompt_width, slots, max_tokens),
    )


def write_prompts(
    blueprint: Blueprint, cache: Cache, new: KeysValues, rows: Int[Array, " A"]
) -> Cache:
    def store(old: Array, x: Float[Array, "N A P K D"], rows: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, 0), (0, old.shape[3] - x.shape[2]), (0, 0), (0, 0)])
        return old.at[:, rows].set(x.swapaxes(2, 3), mode="drop")

    return cache.replace(prompts=_write(blueprint, store, cache.prompts, new, rows))


def write_tokens(
    blueprint: Blueprint, cache: Cache, new: KeysValues, indices: Int[Array, " S"]
) -> Cache:
    def store(old: Array, x: Float[Array, "N S 1 K D"], indices: Array) -> Array:
        if blueprint.fused_attention and blueprint.layout.platform != "gpu":
            from rlx.models.fused_attention import write_on_tpu

            return write_on_tpu(old, x[:, :, 0], indices)
        layers, slots, heads = jnp.ix_(*map(jnp.arange, old.shape[:3]))
        return old.at[layers, slots, heads, indices[slots]].set(x[:, :, 0], unique_indices=True)

    return cache.replace(samples=_write(blueprint, store, cache.samples, new, indices))


def write_chunks(
    blueprint: Blueprint, cache: Cache, new: KeysValues, starts: Int[Array, " S"]
) -> Cache:
    def store(old: Array, x: Float[Array, "N S C K D"], starts: Array) -> Array:
        layers, slots, heads, ahead = jnp.ix_(*map(jnp.arange, (*old.shape[:3], x.shape[2])))
        where = (layers, slots, heads, starts[slots] + ahead)
        return old.at[where].set(x.swapaxes(2, 3), mode="drop", unique_indices=True)

    return cache.replace(samples=_write(blueprint, store, cache.samples, new, starts))


def _write(
    blueprint: Blueprint, store: Callable[..., Array], old: Any, new: KeysValues, where: Array
) -> tuple[Array, ...]:
    layout = blueprint.layout
    cached = (None, "batch", "heads")
    store = layout.on_shards(store, [cached, (None, "batch", None, "heads"), ("batch",)], cached)
    return tuple(store(*pair, where) for pair in zip(old, new, strict=True))


class CachedAttention(struct.PyTreeNode):
    """Each slot's new tokens attend to its prompt, its earlier tokens and themselves."""

    cache: Cache
    seating: Seating
    count: int = struct.field(pytree_node=False, default=1)

    @property
    def positions(self) -> Int[Array, "S C"]:
        return self.seating.positions[:, None] + jnp.arange(self.count)

    def __call__(
        self,
        q: Float[Array, "S C KH D"],
        k: Float[Array, "S C K D"],
        v: Float[Array, "S C K D"],
        layer: Int[Array, ""],
        blueprint: Blueprint,
    ) -> Float[Array, "S C KH D"]:
        heads = ("batch", None, "heads")
        axes = [heads, heads, heads, (None, "batch", "heads"), ("batch",), ()]
        own = functools.partial(_attend if q.shape[1] == 1 else _attend_chunk, blueprint)
        attend = blueprint.layout.on_shards(own, axes, heads)
        return attend(q, k, v, self.cache, self.seating, layer)


def _attend(
    blueprint: Blueprint, q: Array, k: Array, v: Array, cache: Cache, seating: Seating, layer: Array
) -> Array:
    softcap = blueprint.architecture.attention_softcap
    read: Callable[..., tuple[Array, Array]] = functools.partial(ragged_attention, softcap=softcap)
    if blueprint.fused_attention:
        from rlx.models.fused_attention import cached_attention  # Pallas is slow to import.

        read = functools.partial(cached_attention, **kernel_options(blueprint))
    q = einops.rearrange(q, "s 1 (k h) d -> s k h d", k=k.shape[2])
    k, v = (einops.rearrange(x, "s 1 k d -> s k 1 d") for x in (k, v))
    heads, behind = q.shape[2], jnp.array(blueprint.architecture.windows)[layer] - 1

    starts = (seating.cached - behind)[:, None].repeat(heads, 1)
    on_own, own_weight = read(q, *cache.samples, layer, starts, seating.cached)

    # The queries go to the prompt, which is then read once for all its samples.
    queries = einops.rearrange(q[seating.readers], "e m k h d -> e k (m h) d")
    starts = (seating.positions[seating.readers] - behind).repeat(heads, 1)
    on_prompt, prompt_weight = (
        einops.rearrange(x, "e k (m h) ... -> e m k h ...", h=heads)[seating.rows, seating.seats]
        for x in read(queries, *cache.prompts, layer, starts, seating.row_lengths)
    )

    if seating.alone is not None:
        prompt_weight = jnp.where(seating.alone[:, None, None], -jnp.inf, prompt_weight)
    self_weight = cap((q.astype(jnp.float32) * k).sum(-1), softcap)
    shares = jax.nn.softmax(jnp.stack([prompt_weight, own_weight, self_weight]), axis=0)
    mixed: Any = sum(s[..., None] * x for s, x in zip(shares, (on_prompt, on_own, v), strict=True))
    return einops.rearrange(mixed, "s k h d -> s 1 (k h) d").astype(v.dtype)


def _attend_chunk(
    blueprint: Blueprint, q: Array, k: Array, v: Array, cache: Cache, seating: Seating, layer: Array
) -> Array:
    """A row's readers must be neighbouring slots."""
    assert seating.alone is not None
    softcap = blueprint.architecture.attention_softcap
    count, rows = q.shape[1], len(seating.readers)
    read: Any = functools.partial(ragged_attention, softcap=softcap)
    q = einops.rearrange(q, "s c (k h) d -> s k (c h) d", k=k.shape[2])
    ahead = jnp.arange(count).repeat(q.shape[2] // count)
    first = ahead - (jnp.array(blueprint.architecture.windows)[layer] - 1)  # That each query sees.

    on_own, own_weight = read(
        q, *cache.samples, layer, seating.cached[:, None] + first, seating.cached
    )
    queries = einops.rearrange(q, "(e m) k q d -> e k (m q) d", e=rows)
    starts = (seating.positions[:, None] + first).reshape(rows, -1)
    on_prompt, prompt_weight = (
        einops.rearrange(x, "e k (m q) ... -> (e m) k q ...", q=len(ahead))
        for x in read(queries, *cache.prompts, layer, starts, seating.row_lengths)
    )
    prompt_weight = jnp.where(seating.alone[:, None, None], -jnp.inf, prompt_weight)

    visible = (first[:, None] <= jnp.arange(count)) & (jnp.arange(count) <= ahead[:, None])
    scores = jnp.where(visible, cap(contract("skqd,sckd->skqc", q, k), softcap), -jnp.inf)
    shares = jax.nn.softmax(
        jnp.concatenate([prompt_weight[..., None], own_weight[..., None], scores], -1)
    )
    mixed = shares[..., :1] * on_prompt + shares[..., 1:2] * on_own
    mixed += contract("skqc,sckd->skqd", shares[..., 2:].astype(v.dtype), v)
    return einops.rearrange(mixed, "s k (c h) d -> s c (k h) d", c=count).astype(v.dtype)
