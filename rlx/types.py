"""The immutable pytrees that pass between the stages of a step.

Axes: B prompts, G samples a prompt, P prompt tokens, T completion tokens, S items of a list.
"""

import enum
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx.config import Component
from rlx.errors import InputError

__all__ = ["Channel", "End", "Rollouts", "Scores", "Variables", "scored", "weighted_sum"]

Variables = dict[str, Any]
"""Flax collections: `params` holds a model's weights and `lora` its adapters."""

MAX_ROLES = 16
ROLES = "roles"
"""A further collection: by name, the `Variables` of each role that has weights of its own."""


class End(enum.IntEnum):
    """Why a sample ended."""

    LIMIT = 0
    EOS = 1
    STOP_STRING = 2


Extra = Literal["old_logprobs", "reference_logprobs", "values", "steps", "inherited", "roles"]
"""The fields of `Rollouts` that are costly, and are None unless a component needs them."""

Level = Literal["sample", "item", "token"]
"""What a channel has a value for. Items are the entries of a list, such as steps or tests."""


class Rollouts(struct.PyTreeNode):
    """G samples for each of B prompts. Lengths and masks mark padding; token ids never do."""

    prompts: Int[Array, "B P"]
    prompt_lengths: Int[Array, " B"]
    tokens: Int[Array, "B G T"]
    lengths: Int[Array, "B G"]  # The token that ended a sample is part of it.
    mask: Bool[Array, "B G T"]  # The tokens that the policy wrote.
    logprobs: Float[Array, "B G T"]  # The sampler's, after temperature and before top-k or top-p.
    entropy: Float[Array, "B G T"]  # Of that same distribution.
    ends: Int[Array, "B G"]  # Values of `End`.
    old_logprobs: Float[Array, "B G T"] | None = None  # The trainer's, before it learns from them.
    reference_logprobs: Float[Array, "B G T"] | None = None
    values: Float[Array, "B G T"] | None = None  # The critic's, of the text before each token.
    steps: Int[Array, "B G T"] | None = None  # The step of reasoning that each token is in.
    marks: Float[Array, "B G"] | None = None  # The correctness reward once graded; NaN for none.
    # If a group is the leaves of a tree: how many first tokens each has from the one before it.
    inherited: Int[Array, "B G"] | None = None
    # Only in episodes, whose steps are turns. Each is the same for all the tokens of a turn.
    contexts: Int[Array, "B G T"] | None = None  # 0 follows the prompt; later ones stand alone.
    roles: Int[Array, "B G T"] | None = None
    states: Int[Array, "B G T"] | None = None  # Equal where a group's turns face the same choice.

    @classmethod
    def blank(cls, prompts: int, prompt_width: int, group_size: int, max_tokens: int) -> "Rollouts":
        """Zeros in the shapes and dtypes that the sampler gives."""
        each = jnp.zeros((prompts, group_size), jnp.int32)
        tokens = jnp.zeros((prompts, group_size, max_tokens), jnp.int32)
        floats = tokens.astype(jnp.float32)
        first = jnp.zeros((prompts, prompt_width), jnp.int32)
        return cls(first, each[:, 0], tokens, each, tokens > 0, floats, floats, each)

    @property
    def finished(self) -> Bool[Array, "B G"]:
        """Whether each sample ended within the token limit."""
        return self.ends != End.LIMIT.value

    @property
    def written(self) -> Int[Array, "B G"]:
        """The lengths, without any observations."""
        return self.lengths if self.contexts is None else self.mask.sum(-1)

    @property
    def drawn(self) -> Bool[Array, "B G T"]:
        """The mask, with each node of a tree only in the first of its leaves."""
        if self.inherited is None:
            return self.mask
        return self.mask & (np.arange(self.mask.shape[-1]) >= self.inherited[..., None])

    def unpadded(self, array: Any) -> list[list[list[Any]]]:
        """A [B, G, T] array as lists, each as long as its sample. On the host only."""
        pairs = zip(array.tolist(), self.lengths.tolist(), strict=False)
        return [[row[:n] for row, n in zip(group, ns, strict=True)] for group, ns in pairs]

    @property
    def correct(self) -> Bool[Array, "B G"]:
        """Full marks."""
        assert self.marks is not None
        return self.marks >= 1

    @property
    def wrong(self) -> Bool[Array, "B G"]:
        """Less than full marks. An unscored sample is neither correct nor wrong."""
        assert self.marks is not None
        return self.marks < 1


class Channel(struct.PyTreeNode):
    """One named signal on its way from reward to advantage."""

    values: Float[Array, "B G"] | Float[Array, "B G S"] | Float[Array, "B G T"]
    valid: Bool[Array, "B G"]  # False where a sample could not be scored.
    weight: Float[Array, ""] | float | None = 1.0  # None: it is only watched, and is in no sum.
    returns: Float[Array, "B G T"] | None = None  # What a critic is to predict.
    listed: Bool[Array, "B G S"] | None = None  # If the values are items, those that exist.
    of_steps: bool = struct.field(pytree_node=False, default=True)  # Item i is about step i.

    @property
    def level(self) -> Level:
        if self.values.ndim == 2:
            return "sample"
        return "token" if self.listed is None else "item"

    def counted(self, rollouts: Rollouts) -> Bool[Array, "B G ..."]:
        """Which of the values belong in a statistic."""
        if self.level == "sample":
            return self.valid
        return self.valid[..., None] & (rollouts.mask if self.listed is None else self.listed)

    def filled(self) -> Float[Array, "B G ..."]:
        """The values, with zero for unscored samples."""
        valid = self.valid if self.values.ndim == 2 else self.valid[..., None]
        return jnp.where(valid, self.values, 0)

    def per_token(self, rollouts: Rollouts) -> Float[Array, "B G T"]:
        """The value at each token that the policy wrote, and zero elsewhere."""
        check_level("A channel", self, "sample", "token")
        return jnp.where(rollouts.mask, jnp.atleast_3d(self.filled()), 0)


Scores = dict[str, Channel]
"""Rewards before the credit chain, and advantages after it."""

_WAYS_TO = {
    "sample": (
        'use(credit.reduce, how="min") gives one for each sample, as does how="sum", which pays '
        "for every further step"
    ),
    "item": "credit.by_step turns tokens into items",
    "token": (
        "credit.on_steps or credit.on_last_token puts values on tokens, and "
        "recipes.step_credit() is a whole chain for step rewards"
    ),
}


def check_level(subject: str, channel: Channel, *levels: Level) -> None:
    if levels and channel.level not in levels:
        raise InputError(
            f"{subject} has a value for each {channel.level}, where one for each "
            f"{' or '.join(levels)} is needed: {'; '.join(_WAYS_TO[level] for level in levels)}."
        )


def counting(scores: Scores) -> Scores:
    """The channels that are not merely watched."""
    return {name: channel for name, channel in scores.items() if channel.weight is not None}


def scored(scores: Scores) -> Bool[Array, "B G"]:
    """The samples that have a score in every channel which counts."""
    usable = [channel.valid | (channel.weight == 0) for channel in counting(scores).values()]
    return functools.reduce(jnp.logical_and, usable, jnp.array(True))


def weighted_sum(scores: Scores) -> Channel:
    """The channels as one. A sample that lacks a channel which counts is unscored.

    Filling in a zero instead would call that sample wrong.
    """
    if not counting(scores):
        raise InputError("No channel with a weight is left.")
    parts, returns = [], []
    for name, channel in scores.items():
        if channel.weight is not None:
            check_level(f"The channel {name!r}", channel, "sample", "token")
            parts.append(channel.weight * channel.filled())
            returns += [] if channel.returns is None else [channel.weight * channel.returns]
    if any(part.ndim == 3 for part in parts):
        parts = [jnp.atleast_3d(part) for part in parts]
    total = Channel(functools.reduce(jnp.add, parts), scored(scores))
    return total.replace(values=total.filled(), returns=sum(returns) if returns else None)


def _split_options(component: Component) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    leaves, structure = jax.tree.flatten(dict(component.options))
    traced = [leaf if isinstance(leaf, float | jax.Array) else None for leaf in leaves]
    static = tuple(leaf if t is None else None for leaf, t in zip(leaves, traced, strict=True))
    return (traced, component.weight), (component.fn, structure, static)


def _join_options(fixed: tuple[Any, ...], children: Any) -> Component:
    (fn, structure, static), (traced, weight) = fixed, children
    leaves = [t if s is None else s for s, t in zip(static, traced, strict=True)]
    return Component(fn, structure.unflatten(leaves), weight)


# Under `jit` a component's floats are traced and the rest is static, so that another learning
# rate or clip range reuses the compiled program.
jax.tree_util.register_pytree_node(Component, _split_options, _join_options)
