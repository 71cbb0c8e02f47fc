"""Feeding prompts to the compiled program, in shapes that fit the mesh and its memory."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jax
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from rlx import sharding
from rlx.data.chat import Chat
from rlx.data.packing import bucket
from rlx.errors import InputError, RunError
from rlx.meter import Meter
from rlx.models import decoder, flops
from rlx.models.layers import Blueprint
from rlx.models.policy import ComputeSettings
from rlx.models.sight import seen_ahead
from rlx.sampling.decode import Sizes, Wave, program
from rlx.sampling.draw import Distribution
from rlx.sampling.stops import cut_after_stop, stop_table
from rlx.types import ROLES, Rollouts, Variables

NOT_FINITE = (
    "The model's log-probabilities are not finite: its weights hold NaN or infinity, or have grown "
    "until they overflow."
)
_PREFILL_TOKENS = 512  # Enough to keep a chip busy. More would wait for more rows to come free.
_PROMPTS_FOR_A_ROW = 16  # In a wave. Enough to make its slow end a small part of it.


@dataclasses.dataclass(frozen=True)
class SamplingSettings:
    group_size: PositiveInt = 8  # Samples for each prompt.
    max_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if "" in self.stop:
            raise InputError("A stop string cannot be empty.")

    @property
    def distribution(self) -> Distribution:
        return Distribution(float(self.temperature), self.top_k, self.top_p)


def for_sampling(blueprint: Blueprint) -> Blueprint:
    """The same decoder under the sampling rules."""
    return decoder.with_rules(dataclasses.replace(blueprint, remat=False), sharding.SAMPLING)


def prompt_width(longest: int) -> int:
    """Powers of two: padding a prompt costs little beside compiling the sampler again."""
    return bucket(longest, steps=1)


def arrange(
    prompts: int,
    width: int,
    settings: SamplingSettings,
    compute: ComputeSettings,
    shards: int,
    usual_group: int,
) -> tuple[int, Sizes]:
    """How many prompts go into a wave, and the program's sizes for it.

    Groups smaller than the usual get no more rows, so they fit wherever the usual ones do.
    """
    groups = -(-compute.slots // max(settings.group_size, usual_group))
    prefill = max(1, min(groups, _PREFILL_TOKENS // width))
    # One long sample keeps its whole prompt in the cache, so rows outnumber whole groups.
    rows = max(groups, compute.slots // 2) + prefill
    each_shard = -(-prompts // shards)
    waves = -(-each_shard // (compute.wave_prompts or _PROMPTS_FOR_A_ROW * rows))
    size = -(-each_shard // waves)
    rows, prefill = min(rows, size), min(prefill, size)
    slots = min(compute.slots, rows * settings.group_size)
    return size * shards, Sizes(settings.group_size, settings.max_tokens, slots, rows, prefill)


class Sampler:
    """Turns prompts into `Rollouts`. It holds no weights."""

    def __init__(
        self,
        blueprint: Blueprint,
        chat: Chat,
        settings: SamplingSettings,
        compute: ComputeSettings,
        meter: Meter | None = None,
    ) -> None:
        self.blueprint, self.chat = for_sampling(blueprint), chat
        self.settings, self.compute, self.meter = settings, compute, meter or Meter()
        self._decode = program(self.blueprint)
        self._abstract = decoder.abstract_variables(self.blueprint, blueprint.dtype)
        self.stop_table = functools.cache(self._make_stop_table)

    def __call__(
        self,
        variables: Variables,
        prompts: Sequence[Sequence[int]],
        key: jax.Array,
        meanwhile: Callable[[], object] = lambda: None,
        limits: Sequence[int] = (),
        **changes: Any,
    ) -> Rollouts:
        """A group of samples for each prompt, as NumPy arrays that every host holds whole.

        The host calls `meanwhile` while the devices work. `limits` lower `max_tokens` for each
        prompt, at no cost in compiling. `changes` replace settings for this call.
        """
        layout, settings = self.blueprint.layout, dataclasses.replace(self.settings, **changes)
        width, shards = prompt_width(max(map(len, prompts))), layout.shards("batch")
        size, sizes = arrange(
            len(prompts), width, settings, self.compute, shards, self.settings.group_size
        )
        lengths = np.pad(np.array([len(p) for p in prompts], np.int32), (0, -len(prompts) % size))
        tokens = np.zeros((len(lengths), width), np.int32)
        for row, prompt in zip(tokens, prompts, strict=False):
            row[: len(prompt)] = prompt
        most = np.full(len(lengths), settings.max_tokens, np.int32)
        most[: len(limits)] = np.clip(limits, 1, settings.max_tokens)

        variables = self.reshard(variables)
        waves: list[Rollouts] = []
        for ids in np.arange(len(lengths), dtype=np.int32).reshape(-1, size):
            given, seen = seen_ahead(self.blueprint, variables, tokens[ids], self.meter)
            placed: Any = layout.put((given, lengths[ids], ids, most[ids]), "batch")
            wave, stops = Wave(*placed).replace(seen=seen), self.stop_table(settings.stop)
            running = self._decode(
                self.blueprint, variables, wave, key, settings.distribution, stops, sizes
            )
            if not waves:
                meanwhile()
            part, steps = jax.device_get(running)
            waves.append(part.replace(prompts=tokens[ids]))
            used = np.maximum(part.lengths - 1, 0).sum()
            self.meter.fill("idle_slot_share", used, int(steps) * sizes.slots * shards)
        rollouts = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(prompts)], *waves)
        if not np.isfinite(rollouts.logprobs).all():
            raise RunError(NOT_FINITE)
        self.meter.flops += flops.forward(
            self.blueprint.architecture, rollouts.prompt_lengths, rollouts.lengths
        )
        return rollouts

    def using(self, decode: Callable[..., Any], compute: ComputeSettings) -> "Sampler":
        """This sampler with another program, which takes and returns what `decode.decode` does."""
        other = copy.copy(self)
        other._decode, other.compute = decode, compute
        return other

    def padded(self, prompts: Sequence[Sequence[int]]) -> list[Sequence[int]]:
        """With empty prompts, which cost nothing, while each new number would be compiled."""
        size = max(8, 1 << (len(prompts) - 1).bit_length())
        if wave := self.compute.wave_prompts:
            size = len(prompts) + -len(prompts) % (wave * self.blueprint.layout.shards("batch"))
        return [*prompts, *[[]] * (size - len(prompts))]

    def texts(self, rollouts: Rollouts, group: int) -> list[str]:
        """The completions of one group."""
        samples = zip(rollouts.tokens[group].tolist(), rollouts.lengths[group], strict=True)
        return [self.text(tokens[:length]) for tokens, length in samples]

    def text(self, tokens: Sequence[int]) -> str:
        return cut_after_stop(self.chat.decode(tokens), self.settings.stop)

    def _make_stop_table(self, stop: tuple[str, ...]) -> jax.Array:
        table: Any = stop_table(self.chat, stop, self.blueprint.architecture.vocab)
        return self.blueprint.layout.put(table)

    def reshard(self, variables: Variables) -> Variables:
        """The weights in the compute dtype under the sampling rules; no copy if they are so."""
        variables = {name: tree for name, tree in variables.items() if name != ROLES}
        wanted = {name: self._abstract[name] for name in variables}
        pairs = zip(jax.tree.leaves(variables), jax.tree.leaves(wanted), strict=True)
        if all(
            x.dtype == w.dtype and x.sharding.is_equivalent_to(w.sharding, x.ndim) for x, w in pairs
        ):
            return variables
        return resharder(wanted)(variables, self.blueprint.dtype)


def resharder(wanted: Variables) -> Any:
    """The compiled program that casts weights and moves them to the shardings of `wanted`."""
    return jax.jit(_cast, static_argnums=1, out_shardings=sharding.shardings_of(wanted))


def _cast(variables: Variables, dtype: Any) -> Variables:
    return jax.tree.map(lambda x: x.astype(dtype), variables)
