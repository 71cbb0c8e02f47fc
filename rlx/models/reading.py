"""Teacher forcing: what a model makes of given tokens, with each prompt computed once."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlx import compiling
from rlx.config import Component
from rlx.data.packing import NO_SLOT, Packed, bucket, pack
from rlx.meter import Meter
from rlx.models import decoder, flops
from rlx.models.attention import Attention
from rlx.models.layers import Blueprint
from rlx.models.policy import ComputeSettings
from rlx.models.scoring import (
    Weights,
    compare,
    in_chunks,
    is_target,
    predicting_states,
    unembedding,
    unpack,
)
from rlx.models.sight import with_sight
from rlx.types import Rollouts, Variables

_PLAIN_ROW = 1024  # Long enough for fast products, and short enough for cheap attention.


class Prediction(NamedTuple):
    """The model's view just before each of some tokens. What a readout ignores is not computed."""

    hidden: Float[Array, "R C E"]  # After the last layer and its norm.
    logits: Float[Array, "R C V"]  # Divided by the temperature.
    tokens: Int[Array, "R C"]

    @property
    def chosen(self) -> Float[Array, "R C"]:
        """The logits of the tokens. A gather would pull a sharded vocabulary onto one device."""
        return jnp.where(is_target(self.logits, self.tokens), self.logits, 0).sum(-1)


def logprob(prediction: Prediction) -> Float[Array, "R C"]:
    return prediction.chosen - jax.nn.logsumexp(prediction.logits, -1)


def hidden_state(prediction: Prediction) -> Float[Array, "R C E"]:
    """A readout that gives the last hidden state before each token."""
    return prediction.hidden


@dataclasses.dataclass(frozen=True)
class Reader:
    """A model with its weights. All hosts must call it together, with the same arguments."""

    blueprint: Blueprint
    compute: ComputeSettings
    variables: Variables
    temperature: float = 1.0
    meter: Meter = dataclasses.field(default_factory=Meter)
    # A pytree. In `read`, what it makes of some rows stands in for the usual attention.
    attention: Callable[[Packed], Attention] | None = None

    def read(
        self, rollouts: Rollouts, readout: Callable[..., Array] = logprob, **options: Any
    ) -> Float[np.ndarray, "B G T ..."]:
        """`readout(prediction, **options)` at each token in the mask, and 0 elsewhere.

        The logits of `compute.logit_chunk` tokens a row exist at a time.
        """
        member, arch = Component(readout, options), self.blueprint.architecture
        hidden, logits = (jax.ShapeDtypeStruct((1, 1, n), "f4") for n in (arch.width, arch.vocab))
        blank: Any = (hidden, logits, jax.ShapeDtypeStruct((1, 1), "i4"))
        like = jax.eval_shape(Component.__call__, member, Prediction(*blank))
        flat = np.zeros((rollouts.mask.size, *like.shape[2:]), np.float32)
        program = compiling.program(self.blueprint.layout, _read, static_argnums=(0, 1))
        run = functools.partial(program, self.blueprint, self.compute.logit_chunk, self.variables)
        for rows in micro_batches(self.blueprint, self.compute, rollouts, self.meter):
            found = run(rows, member, float(self.temperature), self.attention)
            values, slots = jax.device_get(found)
            flat[slots[slots != NO_SLOT]] = values[slots != NO_SLOT]
        return flat.reshape(*rollouts.mask.shape, *like.shape[2:])

    def against(
        self, rollouts: Rollouts, others: Sequence["Reader"], measure: Component
    ) -> Float[np.ndarray, "B G T"]:
        """`measure(own log-probs, the others' stacked, token)` at each token in the mask."""
        run = compiling.program(self.blueprint.layout, _against, static_argnums=(0, 1))
        own, *rest = (Weights(reader.blueprint, reader.variables) for reader in (self, *others))
        static, total = (self.compute.logit_chunk, rollouts.mask.shape), np.float32(0)
        for rows in micro_batches(self.blueprint, self.compute, rollouts, self.meter):
            total += np.asarray(run(*static, own, rest, rows, measure, float(self.temperature)))
        return np.broadcast_to(total, rollouts.mask.shape)

    def with_head(self, fn: Callable[..., Any], *arrays: Any) -> Any:
        """`fn(to_logits, *arrays)`, compiled, where `to_logits` takes hidden states."""
        to_logits = unembedding(self.blueprint, self.variables, float(self.temperature))
        return jax.device_get(compiling.program(self.blueprint.layout, fn)(to_logits, *arrays))


def micro_batches(
    blueprint: Blueprint,
    compute: ComputeSettings,
    rollouts: Rollouts,
    meter: Meter,
    passes: int = 1,
    keep: Any = True,
) -> list[Packed]:
    """The samples in `keep` as rows on the devices. The meter is charged for `passes` over them."""
    rows = packed_rows(blueprint, compute, rollouts, meter, passes, keep, not blueprint.value_head)
    return [with_sight(blueprint, each, meter, passes) for each in rows]


def packed_rows(
    blueprint: Blueprint,
    compute: ComputeSettings,
    rollouts: Rollouts,
    meter: Meter,
    passes: int = 1,
    keep: Any = True,
    head: bool = True,
) -> list[Packed]:
    """The same on the host. Without `head`, the meter is not charged for logits."""
    lengths = np.where(rollouts.mask.any(-1) & keep, rollouts.lengths, 0)
    row_tokens = compute.row_tokens
    longest = int((rollouts.prompt_lengths[:, None] + lengths).max())
    if longest > row_tokens:  # A sequence is never split.
        row_tokens = bucket(longest)
    elif not (blueprint.fused_attention or compute.pad_rows):
        # Plain attention pays for every pair of tokens in a row, related or not.
        row_tokens = min(row_tokens, max(_PLAIN_ROW, bucket(2 * longest)))
    shards = blueprint.layout.shards("batch")
    packed = pack(rollouts, shards, row_tokens, lengths > 0, compute.pad_rows)
    if rollouts.inherited is not None:
        lengths = lengths - np.minimum(rollouts.inherited, rollouts.mask.argmax(-1)) * (lengths > 0)
    meter.flops += passes * flops.forward(
        blueprint.architecture, rollouts.prompt_lengths, lengths, head
    )
    filled = np.concatenate([np.zeros(0, bool), *(rows.filled.ravel() for rows in packed)])
    meter.fill("padding_share", int(filled.sum()), filled.size)
    return packed


def _read(
    blueprint: Blueprint,
    chunk: int,
    variables: Variables,
    rows: Packed,
    readout: Component,
    temperature: float,
    attention: Callable[[Packed], Attention] | None,
) -> tuple[Float[Array, "R L ..."], Int[Array, "R L"]]:
    def run(hidden: Array, targets: Array, count: Array) -> tuple[Array]:
        def of_chunk(n: Array) -> Array:
            logits = decoder.logits(blueprint, variables, hidden[n]) / temperature
            return jnp.float32(readout(Prediction(jnp.float32(hidden[n]), logits, targets[n])))

        zeros = jnp.zeros((len(hidden), *jax.eval_shape(of_chunk, count).shape))
        zeros = blueprint.layout.constrain(zeros, None, "batch")
        return (jax.lax.fori_loop(0, count, lambda n, done: done.at[n].set(of_chunk(n)), zeros),)

    attend = attention(rows) if attention else None
    states = predicting_states(blueprint, variables, rows, attend)
    return in_chunks(blueprint, chunk, run, states, rows)[0], rows.slots


def _against(
    chunk: int,
    shape: tuple[int, ...],
    own: Weights,
    others: Sequence[Weights],
    rows: Packed,
    measure: Component,
    temperature: float,
) -> Float[Array, "B G T"]:
    states = predicting_states(own.blueprint, own.variables, rows)
    values = compare(own, states, others, rows, measure, temperature, chunk)
    return unpack(own.blueprint, rows, shape, values)
