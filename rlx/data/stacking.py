"""A batch of tokenised comparisons as arrays: their lengths, columns and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlx.data.comparisons import Example
from rlx.errors import InputError
from rlx.verdicts import Labels


def group_size(examples: Sequence[Example]) -> int:
    """Of a batch. Beyond a few, it is a power of two, so that few shapes are compiled."""
    most = max(len(example.completions) for example in examples)
    most = max(most, 16 if any(example.chained for example in examples) else 1)
    return most if most <= 6 else 1 << (most - 1).bit_length()


def to_power_of_two(examples: Sequence[Example]) -> list[Example]:
    """With empty groups added, for when the number of rows varies and each would be compiled."""
    return [*examples, *[Example()] * ((1 << (len(examples) - 1).bit_length()) - len(examples))]


def stack_lengths(examples: Sequence[Example], size: int) -> np.ndarray:
    lengths = np.zeros((len(examples), size), np.int32)
    for row, example in zip(lengths, examples, strict=True):
        row[: len(example.completions)] = list(map(len, example.completions))
    return lengths


def stack_predicted(examples: Sequence[Example], size: int) -> np.ndarray:
    """The number of each completion's tokens that have a log-prob."""
    lengths = stack_lengths(examples, size)
    for row, example in zip(lengths, examples, strict=True):
        row[: len(example.given)] -= np.array(example.given, np.int32)
    return np.maximum(lengths, 0)


def stack_columns(examples: Sequence[Example], size: int) -> dict[str, np.ndarray]:
    columns = {}
    for name in dict.fromkeys(name for example in examples for name in example.columns):
        values = {b: each.columns[name] for b, each in enumerate(examples) if each.columns}
        kinds = {isinstance(value, list) for value in values.values()}
        if len(kinds) > 1:
            raise InputError(f"`{name}` is a list in some rows and a number in others.")
        columns[name] = np.zeros((len(examples), size) if True in kinds else len(examples), "f4")
        for b, value in values.items():
            columns[name][(b, slice(len(value))) if isinstance(value, list) else b] = value
    return columns


def stack_labels(examples: Sequence[Example], size: int, step: int = 0) -> Labels:
    each = (len(examples), size)
    preferences, margins = np.zeros((2, *each, size), np.float32)
    scores, classes = np.full((2, *each), np.nan, np.float32)
    for b, labels in enumerate(example.labels for example in examples):
        scores[b, : len(labels.scores)] = np.array(labels.scores, np.float32)
        classes[b, : len(labels.classes)] = np.array(labels.classes, np.float32)
        for i, j, preference, margin in labels.pairs:
            preferences[b, i, j], margins[b, i, j] = preference, margin
    fields: dict[str, Any] = {
        "preferences": preferences,
        "margins": margins,
        "compared": preferences > 0,
        "scores": np.nan_to_num(scores),
        "scored": ~np.isnan(scores),
        "good": classes == 1,
        "classified": ~np.isnan(classes),
        "weights": np.array([example.labels.weight for example in examples], np.float32),
        "step": np.int32(step),
    }
    return Labels(**fields)
