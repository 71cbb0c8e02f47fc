"""What every learner does with a gradient: sums, checks, and one step of an optimiser."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx import compiling, heap
from rlx.config import Component
from rlx.errors import InputError
from rlx.optimizers import scaled
from rlx.rewards.rollouts import mean
from rlx.sharding import Layout, shardings_of
from rlx.types import Variables

Trained = tuple[Variables, Any]  # Params, and the optimiser's state.


class Gradient(NamedTuple):
    grads: Variables
    metrics: dict[str, float]


class State(struct.PyTreeNode):
    """Of a job that learns from given text."""

    params: Variables
    moments: Any  # The optimiser's state.
    position: Int[Array, ""]  # In the stream of rows.


class Descent:
    """The compiled programs for weights of these shapes. It holds none."""

    def __init__(
        self,
        layout: Layout,
        weights: Variables,
        optimizer: Component,
        is_large: bool = False,
        frozen_tower: bool = False,
    ) -> None:
        if frozen_tower and "params" in weights:  # Weight decay would move it all the same.
            optimizer = Component(scaled, {"optimizer": optimizer, "factors": {"tower": 0.0}})
        self.layout, self.optimizer, self._is_large = layout, optimizer, is_large
        self.abstract = (weights, _abstract_moments(optimizer, weights, layout))
        params, moments = shardings_of(self.abstract)
        self.shardings, whole = params, layout.replicated
        jit = functools.partial(compiling.jit, layout)
        self.init_moments = functools.partial(jit(_init, out_shardings=moments), optimizer)
        self.zeros = jit(_zeros, out_shardings=params)
        self.add_scaled = jit(_add_scaled, donate_argnums=0, out_shardings=params)
        self.gram = jit(_gram, out_shardings=whole)
        # Apart, so that the step can overwrite the state in one pass, and keeps no second copy.
        self.inspect = jit(_inspect, out_shardings=whole)
        self.apply = jit(_apply, donate_argnums=(1, 2), out_shardings=(params, moments))

    def mix(self, parts: Sequence[tuple[float, Gradient]]) -> Gradient:
        """A weighted sum of gradients and their losses. Other metrics are averaged."""
        grads, found = self.zeros(parts[0][1].grads), dict[str, list[float]](loss=[])
        for factor, part in parts:
            if factor:  # Otherwise it may not be finite.
                grads = self.add_scaled(grads, part.grads, factor)
                for name, value in part.metrics.items():
                    found.setdefault(name, []).append(factor * value if _is_loss(name) else value)
        return Gradient(grads, {n: sum(v) / (_is_loss(n) or len(v)) for n, v in found.items()})

    def inner_products(self, parts: Sequence[Gradient]) -> Float[np.ndarray, "K K"]:
        return np.asarray(self.gram([part.grads for part in parts]))

    def descend(
        self, params: Variables, moments: Any, gradient: Gradient
    ) -> tuple[Variables, Any, dict[str, float]]:
        """One optimiser step, which donates `params` and `moments`.

        One that is not finite changes nothing, and has the metric `skipped`.
        """
        grads, metrics = gradient
        arguments = (self.optimizer, params, moments, grads)
        norm, is_sound = map(float, self.inspect(*arguments))
        if finite := is_sound and math.isfinite(metrics["loss"] + norm):
            params, moments = jax.block_until_ready(self.apply(*arguments))
        return params, moments, metrics | {"grad_norm": norm, "skipped": float(not finite)}

    def make_room(self, running: Any) -> None:
        """On a CPU, frees the last program's working memory before the next takes its own."""
        if self.layout.platform == "cpu":
            jax.block_until_ready(running)
            if self._is_large:
                heap.release_gaps()


def as_means(parts: Sequence[Mapping[str, Array]]) -> dict[str, float]:
    """From the (numerator, denominator) pairs of each micro-batch."""
    sums = jax.tree.map(lambda *pairs: sum(pairs), *jax.device_get(parts)) if parts else {}
    return {"loss": 0.0} | {
        name: float(top / (bottom or 1)) for name, (top, bottom) in sums.items()
    }


def cosines(names: Sequence[str], gram: Float[np.ndarray, "K K"]) -> dict[str, float]:
    """Metrics for the angle between each pair of gradients. NaN if one of them is 0."""
    norms, pairs = np.sqrt(np.diag(gram)), itertools.combinations(range(len(names)), 2)
    with np.errstate(all="ignore"):
        found = gram / norms / norms[:, None]
    return {f"cosine/{names[i]}/{names[j]}": float(found[i, j]) for i, j in pairs}


def summarize(updates: Sequence[Mapping[str, float]]) -> tuple[dict[str, float], int, str | None]:
    """The updates' mean metrics, how many were skipped, and if any was, the fault."""
    names = sorted({name for update in updates for name in update} - {"skipped"})
    metrics = {n: mean(np.array([update.get(n, np.nan) for update in updates])) for n in names}
    skipped = int(sum(update["skipped"] for update in updates))
    fault = (
        f"the update was not finite (loss {metrics['loss']:g}, gradient norm "
        f"{metrics['grad_norm']:g}) and was skipped"
    )
    return metrics, skipped, fault if skipped else None


def _init(optimizer: Component, params: Variables) -> Any:
    return optimizer().init(params)


def _zeros(params: Variables) -> Variables:
    return jax.tree.map(jnp.zeros_like, params)


def _is_loss(metric: str) -> bool:
    return metric.partition("/")[0] == "loss"


def _add_scaled(total: Variables, grads: Variables, factor: float) -> Variables:
    return jax.tree.map(lambda a, b: a + factor * b, total, grads)


def _gram(grads: Sequence[Variables]) -> Float[Array, "K K"]:
    def product(a: Variables, b: Variables) -> Array:
        return optax.tree.sum(jax.tree.map(jnp.multiply, a, b))

    return jnp.array([[product(a, b) for b in grads] for a in grads])


def _abstract_moments(optimizer: Component, params: Variables, layout: Layout) -> Any:
    """The optimiser's state. A copy of the parameter tree is sharded like the parameters."""
    named = dict(jax.tree.leaves_with_path(params))

    def describe(path: tuple[Any, ...], leaf: Any) -> jax.ShapeDtypeStruct:
        twins = (named[path[start:]] for start in range(len(path)) if path[start:] in named)
        shardings = (twin.sharding for twin in twins if twin.shape == leaf.shape)
        sharding = next(shardings, layout.replicated)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    try:
        return jax.tree.map_with_path(describe, jax.eval_shape(_init, optimizer, params))
    except jax.errors.ConcretizationTypeError as error:
        raise InputError(
            "config.optimizer tests one of its float options in Python, but those are traced. "
            "With an optax schedule, give it a peak of 1 and multiply its result by the rate."
        ) from error


def _inspect(
    optimizer: Component, params: Variables, moments: Any, grads: Variables
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The gradient's norm, and whether the step that it would cause is far from overflowing."""
    updates = jax.tree.leaves(optimizer().update(grads, moments, params)[0])
    return optax.tree.norm(grads), jnp.stack([jnp.isfinite(x * x).all() for x in updates]).all()


def _apply(
    optimizer: Component, params: Variables, moments: Any, grads: Variables
) -> tuple[Variables, Any]:
    updates, moments = optimizer().update(grads, moments, params)
    return optax.apply_updates(params, updates), moments
