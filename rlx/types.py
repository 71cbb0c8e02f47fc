"""The immutable pytrees that pass between the stages of a step.

Axes: B prompts, G samples a prompt, P prompt tokens, T completion tokens.
"""

import enum
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx.config import Component

Variables = dict[str, Any]
"""Flax collections: `params` holds a model's weights and `lora` its adapters."""


class End(enum.IntEnum):
    """Why a sample ended."""

    LIMIT = 0
    EOS = 1
    STOP_STRING = 2


Extra = Literal["old_logprobs", "reference_logprobs", "values"]
"""The fields of `Rollouts` that cost a forward pass, and are None unless a component needs them."""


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


class Channel(struct.PyTreeNode):
    """One named signal on its way from reward to advantage."""

    values: Float[Array, "B G"] | Float[Array, "B G T"]
    valid: Bool[Array, "B G"]  # False where a sample could not be scored.
    weight: Float[Array, ""] | float = 1.0
    returns: Float[Array, "B G T"] | None = None  # What a critic is to predict.

    def counted(self, rollouts: Rollouts) -> Bool[Array, "B G ..."]:
        """Which of the values belong in a statistic."""
        return self.valid if self.values.ndim == 2 else self.valid[..., None] & rollouts.mask

    def filled(self) -> Float[Array, "B G ..."]:
        """The values, with zero for unscored samples."""
        valid = self.valid if self.values.ndim == 2 else self.valid[..., None]
        return jnp.where(valid, self.values, 0)

    def per_token(self, rollouts: Rollouts) -> Float[Array, "B G T"]:
        """The value at each token that the policy wrote, and zero elsewhere."""
        return jnp.where(rollouts.mask, jnp.atleast_3d(self.filled()), 0)


Scores = dict[str, Channel]
"""Rewards before the credit chain, and advantages after it."""


def weighted_sum(scores: Scores) -> Channel:
    """The channels as one. A sample that lacks a channel which counts is unscored.

    Filling in a zero instead would call that sample wrong.
    """
    parts = [channel.weight * channel.filled() for channel in scores.values()]
    if any(part.ndim == 3 for part in parts):
        parts = [jnp.atleast_3d(part) for part in parts]
    usable = [channel.valid | (channel.weight == 0) for channel in scores.values()]
    total = Channel(functools.reduce(jnp.add, parts), functools.reduce(jnp.logical_and, usable))
    returns = [c.weight * c.returns for c in scores.values() if c.returns is not None]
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
