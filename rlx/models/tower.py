"""The vision tower and its connector: from patches to what the decoder reads in place of tokens.

Axes: N tiles, S patches a tile, C numbers a patch, W the tower's width, E the decoder's.
"""

import functools
import math
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlx.models.architecture import NO_WINDOW, Vision
from rlx.models.attention import contract
from rlx.models.layers import Blueprint, Rotation, labelled, project, rotate

PARTS = ("tower", "connector")

_QUERIES = 1024  # Patches whose attention scores exist at once.
_ACTIVATIONS: dict[str, Any] = {"gelu": jax.nn.gelu, "silu": jax.nn.silu}


class Part(nn.Module):
    blueprint: Blueprint

    @property
    def vision(self) -> Vision:
        assert self.blueprint.architecture.vision
        return self.blueprint.architecture.vision


class Dense(Part):
    features: int
    axes: tuple[str, ...]  # Logical axes: (out, in).
    has_bias: bool = True
    inputs: tuple[int, ...] = ()  # The shape of a convolution's kernel, if it is stored as one.

    @nn.compact
    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        shape = (self.features, *(self.inputs or x.shape[-1:]))
        axes = (*self.axes, *[None] * (len(shape) - len(self.axes)))
        normal = nn.initializers.normal(x.shape[-1] ** -0.5)
        weight = self.param("weight", labelled(normal, *axes), shape)
        y = project(x, weight.reshape(self.features, -1), self.blueprint.layout)
        if self.has_bias:
            bias = self.param("bias", labelled(nn.initializers.zeros, None), shape[:1])
            y += bias.astype(y.dtype)
        return y


class Norm(Part):
    """SigLIP's centres and has a bias. Qwen's does neither."""

    @nn.compact
    def __call__(self, x: Float[Array, "... W"]) -> Float[Array, "... W"]:
        def weight(name: str, init: Any) -> Array:
            return self.param(name, labelled(init, None), x.shape[-1:]).astype(x.dtype)

        wide, is_plain = x.astype(jnp.float32), self.vision.side is None
        wide -= 0 if is_plain else wide.mean(-1, keepdims=True)
        wide *= jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + self.vision.norm_eps)
        wide *= weight("weight", nn.initializers.ones)
        return (wide if is_plain else wide + weight("bias", nn.initializers.zeros)).astype(x.dtype)


class Layer(Part):
    @nn.compact
    def __call__(
        self, x: Float[Array, "N S W"], places: Int[Array, "N S 2"], rotation: Any, window: Array
    ) -> tuple[Float[Array, "N S W"], None]:
        blueprint, vision = self.blueprint, self.vision
        dense, is_qwen = functools.partial(Dense, blueprint), vision.side is None

        def wider(name: str, width: int, axis: str, y: Array) -> Array:
            return dense(width, (axis, "tower_embed"), name=name)(y)

        y = Norm(blueprint, name="norm1")(x)
        if is_qwen:
            heads = jnp.split(wider("qkv", 3 * vision.width, "tower_heads", y), 3, -1)
        else:
            heads = [wider(f"{n}_proj", vision.width, "tower_heads", y) for n in "qkv"]
        q, k, v = (
            blueprint.layout.constrain(
                own.reshape(*x.shape[:2], vision.heads, -1), "batch", None, "tower_heads"
            )
            for own in heads
        )
        q, k = (rotate(own, rotation) if is_qwen else own for own in (q, k))
        # Padding lies at -1, which is in no window of the image's.
        down, across = jnp.moveaxis(places // window, -1, 0)
        mixed = _attend(q * q.shape[-1] ** -0.5, k, v, down * 2**15 + across).reshape(x.shape)
        x += dense(vision.width, ("tower_embed", "tower_heads"), name="o_proj")(mixed)

        y = Norm(blueprint, name="norm2")(x)
        inner, act = (
            wider("up_proj", vision.mlp_width, "tower_mlp", y),
            _ACTIVATIONS[vision.activation],
        )
        if is_qwen:
            inner *= act(wider("gate_proj", vision.mlp_width, "tower_mlp", y))
        x += dense(vision.width, ("tower_embed", "tower_mlp"), name="down_proj")(
            inner if is_qwen else act(inner)
        )
        return blueprint.layout.constrain(x, "batch"), None


class Tower(Part):
    @nn.compact
    def __call__(
        self, patches: Float[Array, "N S C"], grids: Int[Array, "N 2"]
    ) -> Float[Array, "N S W"]:
        blueprint, vision = self.blueprint, self.vision
        places, rotation = _places(grids, patches.shape[1], vision.merge), None
        embed = Dense(
            blueprint,
            vision.width,
            ("tower_embed",),
            has_bias=bool(vision.side),
            inputs=vision.kernel,
            name="patches",
        )
        x = embed(patches.astype(blueprint.dtype))
        if vision.side:
            normal = labelled(nn.initializers.normal(0.02), None, "tower_embed")
            table = self.param("positions", normal, (vision.side**2, vision.width))
            x += table[_in_tokens(vision.side, vision.merge)].astype(x.dtype)
        else:
            rotation = _rotation(places, vision.width // vision.heads)
        layers = nn.scan(
            nn.remat(Layer, prevent_cse=False) if blueprint.remat else Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=(nn.broadcast, nn.broadcast, 0),
            metadata_params={nn.PARTITION_NAME: "layers"},
            check_constancy_invariants=False,
        )(blueprint, name="layers")
        windows: Any = np.array([window or NO_WINDOW for window in vision.windows], np.int32)
        return Norm(blueprint, name="norm")(layers(x, places, rotation, windows)[0])


class Connector(Part):
    @nn.compact
    def __call__(self, x: Float[Array, "N S W"]) -> Float[Array, "N F E"]:
        blueprint, width = self.blueprint, self.blueprint.architecture.width
        x = einops.rearrange(x, "n (f m) w -> n f (m w)", m=self.vision.merge**2)
        if is_qwen := self.vision.side is None:
            x = Dense(blueprint, x.shape[-1], ("tower_heads", "tower_embed"), name="hidden")(x)
            x = jax.nn.gelu(x, approximate=False)
        return Dense(blueprint, width, ("embed", "tower_heads"), is_qwen, name="output")(x)


class Eyes(Part):
    @nn.compact
    def __call__(
        self, patches: Float[Array, "N S C"], grids: Int[Array, "N 2"]
    ) -> Float[Array, "N F E"]:
        states = Tower(self.blueprint, name="tower")(patches, grids)
        if self.blueprint.frozen_tower:
            states = jax.lax.stop_gradient(states)
        return Connector(self.blueprint, name="connector")(states)


def initialize(blueprint: Blueprint, key: jax.Array) -> dict[str, Any]:
    """Random weights, each boxed with its logical axes."""
    vision, count = blueprint.architecture.vision, blueprint.layout.shards("batch")
    assert vision
    patches = jnp.zeros((count, (vision.side or vision.merge) ** 2, math.prod(vision.kernel)))
    return dict(Eyes(blueprint).init(key, patches, jnp.zeros((count, 2), jnp.int32))["params"])


def _places(grids: Int[Array, "N 2"], count: int, merge: int) -> Int[Array, "N S 2"]:
    """Each patch's row and column."""
    token, within = np.divmod(np.arange(count), merge**2)
    coarse = jnp.stack(jnp.divmod(token, jnp.maximum(grids[:, 1:] // merge, 1)), -1)
    places = coarse * merge + np.stack(np.divmod(within, merge), -1)
    return jnp.where(places[..., :1] < grids[:, None, :1], places, -1)


def _in_tokens(side: int, merge: int) -> Int[np.ndarray, " S"]:
    """A whole tile's patches, in the order in which they come."""
    rows = np.arange(side**2).reshape(side, side)
    return einops.rearrange(rows, "(h a) (w b) -> (h w a b)", a=merge, b=merge)


def _rotation(places: Int[Array, "N S 2"], head_width: int) -> Rotation:
    """Half of the angles follow the row, and half the column."""
    frequencies = np.float32(10_000 ** -(np.arange(0, head_width, 4) / head_width))
    angles = einops.rearrange(places[..., None] * frequencies, "n s two f -> n s 1 (two f)")
    return jnp.cos(angles), jnp.sin(angles)


def _attend(
    q: Float[Array, "N S H D"],
    k: Float[Array, "N S H D"],
    v: Float[Array, "N S H D"],
    windows: Int[Array, "N S"],
) -> Float[Array, "N S H D"]:
    k, v = (x.swapaxes(1, 2) for x in (k, v))

    def attend(some: tuple[Array, Array]) -> Array:
        queries, own = some
        scores = contract("nhqd,nhkd->nhqk", queries.swapaxes(1, 2), k)
        visible = own[:, None, :, None] == windows[:, None, None]
        weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)).astype(v.dtype)
        return contract("nhqk,nhkd->nhqd", weights, v).astype(v.dtype).swapaxes(1, 2)

    if q.shape[1] <= _QUERIES:
        return attend((q, windows))
    size = math.gcd(q.shape[1], _QUERIES)
    size = size if size >= 64 else q.shape[1]
    blocks = (einops.rearrange(x, "n (b q) ... -> b n q ...", q=size) for x in (q, windows))
    mixed = jax.lax.map(jax.checkpoint(attend), tuple(blocks))
    return einops.rearrange(mixed, "b n q ... -> n (b q) ...")
