"""Reading a Hugging Face model folder, piece by piece."""

import dataclasses
import errno
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors

from rlx.data.image_rows import ImageSettings
from rlx.data.image_tokens import Imager
from rlx.errors import InputError, RunError
from rlx.models.architecture import Architecture, from_huggingface
from rlx.models.names import LM_HEAD, canonical, is_stacked, stored_names

_TEXT_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]
SCORE_HEAD = "score.weight"


@dataclasses.dataclass(frozen=True)
class Stored:
    """The weights in a model's folder, whatever its architecture."""

    name: str
    folder: Path

    @property
    def weight_files(self) -> list[Path]:
        index = self.folder / "model.safetensors.index.json"
        names = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
        return [self.folder / name for name in sorted(set(names))]

    @functools.cached_property
    def tensors(self) -> dict[str, Any]:
        """A lazy, sliceable view of every stored tensor."""
        views = dict[str, Any]()
        for file in self.weight_files:
            if not file.exists():
                raise InputError(f"{self.name} has no {file.name}. Weights must be safetensors.")
            try:
                opened = safetensors.safe_open(file, framework="numpy")
            except safetensors.SafetensorError as error:
                raise InputError(f"{file} is damaged: {error}") from error
            views |= {canonical(n): opened.get_slice(n) for n in opened.keys()}  # noqa: SIM118
        return views

    def fingerprint(self) -> str:
        """Tells these weights from others of the same name, by samples spread over each file."""
        digest = hashlib.sha256()
        for file in self.weight_files:
            size = file.stat().st_size
            with file.open("rb") as stream:
                for offset in range(0, size, size // 256 + 1):
                    stream.seek(offset)
                    digest.update(stream.read(4096))
        return digest.hexdigest()[:16]

    def fetch(self) -> None:
        """Downloads a hub model's weights, unless they are here already."""
        is_local = Path(self.name).expanduser().is_dir()
        if not is_local and not all(file.exists() for file in self.weight_files):
            # A snapshot's folder is named after its commit.
            names = [file.name for file in self.weight_files]
            _download(self.name, names, revision=self.folder.name)


@dataclasses.dataclass(frozen=True)
class Pretrained(Stored):
    """A decoder on the local disk."""

    architecture: Architecture

    @property
    def eos_ids(self) -> set[int]:
        """Every end-of-sequence id that the folder's configs name."""
        ids: set[int] = set()
        for file in (self.folder / "config.json", self.folder / "generation_config.json"):
            named = read_json(file).get("eos_token_id") if file.exists() else None
            ids.update([named] if isinstance(named, int) else named or [])
        return ids

    def imager(self, settings: ImageSettings) -> Imager | None:
        if not (own := self.architecture.vision):
            return None
        names = ("preprocessor_config.json", "processor_config.json")
        files = [read_json(self.folder / name) for name in names if (self.folder / name).exists()]
        found = (each.get("image_processor", each) for each in files)
        if not (stored := next((each for each in found if "image_mean" in each), None)):
            raise InputError(f"{self.name} has no {names[0]}, which says how to read images.")
        return Imager.of(own.family, own.kernel[-1], own.merge, stored, settings)

    @property
    def is_reward_model(self) -> bool:
        return SCORE_HEAD in self.tensors

    def check(self, abstract: Any, spare: tuple[str, ...] = ()) -> None:
        """Refuses files that hold other tensors than the `params` in `abstract`, and `spare`."""
        wanted = {}
        for path, leaf in jax.tree.leaves_with_path(abstract):
            shape = leaf.shape[1:] if is_stacked(path) else leaf.shape
            wanted.update(dict.fromkeys(stored_names(path, leaf, self.architecture), shape))
        for name, shape in wanted.items():
            if name not in self.tensors:
                raise InputError(f"{self.name} lacks the tensor {name}.")
            if (found := tuple(self.tensors[name].get_shape())) != shape:
                raise InputError(f"{self.name}: {name} is {found}, but config.json says {shape}.")
        for name in self.tensors.keys() - {*wanted, *spare}:
            if not name.endswith("rotary_emb.inv_freq") and not self._is_tied_copy(name):
                raise InputError(f"{self.name} holds a tensor that the decoder lacks: {name}.")

    def _is_tied_copy(self, name: str) -> bool:
        embedding = next(x for n, x in self.tensors.items() if n.endswith("embed_tokens.weight"))
        return name == LM_HEAD and np.array_equal(self.tensors[name][:1], embedding[:1])

    def load(self, abstract: Any) -> Any:
        """The `params` collection, shaped like `abstract`. A host reads only its own shards."""

        def load_leaf(path: Any, leaf: jax.ShapeDtypeStruct) -> jax.Array:
            views = [self.tensors[name] for name in stored_names(path, leaf, self.architecture)]

            def read(index: Any) -> np.ndarray:
                if is_stacked(path):
                    return np.stack([view[index[1:]] for view in views]).astype(leaf.dtype)
                return views[0][index].astype(leaf.dtype)

            return jax.make_array_from_callback(leaf.shape, leaf.sharding, read)

        return jax.tree.map_with_path(load_leaf, abstract)


def is_classifier(folder: Path) -> bool:
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    return any(
        name.endswith("ForSequenceClassification") for name in config.get("architectures") or ()
    )


def find_folder(name: str) -> Path:
    """A local folder, or that of a hub id with all but the weights downloaded."""
    local = Path(name).expanduser()
    return local if local.is_dir() else _download(name, _TEXT_FILES, quietly=True)


def open_pretrained(name: str, weights: bool = True) -> Pretrained:
    """Finds a folder, or downloads a hub id: its weights only once its architecture is known."""
    folder = find_folder(name)
    found = Pretrained(name, folder, _read_architecture(name, folder))
    if weights:
        found.fetch()
    return found


def architecture_of(name: str) -> Architecture:
    """Needs no weights, and for the models that shipped configs name, no download at all."""
    if (local := Path(name).expanduser()).is_dir():
        return _read_architecture(name, local)
    if name in (known := read_json(Path(__file__).with_name("architectures.json"))):
        return from_huggingface(known[name])
    return _read_architecture(name, _download(name, ["config.json"], quietly=True))


def _read_architecture(name: str, folder: Path) -> Architecture:
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} is not a Hugging Face model: it has no config.json.")
    return from_huggingface(read_json(folder / "config.json"))


def _download(
    name: str, patterns: list[str], revision: str | None = None, quietly: bool = False
) -> Path:
    if name.startswith((".", "~", os.sep)) or "://" in name:
        raise InputError(f"Unknown model {name!r}: there is no such local folder.")
    from huggingface_hub import hf_hub_download, snapshot_download, utils

    was_quiet = utils.are_progress_bars_disabled()
    if quietly and not was_quiet:
        utils.disable_progress_bars()
    try:
        # The commit is that of the config, as in transformers. A mirror's index may name another.
        revision = revision or Path(hf_hub_download(name, "config.json")).parent.name
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", 0)
        if status == 429 or status >= 500 or getattr(error, "errno", None) == errno.ENOSPC:
            raise RunError(f"{name} could not be downloaded this time: {reason}") from error
        raise InputError(
            f"Unknown model {name!r}: it is no folder, and the Hugging Face Hub did not serve it "
            f"({reason})"
        ) from error
    finally:
        if quietly and not was_quiet:
            utils.enable_progress_bars()


def read_json(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error
