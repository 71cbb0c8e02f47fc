"""The compiled sampling program. A slot whose sample has ended takes the next one at once."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from rlx import compiling
from rlx.models import decoder
from rlx.models.attention import TreeAttention
from rlx.models.decoder import Seen
from rlx.models.layers import Blueprint
from rlx.sampling import slots
from rlx.sampling.cache import Cache, CachedAttention, empty, write_prompts, write_tokens
from rlx.sampling.draw import Distribution, draw
from rlx.sampling.slots import Queue, Turn
from rlx.sampling.stops import AT_EOS, AT_LIMIT, AT_STOP_STRING
from rlx.types import End, Rollouts, Variables

TOKEN_LOOP = "each_token"  # Its name in a profile, and in the compiler's text.


class Wave(struct.PyTreeNode):
    """The prompts of one call. One of length 0 only fills the mesh."""

    prompts: Int[Array, "B P"]
    lengths: Int[Array, " B"]
    ids: Int[Array, " B"]  # Places in the whole batch, on which alone the random draws depend.
    limits: Int[Array, " B"]  # Of each one's samples, from 1 to `Sizes.max_tokens`.
    seen: Seen = struct.field(default_factory=Seen)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The program's shapes, on each data shard."""

    group_size: int
    max_tokens: int
    slots: int  # Samples that are decoded at once.
    rows: int  # Prompts that the cache holds.
    prefill: int  # Prompts that are prefilled at once.


class _Loop(struct.PyTreeNode):
    queue: Queue
    cache: Cache
    steps: Int[Array, ""]


def program(blueprint: Blueprint) -> Any:
    """`decode`, compiled."""
    return compiling.jit(blueprint.layout, decode, static_argnames=("blueprint", "sizes"))


def decode(
    blueprint: Blueprint,
    variables: Variables,
    wave: Wave,
    key: jax.Array,
    distribution: Distribution,
    stops: Int[Array, "S V"],
    sizes: Sizes,
) -> tuple[Rollouts, Int[Array, ""]]:
    """Samples until every completion has ended, and counts the decoding steps that this took."""
    layout, stepping = blueprint.layout, decoder.for_few_rows(blueprint, variables, sizes.slots)

    def on_shards(fn: Callable[..., Any], *arguments: Any, **options: int) -> Any:
        axes = [("batch",)] * len(arguments)
        return layout.on_shards(functools.partial(fn, **options), axes, ("batch",))(*arguments)

    def emit(queue: Queue, turn: Turn, logits: Float[Array, "N 1 V"]) -> Queue:
        def draw_one(prompt: Array, sample: Array, length: Array, row: Array) -> tuple[Array, ...]:
            place = (prompt, sample % sizes.group_size, length)
            return draw(functools.reduce(jax.random.fold_in, place, key), row, distribution)

        draw_all = jax.vmap(jax.vmap(draw_one, (0, 0, 0, None)))
        tokens, *more = draw_all(turn.ids, turn.samples, turn.lengths, logits[:, 0])
        states = stops[turn.states, tokens]
        states = jnp.where((states >= 0) & (turn.lengths + 1 == turn.limits), AT_LIMIT, states)
        return on_shards(slots.record, queue, turn, tokens, *more, states)

    def prefill(loop: _Loop) -> _Loop:
        queue, prompts, turn = on_shards(slots.admit, loop.queue, count=sizes.prefill)
        positions = jnp.broadcast_to(jnp.arange(prompts.tokens.shape[1]), prompts.tokens.shape)
        attend = TreeAttention(positions, ends=jnp.maximum(prompts.lengths[:, None], positions + 1))
        seen = Seen(wave.seen.features, prompts.offsets)
        hidden, new = decoder.forward(blueprint, variables, prompts.tokens, attend, seen)
        last = jnp.take_along_axis(hidden, jnp.maximum(prompts.lengths - 1, 0)[:, None, None], 1)
        queue = emit(queue, turn, decoder.logits(blueprint, variables, last))
        return _Loop(queue, write_prompts(blueprint, loop.cache, new, prompts.rows), loop.steps)

    def advance(loop: _Loop) -> _Loop:
        queue, seating, turn = on_shards(slots.seat, loop.queue)
        attend, seen = CachedAttention(loop.cache, seating), Seen(None, seating.offsets)
        hidden, new = decoder.forward(blueprint, stepping, seating.tokens[:, None], attend, seen)
        queue = emit(queue, turn, decoder.logits(blueprint, variables, hidden))
        return _Loop(
            queue, write_tokens(blueprint, loop.cache, new, seating.cached), loop.steps + 1
        )

    def well_fed(loop: _Loop) -> Array:
        starved = on_shards(slots.starved, loop.queue, count=sizes.prefill)
        return loop.queue.running.any() & ~starved.any()

    @jax.named_scope(TOKEN_LOOP)
    def drain(loop: _Loop) -> _Loop:
        return jax.lax.while_loop(well_fed, advance, loop)

    done = jax.lax.while_loop(
        lambda loop: loop.queue.pending.any(),
        lambda loop: drain(prefill(loop)),
        _start(blueprint, wave, sizes),
    )
    # Token ids are small. With all of them at hand, hosts pack alike and agree on every shape.
    return jax.tree.map(layout.constrain, (_as_rollouts(done.queue), done.steps))


def _start(blueprint: Blueprint, wave: Wave, sizes: Sizes) -> _Loop:
    layout, samples = blueprint.layout, (len(wave.ids), sizes.group_size)
    tokens = (*samples, sizes.max_tokens)
    queue = Queue(
        prompts=wave.prompts,
        prompt_lengths=wave.lengths,
        ids=wave.ids,
        limits=wave.limits,
        tokens=jnp.zeros(tokens, jnp.int32),
        logprobs=jnp.zeros(tokens),
        entropy=jnp.zeros(tokens),
        lengths=jnp.zeros(samples, jnp.int32),
        states=jnp.zeros(samples, jnp.int32),
        slots=jnp.full(sizes.slots * layout.shards("batch"), slots.NONE),
        rows=jnp.full(sizes.rows * layout.shards("batch"), slots.NONE),
        offsets=wave.seen.offsets,
    )
    cache = empty(blueprint, sizes.rows, wave.prompts.shape[1], sizes.slots, sizes.max_tokens)
    return _Loop(jax.tree.map(lambda x: layout.constrain(x, "batch"), queue), cache, jnp.int32(0))


def _as_rollouts(queue: Queue) -> Rollouts:
    ends = jnp.select(
        [queue.states == AT_EOS, queue.states == AT_STOP_STRING],
        [End.EOS.value, End.STOP_STRING.value],
        End.LIMIT.value,
    )
    mask = jnp.arange(queue.tokens.shape[-1]) < queue.lengths[..., None]
    return Rollouts(
        prompts=queue.prompts,
        prompt_lengths=queue.prompt_lengths,
        tokens=queue.tokens,
        lengths=queue.lengths,
        mask=mask,
        logprobs=queue.logprobs,
        entropy=queue.entropy,
        ends=ends,
    )
