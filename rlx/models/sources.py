"""Where a model's weights come from: a Hugging Face model, a run of rlx, or random numbers."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from rlx.checkpoints import Step, read_flat, read_part, whole_checkpoint
from rlx.config import parse
from rlx.config.stages import locate_stage, stage_of
from rlx.errors import InputError
from rlx.models import huggingface
from rlx.models.architecture import Architecture
from rlx.models.huggingface import Pretrained, open_pretrained
from rlx.models.layers import LoRA
from rlx.models.policy import ModelSettings
from rlx.sharding import shardings_of
from rlx.storage import RunFolder, as_path
from rlx.storage.catalog import Catalog, Manifest

_IMPLICIT_HEADS = ("rlx.models.heads:log_ratio", "rlx.models.heads:mean_logprob")
_STEP = "best|latest|[0-9]+"
UNTRAINED = "untrained:"
_SHIPPED = (f"{UNTRAINED}tiny", f"{UNTRAINED}tiny_vlm")


def open_model(name: str, weights: bool = True) -> Pretrained:
    """A hub id, a Hugging Face folder, a run folder or `untrained:` before one of the first two.

    A run may end in `@best` or `@STEP`. Without `weights`, none are downloaded.
    """
    if name.startswith(UNTRAINED):
        inner = name.removeprefix(UNTRAINED)
        inner = str(Path(__file__).with_name(inner)) if name in _SHIPPED else inner
        found = open_pretrained(inner, weights=False)
        return Untrained(name, found.folder, found.architecture)
    if as_run(name):
        return open_run(name, weights)
    return open_pretrained(name, weights)


def architecture_of(name: str) -> Architecture:
    """Needs no weights."""
    if name.startswith(UNTRAINED) or as_run(name):
        return open_model(name, weights=False).architecture
    return huggingface.architecture_of(name)


def as_run(name: str) -> tuple[str, Any] | None:
    """The folder and the step, if `name` is a run."""
    path, _, step = name.rpartition("@")
    if is_run(name):
        return name, "latest"
    if re.fullmatch(_STEP, step) and path and is_run(path):
        return path, int(step) if step.isdigit() else step
    return None


def at_step(name: str, step: Step) -> str:
    """The name of one of a run's checkpoints. Any model is its own latest."""
    if step == "latest":
        return name
    if not is_run(name):
        raise InputError(f"{name} is not a run folder, so it has no checkpoint {step!r}.")
    if not re.fullmatch(_STEP, str(step)):
        raise InputError(f"A step is a number, best or latest, not {step!r}.")
    return f"{name}@{step}"


def is_run(name: str) -> bool:
    with RunFolder(name).reading() as store, contextlib.suppress(ValueError, NotADirectoryError):
        return "format_version" in json.loads(store.read("config.json") or "{}")
    return False


def lineage(name: str, stages: Mapping[str, str]) -> dict[str, str]:
    """The model that a run starts from, and the first that is no run, for any working folder."""
    prefix = UNTRAINED if name.startswith(UNTRAINED) else ""
    run, path = as_run(locate_stage(name, stages)), name.removeprefix(prefix)
    is_local = not stage_of(name) and (run or Path(path).expanduser().is_dir())
    start = prefix + os.fspath(as_path(path)) if is_local and name not in _SHIPPED else name
    return {"start": start, "origin": RunFolder(run[0]).read_models()["origin"] if run else start}


def start_of(run: RunFolder, which: Literal["start", "origin"] = "start") -> str:
    """The model that a run started from, or its first ancestor."""
    written = run.read_config()["model"]["name"]
    start = run.read_models().get(which, written)
    if os.path.isabs(start) and not os.path.exists(start) and not as_run(start):
        start = written  # A project that has moved as a whole.
    return locate_stage(start, run.read_stages())


def open_run(name: str, weights: bool = True) -> "Trained":
    """A run folder, which may end in `@best` or `@STEP`. It needs none of the run's own code."""
    # If it is no run, `read_config` says why.
    found: tuple[str, Step] = as_run(name) or (name, "latest")
    path, step = found
    config = (run := RunFolder(path)).read_config()
    lora = parse(ModelSettings, config["model"], "config.model").lora
    if weights:
        Catalog(run).candidates(step)
    frozen = config.get("backbone", {}).get("frozen", False)
    # With all the weights, only a tokenizer and a config are needed: the first ancestor has those.
    is_partial = frozen or bool(lora.rank)
    base = open_model(start_of(run, "start" if is_partial else "origin"), weights and is_partial)
    return Trained(path, base.folder, base.architecture, run, step, base, lora, frozen)


@dataclasses.dataclass(frozen=True)
class Trained(Pretrained):
    """A run's checkpoint, with any adapters merged in. `folder` has its tokenizer."""

    run: RunFolder
    step: Step
    base: Pretrained
    lora: LoRA
    frozen: bool = False  # The run trained only a head.

    @functools.cached_property
    def manifest(self) -> Manifest:
        """Chosen once, since the run may still be going. All hosts must first ask together."""
        manifest = whole_checkpoint(self.run, self.step)
        if not any(name.startswith("params.") for name in manifest.arrays):
            raise InputError(f"{self.name} trained no model.")
        is_partial = self.frozen or self.lora.rank
        if is_partial and manifest.progress["inputs"]["model"] != self.base.fingerprint():
            raise InputError(
                f"{self.base.name} no longer holds the weights that {self.name} adapted."
            )
        return manifest

    @property
    def is_reward_model(self) -> bool:
        """A scorer whose rewards are its own log-probs is still a language model."""
        config = self.run.read_config()
        is_implicit = config.get("head", {}).get("fn") in _IMPLICIT_HEADS
        is_policy = is_implicit or config.get("job") == "rlx.jobs.preference:Preference"
        return "backbone" in config and not is_policy

    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def check(self, abstract: Any, spare: tuple[str, ...] = ()) -> None:
        """Restoring compares the shapes."""

    def load(self, abstract: Any) -> Any:
        if self.frozen and self.manifest:
            return self.base.load(abstract)
        if not self.lora.rank:
            return read_part(self.run, self.manifest, abstract, "params.params", spare="lm_head")
        adapters = self.adapters(jax.tree.leaves(abstract)[0].sharding.mesh)
        merge = jax.jit(_merge, donate_argnums=0, out_shardings=shardings_of(abstract))
        return merge(self.base.load(abstract), adapters, self.lora.scale)

    def adapters(self, mesh: Any) -> Any:
        """The `lora` collection, whole on each device."""
        return unflatten_dict(read_flat(self.run, self.manifest, "params.lora", mesh), sep=".")


def _merge(weights: Any, adapters: Any, scale: float) -> Any:
    if "A" not in adapters:
        return weights | {name: _merge(weights[name], a, scale) for name, a in adapters.items()}
    change = scale * jax.numpy.matmul(adapters["B"], adapters["A"], precision="highest")
    return weights | {"weight": (weights["weight"] + change).astype(weights["weight"].dtype)}


class Untrained(Pretrained):
    """A model's architecture and tokenizer, with fixed random weights."""

    @property
    def is_reward_model(self) -> bool:
        return False

    def fingerprint(self) -> str:
        return hashlib.sha256((self.folder / "config.json").read_bytes()).hexdigest()[:16]

    def check(self, abstract: Any, spare: tuple[str, ...] = ()) -> None:
        """It can take any shape."""

    def load(self, abstract: Any) -> Any:
        def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> jax.Array:
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            if "norm" in name or name.endswith("bias"):
                fill = 1 - self.architecture.norm_offset if name.endswith("weight") else 0
                values = np.full(leaf.shape, fill)
            else:
                # The frozen legacy generator, so that no upgrade of NumPy changes the model.
                noise = np.random.RandomState(zlib.crc32(name.encode())).normal(size=leaf.shape)
                inputs = leaf.shape[1:] if ".patches." in name else leaf.shape[-1:]
                values = noise / np.sqrt(np.prod(inputs))
            stored = values.astype(leaf.dtype)
            return jax.make_array_from_callback(leaf.shape, leaf.sharding, stored.__getitem__)

        return jax.tree.map_with_path(draw, abstract)
