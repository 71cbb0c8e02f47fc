"""Beam search within a catalogue, so that a group is its likeliest distinct titles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlx.config import Component
from rlx.data.chat import Chat
from rlx.data.forced import Forced, force
from rlx.data.packing import bucket
from rlx.data.prefix_tree import PrefixTree, count_titles, prefix_tree
from rlx.errors import InputError
from rlx.models.reading import Reader, hidden_state
from rlx.sampling.sampler import SamplingSettings
from rlx.types import Rollouts

Decoding = Callable[[Reader, Sequence[Sequence[int]], int], Rollouts]
"""From the policy, prompts and a group size to rollouts."""


class _Beam(NamedTuple):
    node: PrefixTree
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    entropy: tuple[float, ...] = ()


def constrained_beams(
    chat: Chat, sampling: SamplingSettings, catalogue: Component, column: str = "answer"
) -> Decoding:
    """For `config.decoding`: a group is the likeliest distinct titles of a catalogue.

    The titles are in `column` of the rows that `catalogue` gives.
    A beam's score is its log-probability over the whole vocabulary, with no length penalty.
    """
    if sampling.stop or sampling.top_k or sampling.top_p:
        raise InputError("Beam search takes no config.sampling.stop, top_k or top_p.")
    counts = count_titles(catalogue, column)
    for title in counts:
        if (needed := len(chat.encode_part(title, ended=True))) > sampling.max_tokens:
            raise InputError(
                f"The title {title!r} needs config.sampling.max_tokens of {needed} or more."
            )
    root = prefix_tree(counts, chat)

    def decode(policy: Reader, prompts: Sequence[Sequence[int]], size: int) -> Rollouts:
        groups = [[_Beam(root)] for _ in prompts]
        while any(beam.node.children for group in groups for beam in group):
            groups = _advance(policy, prompts, groups, size)
        if len(groups[0]) < size:
            raise InputError(f"The catalogue has {len(groups[0])} titles, for groups of {size}.")
        forced = [[Forced(target=beam.tokens) for beam in group] for group in groups]
        rollouts = force(prompts, forced, sampling.max_tokens)
        beams = [beam for group in groups for beam in group]
        rollouts.logprobs[rollouts.mask] = np.concatenate([beam.logprobs for beam in beams])
        rollouts.entropy[rollouts.mask] = np.concatenate([beam.entropy for beam in beams])
        return rollouts

    return decode


def _advance(
    policy: Reader, prompts: Sequence[Sequence[int]], groups: list[list[_Beam]], size: int
) -> list[list[_Beam]]:
    """Each group's `size` best beams, one token on. A finished beam competes as it is."""
    widest = max(len(beam.node.children) for group in groups for beam in group)
    allowed = np.zeros((len(groups), size, bucket(widest, steps=1)), np.int32)
    forced = [[Forced()] * size for _ in groups]
    depth = max(len(beam.tokens) for group in groups for beam in group)
    for b, group in enumerate(groups):
        for g, beam in enumerate(group):
            if children := list(beam.node.children):
                allowed[b, g, : len(children)] = children
                forced[b][g] = Forced(beam.tokens, children[:1])
    hidden = policy.read(force(prompts, forced, depth + 1), hidden_state)[:, :, depth]
    logprobs, entropy = (x.tolist() for x in policy.with_head(_next_tokens, hidden, allowed))

    def extend(beam: _Beam, logprobs: list[float], entropy: float) -> list[_Beam]:
        return [
            _Beam(child, (*beam.tokens, token), (*beam.logprobs, p), (*beam.entropy, entropy))
            for (token, child), p in zip(beam.node.children.items(), logprobs, strict=False)
        ] or [beam]

    candidates = [
        [new for parts in zip(*group, strict=False) for new in extend(*parts)]
        for group in zip(groups, logprobs, entropy, strict=True)
    ]
    return [sorted(group, key=lambda beam: -sum(beam.logprobs))[:size] for group in candidates]


def _next_tokens(
    to_logits: Callable[[Array], Array],
    hidden: Float[Array, "B G E"],
    allowed: Int[Array, "B G C"],
) -> tuple[Float[Array, "B G C"], Float[Array, "B G"]]:
    def of_group(group: tuple[Array, Array]) -> tuple[Array, Array]:
        logprobs = jax.nn.log_softmax(to_logits(group[0]))
        return jnp.take_along_axis(logprobs, group[1], -1), -(jnp.exp(logprobs) * logprobs).sum(-1)

    return jax.lax.map(of_group, (hidden, allowed))
