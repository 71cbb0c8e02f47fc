"""Sampling in turns. Each sample keeps its slot and its cache, so only new tokens are computed.

Axes: B prompts, S = B x G slots, W tokens of a slot, C tokens of a chunk.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from rlx import compiling
from rlx.errors import RunError
from rlx.models import decoder, flops
from rlx.models.attention import TreeAttention
from rlx.models.decoder import Seen
from rlx.models.layers import Blueprint
from rlx.models.sight import seen_ahead, shift
from rlx.sampling import cache as caches
from rlx.sampling.cache import Cache
from rlx.sampling.draw import Distribution, draw
from rlx.sampling.sampler import NOT_FINITE, Sampler, SamplingSettings, prompt_width
from rlx.sampling.slots import Seating
from rlx.sampling.stops import AT_LIMIT
from rlx.types import Variables


class Context(NamedTuple):
    """What one slot is to go on from."""

    tokens: Sequence[int]  # The whole sample so far.
    start: int | None  # Where a context without the prompt begins in those. None has the prompt.
    limit: int  # Of new tokens.


class Written(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    entropy: list[float]
    is_cut_off: bool


class _Lines(struct.PyTreeNode):
    """A line that follows the prompt begins with the prompt's last token."""

    tokens: Int[Array, "S W"]
    logprobs: Float[Array, "S W"]
    entropy: Float[Array, "S W"]
    cached: Int[Array, " S"]
    lengths: Int[Array, " S"]
    limits: Int[Array, " S"]  # The length at which it is cut off.
    states: Int[Array, " S"]  # In the stop table. Negative for a slot that rests.
    offsets: Int[Array, " S"]  # The position of its first token.
    shifts: Int[Array, " S"]  # What the prompt's images add to that.
    places: Int[Array, "S 3"]  # Of prompt, sample and first token, on which the draws depend.


class Threads:
    """The samples of some prompts. All hosts must call it together, with the same arguments."""

    def __init__(
        self,
        sampler: Sampler,
        variables: Variables,
        prompts: Mapping[int, Sequence[int]],
        settings: SamplingSettings,
        chunk: int,
    ) -> None:
        """`prompts` are by their places in the batch. `chunk` tokens are read at a time."""
        self.sampler, self.settings, self.chunk = sampler, settings, chunk
        self.blueprint, self.layout = sampler.blueprint, sampler.blueprint.layout
        self.prompts, shards = prompts, self.layout.shards("batch")
        count, size = len(prompts) + -len(prompts) % shards, settings.group_size
        lengths = np.zeros(count, np.int32)
        tokens = np.zeros((count, prompt_width(max(map(len, prompts.values())))), np.int32)
        for row, prompt in enumerate(prompts.values()):
            lengths[row], tokens[row, : len(prompt) - 1] = len(prompt) - 1, prompt[:-1]
        slots, rows = np.arange(count * size, dtype=np.int32), count // shards
        zeros, readers = 0 * slots, (slots % (rows * size)).reshape(count, size)
        fields: Any = (zeros, zeros, zeros, slots // size % rows, slots % size, readers, lengths)
        self._seating = self.layout.put(Seating(*fields), "batch")
        tokens, seen = seen_ahead(self.blueprint, variables, tokens, sampler.meter)
        self._shifts = {b: shift(self.blueprint, prompt) for b, prompt in prompts.items()}
        program = _program(self.layout, _open, ("blueprint", "size", "width"))
        placed, width = self.layout.put((tokens, lengths), "batch"), settings.max_tokens + 1
        self._cache = program(self.blueprint, variables, *placed, seen, size, width)
        self._cached, self._starts = zeros.copy(), dict[int, int | None]()
        self._slots = {(b, g): row * size + g for row, b in enumerate(prompts) for g in range(size)}
        self.computed = int(lengths.sum())  # Tokens that have gone through the model, less padding.

    def forget(self, place: tuple[int, int]) -> None:
        """Its next context is not the last one's continuation."""
        self._cached[self._slots[place]] = 0

    def write(
        self, variables: Variables, contexts: Mapping[tuple[int, int], Context], key: jax.Array
    ) -> dict[tuple[int, int], Written]:
        """The next turn of these samples, by prompt and place in the group. The others rest."""
        given, settings = self._lines(contexts), self.settings
        unread = np.arange(given.tokens.shape[1]) >= given.cached[:, None]
        tokens, seen = seen_ahead(
            self.blueprint, variables, given.tokens, self.sampler.meter, unread
        )
        program = _program(self.layout, _advance, ("blueprint", "chunk"), donate_argnames="cache")
        self._cache, found = program(
            self.blueprint,
            variables,
            self._cache,
            self._seating,
            self.layout.put(given.replace(tokens=tokens), "batch"),
            seen,
            key,
            settings.distribution,
            self.sampler.stop_table(settings.stop),
            self.chunk,
        )
        found = jax.device_get(found)
        if not np.isfinite(found.logprobs).all():
            raise RunError(NOT_FINITE)
        self._cached, new = np.array(found.cached), found.cached - given.cached
        self.computed += int(new.sum())
        arch, before = self.blueprint.architecture, given.offsets + given.cached
        self.sampler.meter.flops += flops.forward(arch, before, new[:, None])
        self.sampler.meter.flops -= flops.forward(arch, before, 0 * new[:, None])

        def written(slot: int) -> Written:
            span = slice(given.lengths[slot], found.lengths[slot])
            return Written(
                tokens=found.tokens[slot, span].tolist(),
                logprobs=found.logprobs[slot, span].tolist(),
                entropy=found.entropy[slot, span].tolist(),
                is_cut_off=bool(found.states[slot] == AT_LIMIT),
            )

        return {place: written(self._slots[place]) for place in contexts}

    def _lines(self, contexts: Mapping[tuple[int, int], Context]) -> Any:
        count, width = len(self._cached), self.settings.max_tokens + 1
        tokens, places = np.zeros((count, width), np.int32), np.zeros((count, 3), np.int32)
        lengths, limits, offsets, shifts = np.zeros((4, count), np.int32)
        states = np.full(count, AT_LIMIT, np.int32)
        for (b, g), (own, start, limit) in contexts.items():
            slot, prompt = self._slots[b, g], self.prompts[b]
            if self._starts.get(slot) != start:
                self._cached[slot], self._starts[slot] = 0, start
            line = [prompt[-1], *own] if start is None else own[start:]
            tokens[slot, : len(line)] = line
            lengths[slot], limits[slot] = len(line), len(line) + limit
            offsets[slot], states[slot] = (len(prompt) - 1) * (start is None), 0
            shifts[slot] = self._shifts[b] * (start is None)
            places[slot] = b, g, -1 if start is None else start
        floats = np.zeros((2, count, width), np.float32)
        fields: Any = (
            tokens,
            *floats,
            self._cached,
            lengths,
            limits,
            states,
            offsets,
            shifts,
            places,
        )
        return _Lines(*fields)


@functools.cache
def _program(layout: Any, fn: Any, static: tuple[str, ...], **options: Any) -> Any:
    return compiling.jit(layout, fn, static_argnames=static, **options)


def _open(
    blueprint: Blueprint,
    variables: Variables,
    prompts: Int[Array, "B P"],
    lengths: Int[Array, " B"],
    seen: Seen,
    size: int,
    width: int,
) -> Cache:
    rows = len(prompts) // blueprint.layout.shards("batch")
    cache = caches.empty(blueprint, rows, prompts.shape[1], rows * size, width)
    positions = jnp.broadcast_to(jnp.arange(prompts.shape[1]), prompts.shape)
    attend = TreeAttention(positions, ends=jnp.maximum(lengths[:, None], positions + 1))
    _, new = decoder.forward(blueprint, variables, prompts, attend, seen)
    return caches.write_prompts(blueprint, cache, new, jnp.arange(len(prompts)) % rows)


def _advance(
    blueprint: Blueprint,
    variables: Variables,
    cache: Cache,
    seating: Seating,
    lines: _Lines,
    seen: Seen,
    key: jax.Array,
    distribution: Distribution,
    stops: Int[Array, "Q V"],
    chunk: int,
) -> tuple[Cache, _Lines]:
    layout = blueprint.layout
    stepping = decoder.for_few_rows(
        blueprint, variables, len(lines.cached) // layout.shards("batch")
    )
    State = tuple[Cache, _Lines]

    def seated(lines: _Lines) -> Seating:
        cached = jnp.where(lines.states >= 0, lines.cached, 0)
        alone = lines.places[:, 2] >= 0
        return seating.replace(cached=cached, positions=lines.offsets + cached, alone=alone)

    def feed(weights: Variables, cache: Cache, lines: _Lines, count: int) -> Any:
        places, own = lines.cached[:, None] + jnp.arange(count), seen
        if seen.offsets is not None:
            offsets = jnp.take_along_axis(seen.offsets, places[..., None], 1, mode="clip")
            own = seen.replace(offsets=offsets + lines.shifts[:, None, None])
        tokens = jnp.take_along_axis(lines.tokens, places, 1, mode="clip")
        attend = caches.CachedAttention(cache, seated(lines), count)
        return decoder.forward(blueprint, weights, tokens, attend, own)

    def unread(lines: _Lines) -> Int[Array, " S"]:
        return jnp.where(lines.states >= 0, lines.lengths - 1 - lines.cached, 0)

    # Both write past what a slot has cached. That is never read before it is overwritten.
    def read(state: State) -> State:
        cache, lines = state
        _, new = feed(variables, cache, lines, chunk)
        cache = caches.write_chunks(blueprint, cache, new, lines.cached)
        return cache, lines.replace(cached=lines.cached + jnp.minimum(unread(lines), chunk))

    def write(state: State) -> State:
        cache, lines = state
        hidden, new = feed(stepping, cache, lines, 1)

        def draw_one(place: Array, length: Array, logits: Array) -> tuple[Array, ...]:
            parts = (place[0], place[1], place[2] + length)
            return draw(functools.reduce(jax.random.fold_in, parts, key), logits, distribution)

        logits = decoder.logits(blueprint, variables, hidden)[:, 0]
        drawn, is_live = jax.vmap(draw_one)(lines.places, lines.lengths, logits), lines.states >= 0
        here = is_live[:, None] & (jnp.arange(lines.tokens.shape[1]) == lines.lengths[:, None])
        pairs = zip(("tokens", "logprobs", "entropy"), drawn, strict=True)
        fields = {name: jnp.where(here, x[:, None], getattr(lines, name)) for name, x in pairs}
        states = jnp.where(is_live, stops[lines.states, drawn[0]], lines.states)
        states = jnp.where((states >= 0) & (lines.lengths + 1 == lines.limits), AT_LIMIT, states)
        grown = {"cached": lines.cached + is_live, "lengths": lines.lengths + is_live}
        cache = caches.write_tokens(blueprint, cache, new, lines.cached)
        return cache, dataclasses.replace(lines, **fields, **grown, states=states)

    state = jax.lax.while_loop(lambda s: (unread(s[1]) > 0).any(), read, (cache, lines))
    cache, lines = jax.lax.while_loop(lambda s: (s[1].states >= 0).any(), write, state)
    return cache, jax.tree.map(layout.constrain, lines)
