"""Speculative sampling: a draft proposes a few tokens, and one pass of the policy checks them all.

The samples have the policy's distribution, whatever the draft. This is written to count passes and
not for speed: it has no fused kernel, and a wave goes on until its last sample ends.

Axes: N layers, B prompts, S samples, P and T their tokens, W tokens of a pass, H query heads,
K key-value heads, D the width of a head, E the policy's width, V the vocabulary.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int
from rlx.experiments.search import _draft

from rlx import compiling
from rlx.errors import InputError
from rlx.models import decoder
from rlx.models.attention import TreeAttention, cap, contract
from rlx.models.layers import Blueprint
from rlx.sampling.decode import Sizes, Wave
from rlx.sampling.draw import Distribution
from rlx.sampling.sampler import Sampler
from rlx.sampling.stops import AT_EOS, AT_LIMIT, AT_STOP_STRING
from rlx.types import End, Rollouts, Variables


class Written(struct.PyTreeNode):
    """The samples of one wave. What lies past a sample's length is 0."""

    tokens: Int[Array, "S T"]
    logprobs: Float[Array, "S T"]
    entropy: Float[Array, "S T"]
    states: Float[Array, "S T 3 E"]  # The policy's, from which it drew each token.
    lengths: Int[Array, " S"]
    stops: Int[Array, " S"]  # The state of the stop automaton, which is negative after the end.
    passes: Int[Array, " S"]  # Of the policy, after the prompt's.

    @property
    def mask(self) -> Bool[Array, "S T"]:
        return jnp.arange(self.tokens.shape[1]) < self.lengths[:, None]


def accept(
    key: jax.Array, p: Float[Array, "W V"], q: Float[Array, "W-1 V"], proposed: Int[Array, " W-1"]
) -> tuple[Int[Array, " W"], Int[Array, ""]]:
    """Tokens with the distributions `p`, and how many there are, given proposals drawn from `q`.

    A proposal stands with the chance min(1, p / q). The first that falls is replaced from
    max(p - q, 0), and if none does, a further token comes from p.
    """
    test_key, draw_key = jax.random.split(key)
    at = jnp.arange(len(proposed)), proposed
    kept = jnp.cumprod(jax.random.uniform(test_key, proposed.shape) * q[at] < p[at]).sum()
    rest = jnp.maximum(p - jnp.pad(q, [(0, 1), (0, 0)]), 0)[kept]
    # Rounding can refuse a proposal where p equals q, and then nothing is left over.
    last = jax.random.categorical(draw_key, jnp.log(jnp.where(rest.sum() > 0, rest, p[kept])))
    return jnp.append(proposed, 0).at[kept].set(last), kept + 1


def with_draft(
    plain: Sampler,
    draft: Variables,
    proposals: int,
    watch: Callable[[Variables, Written], object],
) -> Sampler:
    """The sampler, speculating. It calls `watch` with the weights and each wave's samples."""

    def decode(
        blueprint: Blueprint,
        policy: Variables,
        wave: Wave,
        key: jax.Array,
        distribution: Distribution,
        stops: Int[Array, "states V"],
        sizes: Sizes,
    ) -> tuple[Rollouts, int]:
        """A pass counts as a decoding step for each token that it reads."""
        if distribution.top_k or distribution.top_p or blueprint.architecture.vision:
            raise InputError("Speculative sampling takes no top_k, top_p or vision tower.")
        run = compiling.program(blueprint.layout, speculate, static_argnums=(0, 1, 2))
        rollouts, written = run(
            blueprint, sizes, proposals, policy, draft, wave, key, distribution.temperature, stops
        )
        watch(policy, written)
        return rollouts, int(np.asarray(written.passes).max()) * (proposals + 1)

    # All of a wave's samples are decoded at once.
    most = max(plain.compute.slots // plain.settings.group_size, 1)
    most = min(most, plain.compute.wave_prompts or most)
    return plain.using(decode, dataclasses.replace(plain.compute, wave_prompts=most))


def speculate(
    blueprint: Blueprint,
    sizes: Sizes,
    proposals: int,
    policy: Variables,
    draft: Variables,
    wave: Wave,
    key: jax.Array,
    temperature: Float[Array, ""],
    stops: Int[Array, "states V"],
) -> tuple[Rollouts, Written]:
    """Samples until every completion has ended. A prompt of length 0 gets no token."""
    group, max_tokens = sizes.group_size, sizes.max_tokens
    starts, limits, greedy = wave.lengths.repeat(group), wave.limits.repeat(group), temperature == 0
    rows, fold = jnp.arange(len(starts)), jax.vmap(jax.random.fold_in)
    keys = fold(jax.vmap(jax.random.fold_in, (None, 0))(key, wave.ids.repeat(group)), rows % group)

    def distribution(logits: Float[Array, "... V"]) -> tuple[Array, Array]:
        """The chances, and the log-probs that are reported, which if greedy are at 1."""
        logprobs = jax.nn.log_softmax(logits / jnp.where(greedy, 1.0, temperature))
        likeliest = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])
        return jnp.where(greedy, likeliest, jnp.exp(logprobs)), logprobs

    def check(written: Written, states: Array, q: Array, proposed: Array, keys: Array) -> Written:
        p, logprobs = distribution(decoder.logits(blueprint, policy, states[:, :, -1]))
        tokens, count = jax.vmap(accept)(keys, p, q, proposed)
        chosen = jnp.take_along_axis(logprobs, tokens[..., None], -1)[..., 0]
        new = (tokens, chosen, -(jnp.exp(logprobs) * logprobs).sum(-1), states)
        return jax.vmap(functools.partial(_append, stops))(written, new, count, limits)

    def one_pass(carry: tuple[Written, Any]) -> tuple[Written, Any]:
        written, cache = carry
        last = jnp.maximum(written.lengths - 1, 0)
        own = jax.vmap(lambda k: jax.random.split(k, proposals + 1))(fold(keys, written.lengths))

        def propose(before: tuple[Array, Array], keys: Array) -> tuple[Any, Any]:
            x, logits = _draft.advance(blueprint, policy, draft, *before)
            q = distribution(logits)[0]
            token = jax.vmap(jax.random.categorical)(keys, jnp.log(q))
            return (x, token), (q, token)

        latest = written.tokens[rows, last]
        first = (_draft.begin(draft, written.states[rows, last]), latest)
        q, proposed = (x.swapaxes(0, 1) for x in jax.lax.scan(propose, first, own.T[1:])[1])
        attend = _Cached(prompts, cache, starts, last[:, None] + jnp.arange(proposals + 1))
        states, new = _forward(blueprint, policy, jnp.c_[latest, proposed], attend)
        where = np.s_[:, rows[:, None], :, attend.places]
        new = jax.tree.map(lambda x: einops.rearrange(x, "n s w k d -> s w n k d"), new)
        cache = jax.tree.map(lambda a, b: a.at[where].set(b, mode="drop"), cache, new)
        written = written.replace(passes=written.passes + (written.stops >= 0))
        return check(written, states, q, proposed, own[:, 0]), cache

    positions = jnp.broadcast_to(jnp.arange(wave.prompts.shape[1]), wave.prompts.shape)
    prefill = _Prefill(positions, jnp.maximum(wave.lengths[:, None], positions + 1))
    states, new = _forward(blueprint, policy, wave.prompts, prefill)
    states = states[rows // group, jnp.maximum(starts - 1, 0), None]
    prompts = tuple(x.swapaxes(2, 3) for x in new)
    layers, _, heads, _, width = prompts[0].shape
    cache = (jnp.zeros((layers, len(rows), heads, max_tokens, width), blueprint.dtype),) * 2

    each, zeros = jnp.zeros((len(rows), max_tokens)), jnp.zeros_like(starts)
    blank = Written(
        *(jnp.int32(each), each, each, jnp.zeros(each.shape + states.shape[2:], states.dtype)),
        *(zeros, jnp.where(starts > 0, 0, AT_LIMIT), zeros),
    )
    # The prompt's pass gives the first token, as a check of no proposals.
    nothing = jnp.zeros((len(rows), 0, blueprint.architecture.vocab)), blank.tokens[:, :0]
    first = check(blank, states, *nothing, fold(keys, zeros))
    done = jax.lax.while_loop(lambda c: (c[0].stops >= 0).any(), one_pass, (first, cache))[0]
    return _as_rollouts(wave, done), done


def _as_rollouts(wave: Wave, done: Written) -> Rollouts:
    reasons = [done.stops == AT_EOS, done.stops == AT_STOP_STRING]
    ends = jnp.select(reasons, [End.EOS.value, End.STOP_STRING.value], End.LIMIT.value)
    fields = (done.tokens, done.lengths, done.mask, done.logprobs, done.entropy, ends)
    grouped = (x.reshape(len(wave.ids), -1, *x.shape[1:]) for x in fields)
    return Rollouts(wave.prompts, wave.lengths, *grouped)


def _append(
    table: Array, sample: Written, new: tuple[Array, ...], count: Array, limit: Array
) -> Written:
    """One sample with the first `count` of the `new` tokens, as far as none of them ends it."""

    def take(before: tuple[Array, Array], offered: tuple[Array, Array]) -> tuple[Any, Array]:
        (stop, length), (token, stands) = before, offered
        is_taken, after = stands & (stop >= 0), table[stop, token]
        after = jnp.where((after >= 0) & (length + 1 == limit), AT_LIMIT, after)
        place = jnp.where(is_taken, length, len(sample.tokens))
        return (jnp.where(is_taken, after, stop), length + is_taken), place

    offered = (new[0], jnp.arange(len(new[0])) < count)
    (stop, length), places = jax.lax.scan(take, (sample.stops, sample.lengths), offered)
    old = (sample.tokens, sample.logprobs, sample.entropy, sample.states)
    tokens, logprobs, entropy, states = (
        a.at[places].set(b, mode="drop") for a, b in zip(old, new, strict=True)
    )
    return Written(tokens, logprobs, entropy, states, length, stop, sample.passes)


def _forward(
    blueprint: Blueprint, policy: Variables, tokens: Int[Array, "S W"], attend: Any
) -> tuple[Float[Array, "S W 3 E"], decoder.KeysValues]:
    """The states that a draft reads, of which the last gives the logits."""
    output: Any = decoder.Decoder(blueprint).apply(
        *(policy, tokens, attend),
        capture_intermediates=lambda module, _: isinstance(module, decoder.Layer),
    )
    (hidden, new), seen = output
    ((layers, _),) = seen["intermediates"]["layers"]["__call__"]
    return jnp.stack([layers[0], layers[len(layers) // 2], hidden], 2), new


class _Unwatched:
    def watch(self, mixed: Array) -> tuple[()]:
        """The decoder asks for this whenever its layers are captured."""
        return ()


class _Prefill(TreeAttention, _Unwatched):
    pass


class _Cached(struct.PyTreeNode, _Unwatched):
    """A pass's tokens attend to their prompt, to the sample so far, and to each other."""

    prompts: tuple[Float[Array, "N B K P D"], ...]
    samples: tuple[Float[Array, "N S K T D"], ...]
    starts: Int[Array, " S"]  # The lengths of the samples' prompts.
    places: Int[Array, "S W"]  # Of the pass's tokens in their samples.

    @property
    def positions(self) -> Int[Array, "S W"]:
        return self.starts[:, None] + self.places

    def __call__(
        self,
        q: Float[Array, "S W H D"],
        k: Float[Array, "S W K D"],
        v: Float[Array, "S W K D"],
        layer: Int[Array, ""],
        blueprint: Blueprint,
    ) -> Float[Array, "S W H D"]:
        arch, starts = blueprint.architecture, self.starts[:, None]
        (prompt_k, prompt_v), (own_k, own_v) = jax.tree.map(
            lambda x: x[layer], (self.prompts, self.samples)
        )
        own_k, own_v = (
            jnp.concatenate([a, b.swapaxes(1, 2)], 2) for a, b in ((own_k, k), (own_v, v))
        )
        prompt, cached = (jnp.arange(x[0].shape[3]) for x in (self.prompts, self.samples))
        positions = jnp.c_[jnp.tile(prompt, (len(q), 1)), starts + cached, self.positions]
        # Refused tokens are still in the cache, but past the pass's first. That is the rollback.
        exists = jnp.c_[prompt < starts, cached < self.places[:, :1], self.places >= 0]
        behind = self.positions[:, :, None] - positions[:, None]
        visible = exists[:, None] & (behind >= 0) & (behind < jnp.array(arch.windows)[layer])

        def by_prompt(equation: str, x: Array, shared: Array) -> Array:
            found = contract(equation, x.reshape(len(shared), -1, *x.shape[1:]), shared)
            return found.reshape(len(x), *found.shape[2:])

        q = einops.rearrange(q, "s w (k h) d -> s k h w d", k=k.shape[2])
        scores = (
            by_prompt("bgkhwd,bkpd->bgkhwp", q, prompt_k),
            contract("skhwd,sktd->skhwt", q, own_k),
        )
        capped = cap(jnp.concatenate(scores, -1), arch.attention_softcap)
        weights = jax.nn.softmax(capped, where=visible[:, None, None]).astype(v.dtype)
        mixed = by_prompt("bgkhwp,bkpd->bgkhwd", weights[..., : len(prompt)], prompt_v)
        mixed += contract("skhwt,sktd->skhwd", weights[..., len(prompt) :], own_v)
        return einops.rearrange(mixed, "s k h w d -> s w (k h) d").astype(v.dtype)
