"""Given text in the shape of rollouts, so that a model can score it or learn from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlx.data.packing import bucket
from rlx.types import End, Rollouts

__all__ = ["Forced", "force"]


class Forced(NamedTuple):
    """The tokens that follow a prompt: a context that is only read, and a target that is scored."""

    context: Sequence[int] = ()
    target: Sequence[int] = ()


def force(
    prompts: Sequence[Sequence[int]], groups: Sequence[Sequence[Forced]], width: int | None = None
) -> Rollouts:
    """Given tokens as `Rollouts`, with a group for each prompt.

    Short groups get empty members.
    """
    longest = max((len(c) + len(t) for group in groups for c, t in group), default=0)
    shape = (len(prompts), max(1, *map(len, groups)), width or bucket(longest, steps=1))
    prompt_lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    first = np.zeros((len(prompts), prompt_lengths.max()), np.int32)
    tokens, mask = np.zeros(shape, np.int32), np.zeros(shape, bool)
    lengths = np.zeros(shape[:2], np.int32)
    for b, (prompt, group) in enumerate(zip(prompts, groups, strict=True)):
        first[b, : len(prompt)] = prompt
        for g, (context, target) in enumerate(group):
            lengths[b, g] = end = len(context) + len(target)
            tokens[b, g, :end], mask[b, g, len(context) : end] = [*context, *target], True
    logprobs, entropy = np.zeros((2, *shape), np.float32)
    ends = np.full(lengths.shape, End.EOS.value, np.int32)
    fields: Any = (first, prompt_lengths, tokens, lengths, mask, logprobs, entropy, ends)
    return Rollouts(*fields)
