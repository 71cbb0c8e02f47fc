"""The default optimiser. Any function that returns an optax transformation can take its place."""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlx.config import Component
from rlx.errors import InputError, suggest

__all__ = ["adamw", "scaled"]

Decay = Annotated[float, Field(ge=0, lt=1)]


def adamw(
    learning_rate: NonNegativeFloat = 1e-6,
    b1: Decay = 0.9,
    b2: Decay = 0.999,
    eps: PositiveFloat = 1e-8,
    weight_decay: NonNegativeFloat = 0.0,
    max_norm: PositiveFloat | None = 1.0,
    warmup_updates: NonNegativeInt = 0,
    decay_updates: PositiveInt | None = None,
) -> optax.GradientTransformation:
    """AdamW after clipping the gradient's norm, with a linear warm-up and then a cosine decay."""

    def schedule(count: Array) -> Array:
        rate = learning_rate * jnp.minimum((count + 1) / max(warmup_updates, 1), 1)
        if decay_updates is None:
            return rate
        progress = jnp.clip((count - warmup_updates) / decay_updates, 0, 1)
        return rate * (1 + jnp.cos(jnp.pi * progress)) / 2

    return optax.chain(
        optax.identity() if max_norm is None else optax.clip_by_global_norm(max_norm),
        optax.adamw(schedule, b1, b2, eps, weight_decay=weight_decay),
    )


def scaled(
    optimizer: Component, factors: dict[str, NonNegativeFloat], rest: NonNegativeFloat = 1.0
) -> optax.GradientTransformation:
    """`optimizer`, with the steps of some weights multiplied by a factor, and the others by `rest`.

    A name is a part of a weight's dotted path, such as `head`, `lm_head` or `layers.mlp`. Where
    several fit, the longest counts. 0 freezes a weight, and keeps it out of the gradient's norm.
    """

    def factor_tree(tree: Any) -> Any:
        leaves, structure = jax.tree.flatten_with_path(tree)
        paths = [f".{jax.tree_util.keystr(p, simple=True, separator='.')}." for p, _ in leaves]
        found = [rest] * len(leaves)
        for name in sorted(factors, key=len):
            if not (places := [n for n, path in enumerate(paths) if f".{name}." in path]):
                parts = {part for path in paths for part in path.split(".") if part}
                raise InputError(f"The optimiser has no weight {name!r}. {suggest(name, parts)}")
            for n in places:
                found[n] = factors[name]
        return jax.tree.unflatten(structure, found)

    def each(change: Callable[[Array, float], Array]) -> optax.GradientTransformation:
        return optax.stateless(lambda tree, _: jax.tree.map(change, tree, factor_tree(tree)))

    return optax.chain(each(lambda x, f: jnp.where(f == 0, 0, x)), optimizer(), each(jnp.multiply))
