"""TPU generations, and stand-in devices that the real compiler accepts."""

import dataclasses
import importlib.util
import math
import os
import re
from typing import Any

import jax

from rlx.errors import InputError, suggest
from rlx.models.flops import PEAKS

GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Chip:
    memory: float  # Bytes of HBM that a program can use.
    flops: float  # Peak, in bfloat16.
    bandwidth: float  # Of HBM, in bytes a second.


CHIPS = {
    "v4": Chip(30.75 * GIB, PEAKS["TPU v4"], 1200e9),
    "v5e": Chip(15.75 * GIB, PEAKS["TPU v5 lite"], 819e9),
    "v5p": Chip(95.0 * GIB, PEAKS["TPU v5"], 2765e9),
    "v6e": Chip(31.24 * GIB, PEAKS["TPU v6 lite"], 1640e9),
}
# Without these, libtpu would ask a cloud metadata server which TPU it is running on.
OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
_FLAT_SHAPES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
INSTALL = "pip install 'jax[tpu]'"


class NoCompilerError(InputError):
    """libtpu is not installed."""


def has_compiler() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def _kind_and_shape(topology: str, slices: int) -> tuple[str, str]:
    match = re.fullmatch(
        r"(\w+)(?::(\d+(?:x\d+){1,2})|-(\d+))", topology.replace("v5litepod", "v5e")
    )
    if not match or slices < 1:
        raise InputError(f"{topology!r} in {slices} slice(s) is no topology such as v5e:4x4.")
    kind, shape, count = match.groups()
    if kind not in CHIPS:
        raise InputError(f"Unknown TPU {kind!r}. {suggest(kind, CHIPS)}")
    if count and (kind not in ("v5e", "v6e") or int(count) not in _FLAT_SHAPES):
        raise InputError(f"Give the shape of {topology}, as in v5e:4x4 or v5p:2x2x4.")
    return kind, shape or _FLAT_SHAPES[int(count)]


def count_chips(topology: str, slices: int = 1) -> tuple[Chip, int]:
    kind, shape = _kind_and_shape(topology, slices)
    if not (count := math.prod(map(int, shape.split("x")))):
        raise InputError(f"{topology} has no chips.")
    return CHIPS[kind], slices * count


def describe_pod(topology: str, slices: int = 1) -> tuple[Chip, list[Any]]:
    """The chip and the devices of `v5e:4x4`, or of its other name `v5e-16`."""
    kind, shape = _kind_and_shape(topology, slices)
    jax.config.update("jax_platforms", "cpu")  # On a TPU host, leave the chips to whoever has them.
    if not has_compiler():
        raise NoCompilerError(f"This needs the TPU compiler: {INSTALL}")
    os.environ |= OFFLINE
    from jax.experimental import topologies

    name = f"{kind}:{shape}"
    try:
        return CHIPS[kind], topologies.get_topology_desc(name, "tpu", num_slices=slices).devices
    except jax.errors.JaxRuntimeError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"The TPU compiler does not know {name}: {reason}") from error
