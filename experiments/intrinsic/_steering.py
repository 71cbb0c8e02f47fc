"""Reading and overwriting what attention heads put out, before the output projection.

Axes: N layers, R rows, L tokens a row, H query heads, D the width of a head.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx import compiling
from rlx.data.packing import NO_SLOT, Packed
from rlx.models import decoder
from rlx.models.attention import TreeAttention
from rlx.models.layers import Blueprint
from rlx.models.reading import Reader, micro_batches
from rlx.models.sight import see
from rlx.types import Rollouts, Variables


class Patch(NamedTuple):
    """The `chosen` heads put out `values`, at each token that predicts one which is read."""

    values: Float[Any, "N H D"]
    chosen: Bool[Any, "N H"]

    def __call__(self, rows: Packed) -> "Tapped":
        """Makes it a `Reader.attention`."""
        return Tapped(rows, self)


class Tapped(struct.PyTreeNode):
    """Attention that can be watched, or patched, at the tokens before some rows' targets."""

    rows: Packed
    patch: Patch | None = None

    @property
    def positions(self) -> Int[Array, "R L"]:
        return self.rows.positions

    @property
    def uses(self) -> Int[Array, "R L"]:
        """How many targets each token predicts. The end of a prompt may serve several."""
        count = jax.vmap(functools.partial(jnp.bincount, length=self.positions.shape[1]))
        return count(self.rows.sources, jnp.int32(self.rows.slots != NO_SLOT))

    def __call__(
        self, q: Array, k: Array, v: Array, layer: Int[Array, ""], blueprint: Blueprint
    ) -> Float[Array, "R L H D"]:
        mixed = TreeAttention(self.positions, self.rows.ends)(q, k, v, layer, blueprint)
        if self.patch is None:
            return mixed
        values, chosen = (x[layer] for x in self.patch)
        where = (self.uses > 0)[..., None] & chosen
        return jnp.where(where[..., None], values.astype(mixed.dtype), mixed)

    def watch(self, mixed: Float[Array, "R L H D"]) -> Float[Array, "H D"]:
        return (jnp.float32(mixed) * self.uses[..., None, None]).sum((0, 1))


def head_means(reader: Reader, rollouts: Rollouts) -> Float[np.ndarray, "N H D"]:
    """Each attention head's mean output, over the tokens that predict those in the mask."""
    blueprint, arch = reader.blueprint, reader.blueprint.architecture
    run = compiling.program(blueprint.layout, _head_sums, static_argnums=0)
    total = np.zeros((arch.layers, arch.heads, arch.head_width), np.float32)
    for rows in micro_batches(blueprint, reader.compute, rollouts, reader.meter):
        total += np.asarray(run(blueprint, reader.variables, rows))
    return total / max(int(rollouts.mask.sum()), 1)


def _head_sums(blueprint: Blueprint, variables: Variables, rows: Packed) -> Float[Array, "N H D"]:
    seen = see(blueprint, variables, rows.sight)
    return decoder.watched(blueprint, variables, rows.tokens, Tapped(rows), seen)


def choose_heads(
    score: Callable[[Bool[np.ndarray, "N H"]], float],
    shape: tuple[int, ...],
    rng: np.random.Generator,
    steps: int = 100,
    draws: int = 4,
    rate: float = 0.1,
    start: float = -1.0,
) -> Bool[np.ndarray, "N H"]:
    """The heads that REINFORCE makes more likely than not to be in a mask with a high `score`.

    Each has a logit that begins at `start`. A step of Adam follows `draws` masks, less their mean.
    """
    logits: Any = np.full(shape, start, np.float32)
    moments, known = optax.adam(rate).init(logits), dict[bytes, float]()
    for _ in range(steps):
        chances = (1 + np.tanh(logits / 2)) / 2
        masks = rng.random((draws, *shape)) < chances
        for mask in masks:
            if mask.tobytes() not in known:
                known[mask.tobytes()] = score(mask)
        scores = np.array([known[mask.tobytes()] for mask in masks])
        slope = np.tensordot(scores - scores.mean(), masks - chances, 1) / draws
        logits, moments = jax.device_get(_ascend(logits, moments, slope, rate))
    return logits > 0


@jax.jit
def _ascend(logits: Array, moments: Any, slope: Array, rate: float) -> tuple[Any, Any]:
    updates, moments = optax.adam(rate).update(-slope, moments)
    return logits + updates, moments
