"""Teacher-forced log-probabilities, or values, of packed completions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
from flax import struct
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Bool, Float, Int

from rlx.data.packing import NO_SLOT, Packed
from rlx.models import decoder
from rlx.models.attention import Attention, TreeAttention, cap
from rlx.models.layers import Blueprint
from rlx.models.sight import see, without_images
from rlx.types import Variables


class Weights(struct.PyTreeNode):
    """A whole model, as a pytree that `jit` can take."""

    blueprint: Blueprint = struct.field(pytree_node=False)
    variables: Variables = struct.field()


class Predictions(struct.PyTreeNode):
    """What a model says of the tokens in some rows, back in the rollouts' own layout."""

    logprobs: Float[Array, "B G T"]
    entropy: Float[Array, "B G T"]
    present: Bool[Array, "B G T"]  # The tokens that these rows hold; the others read zero.
    states: Float[Array, "R L E"]  # Before each of the rows' targets.
    values: Float[Array, "B G T"] | None = None  # From a value head, which gives no log-probs.
    hidden: Float[Array, "B G T E"] | None = None


def predict(
    blueprint: Blueprint,
    variables: Variables,
    rows: Packed,
    shape: tuple[int, ...],
    temperature: Float[Array, ""] | float,
    chunk: int,
    with_hidden: bool = False,
) -> Predictions:
    """Runs the rows through the model once, and projects only the states that predict a target."""
    hidden = predicting_states(blueprint, variables, rows)

    back = functools.partial(unpack, blueprint, rows, shape)
    present = back((rows.slots != NO_SLOT).astype(jnp.int32)) > 0
    states = back(hidden.astype(jnp.float32)) if with_hidden else None
    if blueprint.value_head:
        zeros = jnp.zeros(shape)
        return Predictions(
            zeros, zeros, present, hidden, back(decoder.values(variables, hidden)), states
        )
    logprobs, entropy = target_logprobs(blueprint, variables, hidden, rows, temperature, chunk)
    return Predictions(back(logprobs), back(entropy), present, hidden, hidden=states)


def unpack(
    blueprint: Blueprint, rows: Packed, shape: tuple[int, ...], values: Float[Array, "R L ..."]
) -> Float[Array, "B G T ..."]:
    """Each target's value, in its own place."""
    flat = jnp.zeros((math.prod(shape), *values.shape[2:]), values.dtype)
    values, slots = map(blueprint.layout.constrain, (values, rows.slots))
    flat = flat.at[slots].add(values, mode="drop")
    return blueprint.layout.constrain(flat.reshape(*shape, *values.shape[2:]))


def target_logprobs(
    blueprint: Blueprint,
    variables: Variables,
    states: Float[Array, "R L E"],
    rows: Packed,
    temperature: Float[Array, ""] | float,
    chunk: int,
) -> tuple[Float[Array, "R L"], ...]:
    """Of each target, and the entropy before it."""
    head = decoder.head(blueprint, variables)
    return in_chunks(
        blueprint, chunk, lambda *x: _score_chunks(blueprint, head, *x, temperature), states, rows
    )


def compare(
    own: Weights,
    states: Float[Array, "R L E"],
    others: Sequence[Weights],
    rows: Packed,
    measure: Callable[..., Array],
    temperature: Float[Array, ""] | float,
    chunk: int,
    blind: Sequence[Weights] = (),
) -> Float[Array, "R L"]:
    """`measure(own log-probs, the others' stacked, target)`. One chunk's logits exist at a time.

    Models that share a tokenizer may pad their vocabularies differently, so the smallest counts.
    The `blind` ones come last, and read the rows without their images.
    """
    models = [own, *jax.lax.stop_gradient([*others, *blind])]
    views = zip(models[1:], [rows] * len(others) + [without_images(rows)] * len(blind), strict=True)
    hidden = [states, *(predicting_states(m.blueprint, m.variables, own) for m, own in views)]
    vocab = min(model.blueprint.architecture.vocab for model in models)

    def of_chunk(hidden: list[Array], targets: Array) -> Array:
        pairs = zip(models, hidden, strict=True)
        logits = (decoder.logits(m.blueprint, m.variables, h)[..., :vocab] for m, h in pairs)
        first, *rest = (jax.nn.log_softmax(x / temperature) for x in logits)
        return measure(first, jnp.stack(rest), targets)

    def run(hidden: list[Array], targets: Array, count: Array) -> tuple[Array]:
        @jax.checkpoint
        def if_used(chunk: tuple[Any, ...]) -> Array:
            return jax.lax.cond(chunk[0], of_chunk, lambda _, t: jnp.zeros(t.shape), *chunk[1:])

        return (jax.lax.map(if_used, (jnp.arange(len(targets)) < count, hidden, targets)),)

    return in_chunks(own.blueprint, chunk, run, hidden, rows)[0]


def predicting_states(
    blueprint: Blueprint, variables: Variables, rows: Packed, attend: Attention | None = None
) -> Float[Array, "R L E"]:
    """The last hidden state before each of the rows' targets."""
    attend = attend or TreeAttention(rows.positions, rows.ends)
    seen = see(blueprint, variables, rows.sight)
    hidden, _ = decoder.forward(blueprint, variables, rows.tokens, attend, seen)
    return jnp.take_along_axis(hidden, rows.sources[..., None], axis=1)


def unembedding(
    blueprint: Blueprint, variables: Variables, temperature: Float[Array, ""] | float
) -> Callable[[Float[Array, "... E"]], Float[Array, "... V"]]:
    """From hidden states to logits at that temperature, as a pytree that `jit` can take."""
    softcap, head = blueprint.architecture.logit_softcap, decoder.head(blueprint, variables)
    return jax.tree_util.Partial(unembed, head, temperature, softcap)


def unembed(head: Array, temperature: float, softcap: float | None, hidden: Array) -> Array:
    return cap(jnp.float32(hidden) @ jnp.float32(head).T, softcap) / temperature


def in_chunks(
    blueprint: Blueprint,
    chunk: int,
    score: Callable[..., tuple[Array, ...]],
    hidden: Float[Array, "R L E"] | list[Array],
    rows: Packed,
) -> tuple[Float[Array, "R L ..."], ...]:
    """`score(hidden, targets, count)` on arrays of [N, R, C], with `count` chunks in use."""
    length = rows.targets.shape[1]
    chunk = min(chunk, length)

    def split(x: Array) -> Array:
        padded = jnp.pad(x, [(0, 0), (0, -length % chunk), *[(0, 0)] * (x.ndim - 2)])
        chunks = einops.rearrange(padded, "r (n c) ... -> n r c ...", c=chunk)
        return blueprint.layout.constrain(chunks, None, "batch")

    count = -(-(rows.slots != NO_SLOT).sum(-1).max() // chunk)
    results = score(jax.tree.map(split, hidden), split(rows.targets), count)
    return tuple(einops.rearrange(x, "n r c ... -> r (n c) ...")[:, :length] for x in results)


# The derivative is written out, because JAX cannot reverse a loop whose length is traced.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _score_chunks(
    blueprint: Blueprint,
    head: Float[Array, "V E"],
    hidden: Float[Array, "N R C E"],
    targets: Int[Array, "N R C"],
    count: Int[Array, ""],
    temperature: Float[Array, ""] | float,
) -> tuple[Float[Array, "N R C"], Float[Array, "N R C"]]:
    """Log-probs and entropies of the first `count` chunks. One chunk's logits exist at a time."""
    logprobs, entropy, *_ = _reduce_chunks(blueprint, head, hidden, targets, count, temperature)
    return logprobs, entropy


def _reduce_chunks(blueprint: Blueprint, *inputs: Any) -> tuple[Array, ...]:
    head, hidden, targets, count, temperature = inputs

    def reduce(n: Array, results: tuple[Array, ...]) -> tuple[Array, ...]:
        logits = decoder.logits_from(blueprint, head, hidden[n])
        top = logits.max(-1)
        shifted = (logits - top[..., None]) * (1 / temperature)
        weights = jnp.exp(shifted)
        total = weights.sum(-1)
        if blueprint.layout.shards("vocab") > 1:  # A gather would pull it all onto one device.
            chosen = jnp.where(is_target(logits, targets[n]), logits, 0).sum(-1)
        else:
            chosen = jnp.take_along_axis(logits, targets[n][..., None], axis=-1)[..., 0]
        logprobs = (chosen - top) / temperature - jnp.log(total)
        entropy = jnp.log(total) - (weights * shifted).sum(-1) / total
        new = (logprobs, entropy, top, jnp.log(total))
        return tuple(old.at[n].set(x) for old, x in zip(results, new, strict=True))

    zeros = blueprint.layout.constrain(jnp.zeros(targets.shape), None, "batch")
    return jax.lax.fori_loop(0, count, reduce, (zeros,) * 4)


def _forward(blueprint: Blueprint, *primals: Any) -> tuple[Any, Any]:
    inputs = custom_vjp_primal_tree_values(primals)
    results = _reduce_chunks(blueprint, *inputs)
    return results[:2], (inputs, results[1:])


def _backward(blueprint: Blueprint, saved: Any, cotangents: Any) -> tuple[Any, ...]:
    (head, hidden, targets, count, temperature), (entropy, top, log_total) = saved
    d_logprobs, d_entropy = (None if isinstance(x, SymbolicZero) else x for x in cotangents)

    def add(n: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        def own(x: Array) -> Float[Array, "R C 1"]:
            return x[n][..., None]

        project = functools.partial(decoder.logits_from, blueprint)
        logits, pull_back = jax.vjp(project, head, hidden[n])
        logprobs = (logits - own(top)) * (1 / temperature) - own(log_total)
        d_logits = jnp.zeros(())
        if d_logprobs is not None:
            d_logits += own(d_logprobs) * (is_target(logits, targets[n]) - jnp.exp(logprobs))
        if d_entropy is not None:
            d_logits -= own(d_entropy) * jnp.exp(logprobs) * (logprobs + own(entropy))
        d_head, d_hidden = pull_back(d_logits * (1 / temperature))
        return sums[0] + d_head, sums[1].at[n].set(d_hidden)

    zeros = (jnp.zeros_like(head), jnp.zeros_like(hidden))
    return *jax.lax.fori_loop(0, count, add, zeros), None, None, None


# Told which results the loss ignores, it spends no pass over the logits on them.
_score_chunks.defvjp(_forward, _backward, symbolic_zeros=True)


def is_target(logits: Float[Array, "R C V"], targets: Int[Array, "R C"]) -> Bool[Array, "R C V"]:
    return jnp.arange(logits.shape[-1]) == targets[..., None]
