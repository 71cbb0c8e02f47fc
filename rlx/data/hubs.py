"""Rows from Hugging Face data sets and TensorFlow Datasets, through their own libraries."""

import contextlib
import importlib
import os
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from rlx.data.columns import brief_suggestion
from rlx.data.files import choose_split
from rlx.data.formats import ARROW_BATCH_ROWS, arrow_records
from rlx.data.rows import Record
from rlx.errors import InputError

# TFDS imports these lazily, and does not know their data sets, gsm8k among them, until it has.
_TFDS_FAMILIES = ("text", "question_answering", "summarization", "translate", "vision_language")


def hugging_face(location: str, split: str | None) -> Iterator[Record]:
    """`hf:name` or `hf:name:config`, where the name is a hub id or a copy of its repository."""
    datasets = _library("datasets", extra="hf")
    name, _, config = location.removeprefix("hf:").partition(":")
    name = os.path.expanduser(name)
    if any(os.path.isfile(f"{name}/{mark}") for mark in ("state.json", "dataset_dict.json")):
        return saved_hugging_face(name, split)
    with _refusals(location):
        return _split_records(datasets.load_dataset(name, config or None), location, split)


def saved_hugging_face(location: str, split: str | None) -> Iterator[Record]:
    """A folder that `save_to_disk` wrote."""
    datasets = _library("datasets", extra="hf")
    with _refusals(location):
        saved = datasets.load_from_disk(os.path.expanduser(location))
    if isinstance(saved, dict):
        return _split_records(saved, location, split)
    if split is not None:
        raise InputError(f"{location} was saved without splits, so it has no split {split!r}.")
    return arrow_records(saved.with_format("arrow").iter(ARROW_BATCH_ROWS), location)


def _split_records(splits: Any, location: str, split: str | None) -> Iterator[Record]:
    split = choose_split(location, split, list(map(str, splits)))
    batches = splits[split].with_format("arrow").iter(ARROW_BATCH_ROWS)
    return arrow_records(batches, f"{location}@{split}")


def tfds(location: str, split: str | None) -> Iterator[Record]:
    """`tfds:name`, prepared under `TFDS_DATA_DIR` as ArrayRecord, which needs no TensorFlow."""
    library = _library("tensorflow_datasets", extra="tfds")
    for family in _TFDS_FAMILIES:
        _library(f"tensorflow_datasets.{family}", extra="tfds")
    name = location.removeprefix("tfds:")
    visibility = library.core.visibility
    # Community data sets would be looked up over the network, and their code run.
    with _refusals(location), visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        try:
            builder = library.builder(name, file_format="array_record")
        except library.core.registered.DatasetNotFoundError:
            hint = brief_suggestion(name, library.list_builders())
            raise InputError(f"TensorFlow Datasets has no data set {name!r}. {hint}") from None
        if not builder.is_prepared():
            builder.download_and_prepare()
        split = choose_split(location, split, list(builder.info.splits))
        examples = builder.as_data_source(split)
    for index in range(len(examples)):
        yield f"{location}@{split}, row {index + 1}", _plain(examples[index])


def _plain(value: Any) -> Any:
    """TFDS gives text as bytes and numbers as NumPy's. Images and other tensors stay arrays."""
    if isinstance(value, np.generic | np.ndarray) and (value.ndim < 2 or value.dtype == object):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return value


_EXTRAS = {"hf": "datasets", "tfds": "tensorflow-datasets array_record importlib_resources"}


def _library(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"This data needs {name}, which cannot be imported ({error}). "
            f"It comes with the `{extra}` extra: pip install {_EXTRAS[extra]}"
        ) from error


@contextlib.contextmanager
def _refusals(location: str) -> Iterator[None]:
    """These libraries report a wrong name or a failed download with exceptions of any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 500)
        raise InputError(f"{location} cannot be loaded: {cause}") from error
