"""A model to train: which of its weights learn, in what precision, and where they live."""

import dataclasses
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from pydantic import PositiveInt

from rlx import sharding
from rlx.errors import InputError
from rlx.models import decoder
from rlx.models.architecture import Architecture
from rlx.models.huggingface import Pretrained
from rlx.models.layers import Blueprint, LoRA
from rlx.types import Variables


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"  # See `sources.open_model`.
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"  # Auto is float32 on a CPU only.
    lora: LoRA = dataclasses.field(default_factory=LoRA)
    frozen_tower: bool = False  # Its connector still learns. Under LoRA, neither does.


@dataclasses.dataclass(frozen=True)
class ComputeSettings:
    """Trades speed against memory. None of these changes the mathematics."""

    slots: PositiveInt = 128  # Samples that each data shard decodes at once.
    wave_prompts: PositiveInt | None = None  # A data shard's prompts in one call, at most.
    row_tokens: PositiveInt = 4096  # Tokens in each data shard's micro-batch, or one sequence.
    pad_rows: bool = False  # Pads every row to `row_tokens`, so that the update compiles once.
    logit_chunk: PositiveInt = 256  # Tokens of a row whose logits exist at once.
    remat: bool = True  # Recompute each layer in the backward pass instead of storing it.
    attention: Literal["auto", "plain", "fused"] = "auto"  # Auto is plain on a CPU only.


def make_blueprint(
    architecture: Architecture, model: ModelSettings, compute: ComputeSettings, mesh: Mesh
) -> Blueprint:
    """The decoder under the training rules."""
    layout = sharding.Layout(mesh)
    for axis, size, what, mesh_axis in (
        ("heads", architecture.heads, "attention heads", "tensor"),
        ("mlp", architecture.mlp_width, "MLP units", "tensor"),
        ("embed", architecture.width, "hidden units", "fsdp"),
    ):
        if size % layout.shards(axis):
            raise InputError(
                f"config.mesh.{mesh_axis}={layout.shards(axis)} does not divide the model's "
                f"{size} {what}. Choose a divisor; config.mesh.data takes the other devices."
            )
    on_cpu = layout.platform == "cpu"
    automatic = "float32" if on_cpu else "bfloat16"
    blueprint = Blueprint(
        architecture,
        layout,
        dtype=jnp.dtype(automatic if model.dtype == "auto" else model.dtype),
        lora=model.lora,
        remat=compute.remat,
        frozen_tower=model.frozen_tower and bool(architecture.vision),
        fused_attention=not on_cpu if compute.attention == "auto" else compute.attention == "fused",
    )
    return decoder.with_rules(blueprint, sharding.TRAINING)


def abstract_trainable(blueprint: Blueprint) -> Variables:
    """The float32 master weights: the adapters if there are any, or else the whole model."""
    collection = "lora" if blueprint.lora.rank else "params"
    weights = {collection: decoder.abstract_variables(blueprint)[collection]}
    if blueprint.value_head:
        shapes = {"weight": (blueprint.architecture.width,), "bias": ()}
        weights["head"] = {
            name: jax.ShapeDtypeStruct(shape, jnp.float32, sharding=blueprint.layout.replicated)
            for name, shape in shapes.items()
        }
    return weights


def abstract_base(blueprint: Blueprint) -> Variables:
    """The pretrained weights when they are frozen, which need only the compute dtype."""
    return {"params": decoder.abstract_variables(blueprint, blueprint.dtype)["params"]}


def load_base(blueprint: Blueprint, pretrained: Pretrained) -> Variables:
    return {"params": pretrained.load(abstract_base(blueprint)["params"])}


def initial_trainable(blueprint: Blueprint, pretrained: Pretrained, key: jax.Array) -> Variables:
    abstract = abstract_trainable(blueprint)
    if "params" in abstract:
        whole = abstract_trainable(dataclasses.replace(blueprint, value_head=False))
        loaded = pretrained.load(whole["params"])
        weights = {"params": {name: loaded[name] for name in abstract["params"]}}
    else:
        shardings = sharding.shardings_of(abstract["lora"])
        init = jax.jit(_new_adapters, static_argnums=0, out_shardings=shardings)
        weights = {"lora": init(blueprint, key)}
    if blueprint.value_head:
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), abstract["head"])
        weights["head"] = blueprint.layout.put(zeros)
    return weights


def _new_adapters(blueprint: Blueprint, key: jax.Array) -> Any:
    return nn.unbox(decoder.initialize(blueprint, key)["lora"])
