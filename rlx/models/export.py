"""Writing weights as a Hugging Face model folder, or as a PEFT adapter."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from rlx.data.chat import Chat
from rlx.data.comparisons import tokenize
from rlx.models.architecture import Architecture
from rlx.models.huggingface import Pretrained, read_json
from rlx.models.layers import LoRA
from rlx.models.names import in_module, is_stacked, stored_names

Tensors = Iterable[tuple[str, np.ndarray]]

_SHARD_BYTES = 4 * 2**30
_TOKENIZER_FILES = (
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "*processor_config.json",
)


def named_tensors(
    tree: Any, architecture: Architecture | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """A `params` or `lora` collection under its checkpoint names, a layer at a time."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        layers = np.asarray(leaf) if is_stacked(path) else np.asarray(leaf)[None]
        yield from zip(stored_names(path, leaf, architecture), layers, strict=True)


def write_model(
    out: Path,
    base: Pretrained,
    tensors: Tensors,
    dtype: Any,
    classifier: Chat | None = None,
    steps: bool = False,
) -> None:
    """A folder like the base model's, with these weights. A `classifier` scores such chats.

    One of `steps` classifies each token.
    """
    config = read_json(base.folder / "config.json")
    config |= _as_classifier(classifier, config, steps) if classifier else {}
    config.pop("torch_dtype", None)
    _write_json(out / "config.json", config | {"dtype": np.dtype(dtype).name})
    _copy(base.folder, out, _TOKENIZER_FILES)
    if not classifier:
        _copy(base.folder, out, ["generation_config.json"])
    write_tensors(out, ((name, tensor.astype(dtype)) for name, tensor in tensors))


def _as_classifier(chat: Chat, config: Mapping[str, Any], steps: bool) -> dict[str, Any]:
    family = config["model_type"].title().replace("_", "")
    if steps:
        return {
            "architectures": [f"{family}ForTokenClassification"],
            "id2label": {"0": "wrong", "1": "right"},
            "label2id": {"wrong": 0, "right": 1},
        }
    changes = {
        "architectures": [f"{family}ForSequenceClassification"],
        "id2label": {"0": "reward"},
        "label2id": {"reward": 0},
    }
    # Batches need a pad token. One that also ends a reply would move the place of the score.
    pad, last = chat.tokenizer.pad_token_id, tokenize(chat, "a", ["a"]).longest[-1]
    if config.get("pad_token_id") is None and pad != last:
        return changes | {"pad_token_id": pad}
    return changes


def write_adapter(out: Path, base: Pretrained, adapters: Any, lora: LoRA, dtype: Any) -> None:
    arch = base.architecture
    tensors = {
        f"base_model.model.{in_module(name[:-2], arch)}.lora_{name[-1]}.weight": x.astype(dtype)
        for name, x in named_tensors(adapters, arch)
    }
    # A tower's projections have the same names, and no adapters.
    in_decoder = rf".*(text|language)_model\..*\.({'|'.join(lora.targets)})"
    _save(tensors, out / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.name,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": in_decoder if arch.vision else list(lora.targets),
    }
    _write_json(out / "adapter_config.json", config)
    _copy(base.folder, out, _TOKENIZER_FILES)


def write_processor(out: Path, options: Mapping[str, Any]) -> None:
    """Puts the image processor's changed options into the files that were copied."""
    for file in out.glob("*processor_config.json"):
        stored = read_json(file)
        if "image_mean" in (own := stored.get("image_processor", stored)):
            own.update(options)
            _write_json(file, stored)


def write_tensors(out: Path, tensors: Tensors) -> None:
    """One safetensors file, or several and their index."""
    weight_map, total = dict[str, str](), 0
    for number, shard in enumerate(_shards(tensors, _SHARD_BYTES), start=1):
        _save(shard, out / (file := f"model-{number:05d}.safetensors"))
        weight_map |= dict.fromkeys(shard, file)
        total += sum(tensor.nbytes for tensor in shard.values())
    if number == 1:
        (out / file).rename(out / "model.safetensors")
    else:
        index = {"metadata": {"total_size": total}, "weight_map": weight_map}
        _write_json(out / "model.safetensors.index.json", index)


def _shards(tensors: Tensors, limit: int) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    for name, tensor in tensors:
        if shard and sum(t.nbytes for t in shard.values()) + tensor.nbytes > limit:
            yield shard
            shard = {}
        shard[name] = tensor
    yield shard


def _save(tensors: Mapping[str, np.ndarray], file: Path) -> None:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(contiguous, file, metadata={"format": "pt"})


def _write_json(file: Path, value: Any) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n")


def _copy(source: Path, out: Path, patterns: Iterable[str]) -> None:
    for file in {file for pattern in patterns for file in source.glob(pattern) if file.is_file()}:
        shutil.copyfile(file, out / file.name)
