"""Attention over packed rows.

A row holds trees in pre-order: a prompt, then each of its samples, then the next prompt. Token j
is an ancestor of token i exactly when `j <= i < ends[j]`, where `ends[j]` is one past the last
token of j's subtree. So one integer a token gives causality, packing and the shared prefix.

Axes: R rows, L tokens a row, H query heads, K key-value heads, D the width of a head.
"""

import functools
from typing import Any, Protocol

import einops
import jax
import jax.numpy as jnp
from flax import struct
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from rlx.models.layers import Blueprint

ATTENDED = "attended"  # Names what attention's backward pass needs of its forward pass.


class Attention(Protocol):
    """What a layer's tokens attend to. A pytree; queries arrive rotated and scaled."""

    @property
    def positions(self) -> Int[Array, "R L"]: ...

    def __call__(
        self,
        q: Float[Array, "R L H D"],
        k: Float[Array, "R L K D"],
        v: Float[Array, "R L K D"],
        layer: Int[Array, ""],
        blueprint: Blueprint,
    ) -> Float[Array, "R L H D"]: ...


class TreeAttention(struct.PyTreeNode):
    """Each token attends to itself and its ancestors within the window."""

    positions: Int[Array, "R L"]
    ends: Int[Array, "R L"]

    def __call__(
        self,
        q: Float[Array, "R L H D"],
        k: Float[Array, "R L K D"],
        v: Float[Array, "R L K D"],
        layer: Int[Array, ""],
        blueprint: Blueprint,
    ) -> Float[Array, "R L H D"]:
        layout, softcap = blueprint.layout, blueprint.architecture.attention_softcap
        window = jnp.array(blueprint.architecture.windows)[layer]
        if not blueprint.fused_attention:
            return plain_attention(q, k, v, self.ends, self.positions, window, softcap=softcap)
        from rlx.models.fused_attention import fused_attention  # Pallas is slow to import.

        kernel = functools.partial(fused_attention, **kernel_options(blueprint))
        heads, rows = ("batch", None, "heads"), ("batch",)
        attend = layout.on_shards(kernel, [heads, heads, heads, rows, rows, ()], heads)
        return attend(q, k, v, self.ends, self.positions, window)


def kernel_options(blueprint: Blueprint) -> dict[str, Any]:
    """On a CPU, the TPU's kernels are interpreted."""
    platform = blueprint.layout.platform
    return {
        "softcap": blueprint.architecture.attention_softcap,
        "platform": "gpu" if platform == "gpu" else "tpu",
        "interpret": platform == "cpu",
    }


def plain_attention(
    q: Float[Array, "R L H D"],
    k: Float[Array, "R L K D"],
    v: Float[Array, "R L K D"],
    ends: Int[Array, "R L"],
    positions: Int[Array, "R L"],
    window: Int[Array, ""],
    *,
    softcap: float | None,
) -> Float[Array, "R L H D"]:
    """Holds a band of the scores at once, which is the fastest way on a CPU."""
    length = q.shape[1]
    index = jnp.arange(length)
    visible = (index <= index[:, None]) & (index[:, None] < ends[:, None, :])
    visible &= positions[:, :, None] - positions[:, None, :] < window
    q = einops.rearrange(q, "r l (k g) d -> r k l g d", k=k.shape[2])
    k, v = (einops.rearrange(x, "r m k d -> r k m d") for x in (k, v))

    def attend(start: int, end: int) -> Array:
        mask = visible[:, None, start:end, None, :end]
        return _attend(softcap, q[:, :, start:end], k[:, :, :end], v[:, :, :end], mask)

    # No query sees a later key, so long rows go in a few bands that each stop at the diagonal.
    bands = 4 if length >= 512 else 1
    parts = [attend(n * length // bands, (n + 1) * length // bands) for n in range(bands)]
    return einops.rearrange(jnp.concatenate(parts, axis=2), "r k l g d -> r l (k g) d")


# Written out, the derivative passes over the scores twice, and transposes none of them.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    softcap: float | None,
    q: Float[Array, "R K L G D"],
    k: Float[Array, "R K M D"],
    v: Float[Array, "R K M D"],
    visible: Bool[Array, "R 1 L 1 M"],
) -> Float[Array, "R K L G D"]:
    return _forward(softcap, q, k, v, visible)[0]


def _forward(softcap: float | None, q: Array, k: Array, v: Array, visible: Array) -> Any:
    weights, top = exponentiate(cap(contract("rklgd,rkmd->rklgm", q, k), softcap), visible)
    total = weights.sum(-1, keepdims=True)
    mixed = (contract("rklgm,rkmd->rklgd", weights.astype(v.dtype), v) / total).astype(v.dtype)
    mixed, log_total = checkpoint_name((mixed, top + jnp.log(total)), ATTENDED)
    return mixed, (q, k, v, visible, mixed, log_total)


def _backward(softcap: float | None, saved: Any, d_mixed: Array) -> tuple[Any, ...]:
    q, k, v, visible, mixed, log_total = saved
    scores = cap(contract("rklgd,rkmd->rklgm", q, k), softcap)
    weights = jnp.where(visible, jnp.exp(scores - log_total), 0)
    mean = (mixed.astype(jnp.float32) * d_mixed).sum(-1, keepdims=True)
    d_scores = weights * (contract("rklgd,rkmd->rklgm", d_mixed, v) - mean)
    if softcap is not None:
        d_scores *= 1 - (scores / softcap) ** 2

    def over_queries(small: Array, large: Array) -> Array:
        small = jax.lax.optimization_barrier(einops.rearrange(small, "r k l g d -> r k d (l g)"))
        large = einops.rearrange(large.astype(v.dtype), "r k l g m -> r k (l g) m")
        return jax.lax.optimization_barrier(contract("rkdn,rknm->rkdm", small, large)).mT

    d_q = contract("rklgm,rkmd->rklgd", d_scores.astype(k.dtype), k)
    grads = (d_q, over_queries(q, d_scores), over_queries(d_mixed, weights))
    return *(x.astype(v.dtype) for x in grads), None


_attend.defvjp(_forward, _backward)


def exponentiate(
    scores: Float[Array, "..."], visible: Bool[Array, "..."], axis: int = -1
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """exp(scores - top) where they are visible and 0 elsewhere, and `top`, the highest of them."""
    top = jnp.where(visible, scores, jnp.finfo(scores.dtype).min).max(axis, keepdims=True)
    # From the masked scores, a CPU would compute this in place, and then without vectors.
    return jnp.where(visible, jnp.exp(scores - top), 0), top


def cap(x: Float[Array, "..."], softcap: float | None) -> Float[Array, "..."]:
    return x if softcap is None else softcap * jnp.tanh(x / softcap)


def contract(equation: str, a: Array, b: Array) -> Array:
    """An einsum with a float32 result that rounds no float32 operand."""
    precision = "highest" if a.dtype == jnp.float32 else None
    return jnp.einsum(equation, a, b, precision=precision, preferred_element_type=jnp.float32)
