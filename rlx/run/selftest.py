"""`rlx selftest`: first contact with new hardware, on a small random model and every device."""

import contextlib
import dataclasses
import logging
import math
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from rlx import hosts, losses
from rlx.checkpoints import Checkpoints
from rlx.config import Component
from rlx.data.chat import Chat
from rlx.jobs.learner import Learner
from rlx.models import decoder, policy
from rlx.models.architecture import NO_WINDOW, Architecture
from rlx.optimizers import adamw
from rlx.run import runtime
from rlx.sampling import Sampler, SamplingSettings
from rlx.sharding import MeshSettings, make_mesh, shardings_of
from rlx.storage import RunFolder
from rlx.types import Channel

logger = logging.getLogger("rlx")


class Check(NamedTuple):
    name: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # False for NaN.


def selftest(workdir: str, dtype: Any = "auto") -> Iterator[Check]:
    """Runs the checks on all hosts together. `workdir` must be shared, and is left as it was."""
    runtime.prepare()
    mesh = make_mesh(MeshSettings(tensor=2 if jax.device_count() % 4 == 0 else 1))
    frequencies = tuple((1e4 ** -np.linspace(0, 1, 64, endpoint=False)).tolist())
    architecture = Architecture(
        vocab=512,
        width=math.lcm(128, mesh.shape["fsdp"]),
        mlp_width=256,
        heads=2,
        kv_heads=1,
        head_width=128,
        windows=(100, NO_WINDOW),
        frequencies=(frequencies, frequencies),
        max_positions=1024,
        query_scale=128**-0.5,
    )
    compute = policy.ComputeSettings(attention="fused")
    fused = policy.make_blueprint(architecture, policy.ModelSettings(dtype=dtype), compute, mesh)
    plain = dataclasses.replace(fused, fused_attention=False)
    limit = 1e-3 if fused.dtype == jnp.float32 else 5e-2
    logger.info("Testing in %s on %s.", fused.dtype, runtime.describe_devices())
    if fused.layout.platform == "cpu":
        logger.warning("There is no accelerator, so the fused kernel is only interpreted.")
    abstract = policy.abstract_trainable(fused)
    params = jax.jit(
        lambda: nn.unbox(decoder.initialize(plain, jax.random.key(0))),
        out_shardings=shardings_of(abstract),
    )()

    # A group is longer than a block of the fused kernel, so that blocks are both used and skipped.
    rng = np.random.default_rng(0)
    prompts = [rng.integers(512, size=length).tolist() for length in (250, 37)]
    sampler = Sampler(fused, Chat(None, (), False), SamplingSettings(4, 96), compute)
    rollouts = sampler(params, prompts, jax.random.key(1))
    advantages: Any = rng.normal(size=(2, 4)).astype(np.float32)
    batch = losses.Batch(rollouts, {"total": Channel(advantages, np.isfinite(advantages))})

    def gradients(blueprint: Any) -> tuple[Any, dict[str, float]]:
        loss = {"policy": Component(losses.clipped_surrogate, weight=1.0)}
        return Learner(blueprint, compute, loss, Component(adamw)).gradients(params, {}, batch)

    (grads, metrics), (expected, _) = gradients(fused), gradients(plain)
    yield Check("fused against plain attention", float(_relative_error(grads, expected)), limit)
    yield Check("sampler against trainer", metrics["sampler_gap"], limit)

    with _scratch(workdir) as folder, Checkpoints(folder, keep=1) as checkpoints:
        checkpoints.save(1, params, {})
        restored = checkpoints.restore(abstract)
    error = float(_relative_error(restored[1], params)) if restored else math.inf
    yield Check("save and restore", error, 0.0)


@jax.jit
def _relative_error(tree: Any, expected: Any) -> jax.Array:
    """Of the worst tensor."""
    errors = jax.tree.map(lambda a, b: optax.tree.norm(a - b) / optax.tree.norm(b), tree, expected)
    return jnp.stack(jax.tree.leaves(errors)).max()


@contextlib.contextmanager
def _scratch(workdir: str) -> Iterator[RunFolder]:
    name, parent = f"selftest-{hosts.gather(uuid.uuid4().hex)[0]}", RunFolder(workdir)
    yield RunFolder(parent.path / name)
    hosts.gather(None)  # Every host has finished reading.
    if hosts.is_leader():
        with parent.writing() as store:
            store.delete(name)
