"""A plan: the compiler's memory figures, and a roofline from counting arithmetic and bytes."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from rlx.errors import InputError
from rlx.jobs.base import parse_settings
from rlx.jobs.rl_settings import RLSettings
from rlx.models import decoder, flops, policy
from rlx.models.layers import Blueprint
from rlx.models.sources import architecture_of
from rlx.run.planning import programs
from rlx.run.planning.pods import Chip, NoCompilerError, count_chips, describe_pod
from rlx.run.training import starting_model
from rlx.sampling.sampler import for_sampling
from rlx.sharding import imagined_mesh, make_mesh

logger = logging.getLogger("rlx")

HEADROOM = 0.1  # The share of a chip's memory that must stay free, for fragmentation.


@dataclasses.dataclass(frozen=True)
class Cost:
    flops: float  # Of one step, over all chips.
    seconds: float  # At the chips' peak arithmetic or memory speed, whichever binds.


@dataclasses.dataclass(frozen=True)
class Plan:
    topology: str
    chip: Chip
    settings: RLSettings
    mesh: dict[str, int]
    parameters: int
    phases: list[programs.Phase]
    compiled: bool  # If not, the phases have no working memory, and so are lower bounds.
    kv_cache: int  # Bytes on each chip, within the sampler's working memory.
    costs: dict[str, Cost]
    replicated: list[str]  # Large weights that have more copies than the `data` axis asks for.

    @property
    def too_large(self) -> list[programs.Phase]:
        return [p for p in self.phases if p.memory > (1 - HEADROOM) * self.chip.memory]

    @property
    def fits(self) -> bool | None:
        """None if only the compiler could tell."""
        if self.too_large:
            return False
        return True if self.compiled else None


def blueprint_on(settings: RLSettings, devices: Sequence[Any]) -> Blueprint:
    """The policy of `settings`, laid out on `devices`. It needs no weights."""
    return _blueprint(settings, make_mesh(settings.mesh, devices))


def _blueprint(settings: RLSettings, mesh: Mesh) -> Blueprint:
    architecture = architecture_of(starting_model(settings))
    return policy.make_blueprint(architecture, settings.model, settings.compute, mesh)


def make_plan(config: ConfigDict, topology: str, slices: int = 1) -> Plan:
    _, settings = parse_settings(config)
    if not isinstance(settings, RLSettings):
        raise InputError(f"Only the RL job can be planned, not {settings.job}.")
    settings.check()
    try:
        chip, devices = describe_pod(topology, slices)
    except NoCompilerError:
        chip, count = count_chips(topology, slices)
        blueprint = _blueprint(settings, imagined_mesh(settings.mesh, count, slices))
        phases, compiled = programs.counted_phases(settings, blueprint), False
    else:
        blueprint = blueprint_on(settings, devices)
        phases, compiled = [], True
        for phase in programs.phases(settings, blueprint):
            logger.info("Compiled: %s.", phase.name)
            phases.append(phase)
    mesh = blueprint.layout.mesh
    weights = jax.tree.leaves_with_path(policy.abstract_base(blueprint)["params"])
    pieces = mesh.size // mesh.shape["data"]
    return Plan(
        topology,
        chip,
        settings,
        dict(mesh.shape),
        parameters=sum(leaf.size for _, leaf in weights),
        phases=phases,
        compiled=compiled,
        kv_cache=programs.chip_bytes(programs.kv_cache(settings, blueprint)),
        costs=_costs(settings, blueprint, chip),
        replicated=[
            jax.tree_util.keystr(path, simple=True, separator=".")
            for path, x in weights
            if x.size > 2**22 and math.prod(x.sharding.shard_shape(x.shape)) * pieces > x.size
        ],
    )


def _costs(settings: RLSettings, blueprint: Blueprint, chip: Chip) -> dict[str, Cost]:
    """With every prompt and sample at its limit."""
    arch, prompts, sampling = blueprint.architecture, settings.batch_size, settings.sampling
    lengths = np.full((prompts, sampling.group_size), sampling.max_tokens)
    forward = flops.forward(arch, np.full(prompts, settings.prompts.max_tokens), lengths)
    if vision := arch.vision:
        patches = settings.prompts.max_tokens * vision.merge**2
        tile = vision.side**2 if vision.side else patches
        forward += prompts * patches / tile * flops.tower(arch, [tile])
    peak = chip.flops * blueprint.layout.mesh.size

    # Each decoding step reads a chip's share of the weights, and the part of its cache in use.
    slots, shards = programs.arrangement(settings, blueprint)[1].slots, blueprint.layout.shards
    steps = math.ceil(math.ceil(prompts / shards("batch")) * sampling.group_size / slots)
    cached = slots * (settings.prompts.max_tokens / sampling.group_size + sampling.max_tokens / 2)
    each = 2 * arch.layers * blueprint.kv_heads // shards("heads") * arch.head_width
    copy = decoder.abstract_variables(for_sampling(blueprint), blueprint.dtype)
    read = programs.chip_bytes(copy) + cached * each * blueprint.dtype.itemsize
    reading = steps * sampling.max_tokens * read / chip.bandwidth

    each_epoch = flops.passes_in_update(blueprint) + blueprint.remat
    passes = settings.epochs * each_epoch * (2 if settings.critic else 1) + len(settings.extras)
    return {
        "sample": Cost(forward, max(forward / peak, reading)),
        "update": Cost(passes * forward, passes * forward / peak),
    }
