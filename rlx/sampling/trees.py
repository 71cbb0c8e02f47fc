"""Sampling a group as a tree, whose leaves are its samples."""

import dataclasses
import math

import jax
import numpy as np
from pydantic import PositiveInt

from rlx.sampling.prefixes import Writer
from rlx.types import Rollouts


@dataclasses.dataclass(frozen=True)
class TreeSettings:
    branches: tuple[PositiveInt, ...] = ()  # The children of a node at each depth. () is no tree.
    # Of a node. None is one step. The last depth runs to the end.
    tokens: PositiveInt | None = None

    @property
    def leaves(self) -> int:
        return math.prod(self.branches)


def grow(writer: Writer, tree: TreeSettings, key: jax.Array) -> Rollouts:
    """The leaves in depth-first order. Each node is drawn once.

    A branch that ends early fills all the places of its leaves, so that a plain mean over a group
    weighs every child of a node alike.
    """
    level, inherited = writer.roots, [0] * len(writer.prompts)
    for depth, count in enumerate(tree.branches, start=1):
        own_key = jax.random.fold_in(key, depth)
        if depth == len(tree.branches):
            children = writer.extend(level, own_key, count)
        elif tree.tokens:
            children = writer.extend(level, own_key, count, tree.tokens)
        else:
            children = writer.step(level, own_key, count)
        inherited = [
            len(parent.tokens) if n else before
            for parent, before in zip(level, inherited, strict=True)
            for n in range(count)
        ]
        level = [child for siblings in children for child in siblings]
    groups = [level[start : start + tree.leaves] for start in range(0, len(level), tree.leaves)]
    return writer.rollouts(groups).replace(
        inherited=np.array(inherited, np.int32).reshape(len(groups), -1)
    )
