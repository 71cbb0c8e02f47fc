"""The device mesh, and the tables that map logical axes onto it."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from pydantic import PositiveInt

from rlx.errors import InputError

Rules = Mapping[str, tuple[str, ...]]
Axes = tuple[str | None, ...]

_MESH_AXES = ("data", "fsdp", "tensor")

TRAINING: Rules = {
    "batch": ("data", "fsdp"),
    "embed": ("fsdp",),
    "heads": ("tensor",),
    "kv_heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    "residual": ("tensor",),  # The activations that are kept between layers for the backward pass.
    "tower_embed": ("fsdp",),
    "tower_heads": ("tensor",),
    "tower_mlp": ("tensor",),
}

# Gathering the weights for every token would cost more than decoding it, so they stay put.
SAMPLING: Rules = {**TRAINING, "embed": (), "residual": (), "tower_embed": ()}


@dataclasses.dataclass(frozen=True)
class MeshSettings:
    """Devices along each axis. None takes what is left: slices for `data`, chips for `fsdp`."""

    data: PositiveInt | None = None
    fsdp: PositiveInt | None = None
    tensor: PositiveInt = 1


def make_mesh(settings: MeshSettings, devices: Sequence[Any] | None = None) -> Mesh:
    """A (data, fsdp, tensor) mesh in which only `data` crosses the slow links between slices."""
    devices = devices or jax.devices()
    is_tpu = devices[0].platform == "tpu"
    slices = len({getattr(device, "slice_index", 0) for device in devices}) if is_tpu else 1
    data, fsdp, tensor = _sizes(settings, len(devices), slices)
    within = (data // slices, fsdp, tensor)
    if slices > 1:
        grid = mesh_utils.create_hybrid_device_mesh(
            within, (slices, 1, 1), devices, allow_split_physical_axes=True
        )
    else:
        grid = mesh_utils.create_device_mesh(within, devices, allow_split_physical_axes=True)
    return Mesh(grid, _MESH_AXES, axis_types=(AxisType.Auto,) * 3)


def imagined_mesh(settings: MeshSettings, chips: int, slices: int) -> Any:
    """The mesh of a TPU pod without its devices. It gives shapes, but nothing compiles for it."""
    return AbstractMesh(_sizes(settings, chips, slices), _MESH_AXES, (AxisType.Auto,) * 3)


def _sizes(settings: MeshSettings, devices: int, slices: int) -> tuple[int, int, int]:
    tensor = settings.tensor
    data = settings.data or (devices // (settings.fsdp * tensor) if settings.fsdp else slices)
    fsdp = settings.fsdp or devices // (data * tensor)
    if data * fsdp * tensor != devices or data % slices:
        across = f", with `data` a multiple of their {slices} slices" if slices > 1 else ""
        raise InputError(
            f"config.mesh (data={settings.data}, fsdp={settings.fsdp}, tensor={tensor}) "
            f"does not multiply to the {devices} device(s) at hand{across}."
        )
    return data, fsdp, tensor


@dataclasses.dataclass(frozen=True)
class Layout:
    """A mesh and one table of rules. Hashable, so that it can be static under `jit`."""

    mesh: Mesh
    rules: tuple[tuple[str, tuple[str, ...]], ...] = tuple(TRAINING.items())

    def with_rules(self, rules: Rules) -> "Layout":
        return Layout(self.mesh, tuple({**dict(self.rules), **rules}.items()))

    @property
    def platform(self) -> str:
        return "tpu" if isinstance(self.mesh, AbstractMesh) else self.mesh.devices.flat[0].platform

    @property
    def is_one_cpu(self) -> bool:
        return self.platform == "cpu" and self.mesh.size == 1

    @property
    def replicated(self) -> NamedSharding:
        return self.sharding()

    def shards(self, axis: str) -> int:
        """Into how many pieces a logical axis is cut."""
        return math.prod(self.mesh.shape[name] for name in dict(self.rules).get(axis, ()))

    def spec(self, *axes: str | None) -> PartitionSpec:
        rules = dict(self.rules)
        return PartitionSpec(*(rules[a] if a and self.shards(a) > 1 else None for a in axes))

    def sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, self.spec(*axes))

    def constrain(self, x: jax.Array, *axes: str | None) -> jax.Array:
        """Pins the leading axes of an array inside `jit`. The others are replicated."""
        return jax.lax.with_sharding_constraint(x, self.sharding(*axes))

    def on_shards(
        self, fn: Callable[..., Any], inputs: Sequence[Axes], output: Axes
    ) -> Callable[..., Any]:
        """`fn` of each device's own pieces, given the leading axes of its arguments and result."""
        if self.mesh.size == 1:
            return fn
        specs = tuple(self.spec(*axes) for axes in inputs)
        return jax.shard_map(
            fn, mesh=self.mesh, in_specs=specs, out_specs=self.spec(*output), check_vma=False
        )

    def describe(self, tree: Any) -> Any:
        """The shapes of small arrays that each device holds whole."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated), tree
        )

    def put(self, tree: Any, *axes: str | None) -> Any:
        """Places arrays that every host holds whole. Each device takes its own piece."""

        def place(leaf: Any) -> jax.Array:
            array = np.asarray(leaf)
            return jax.make_array_from_callback(
                array.shape, self.sharding(*axes), lambda index: array[index]
            )

        return jax.tree.map(place, tree)


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)
