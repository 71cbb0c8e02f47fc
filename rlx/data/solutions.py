"""Rows that hold one solution in steps, and data steps that make and relabel them.

- `steps`, or as in TRL `completions`, with `labels`: for each, true, false, a chance or null
- `steps` with the place of the first wrong one, as `label` (-1 for none) or as `mistake_index`
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from rlx.data import labels
from rlx.data.columns import as_text, structured
from rlx.data.labels import Labelled, is_blank, plain_label
from rlx.data.replies import ReplySettings, check_step_end, split_steps
from rlx.data.rows import Row
from rlx.errors import InputError

__all__ = [
    "OUTCOME",
    "LabelKind",
    "first_error",
    "in_steps",
    "relabel",
    "step_labels",
    "steps_of",
    "unlabelled",
]

OUTCOME = "final_answer_correct"
"""The column that says whether a solution ends in the right answer."""

LabelKind = Literal["hard", "soft", "regularized"]
"""How the share of correct continuations becomes a step's label."""

_WORDS = {"true": 1.0, "false": 0.0}


def steps_of(row: Row) -> list[str]:
    """The texts of a row's steps. If `steps` is plain text, each of its lines is one."""
    column = next((name for name in ("steps", "completions") if not is_blank(row.get(name))), None)
    if column is None:
        hint = " Cut a `completion` with data.solutions.in_steps." * ("completion" in row)
        raise InputError(f"The row has no `steps` or `completions`: only {', '.join(row)}.{hint}")
    steps = structured(row[column])
    if column == "steps" and isinstance(steps, str) and not steps.lstrip().startswith("["):
        steps = [line for line in steps.splitlines() if line.strip()]
    is_flat = isinstance(steps, list) and not any(isinstance(s, list | dict | None) for s in steps)
    if not is_flat or not steps:
        raise InputError(
            f'`{column}` should be a list of one or more texts, such as ["a", "b"], '
            f"not {steps!r:.60}."
        )
    return list(map(as_text, steps))


def step_labels(row: Row) -> list[float | None]:
    """The chance that each step is right. Those after a first error have none."""
    count = len(steps_of(row))
    if not is_blank(row.get("labels")):
        stated = structured(row["labels"])
        if not isinstance(stated, list) or len(stated) != count:
            raise InputError(f"`labels` should be a list of {count}, one a step: {stated!r:.60}.")
        return [_chance(label, "A step's label") for label in stated]
    if not is_blank(row.get("label")):
        column, place = "label", plain_label(row["label"])
    elif "mistake_index" in row:
        column, place = "mistake_index", plain_label(row["mistake_index"]) or "-1"
    else:
        return [None] * count
    if place not in map(str, range(-1, count)):
        raise InputError(
            f"`{column}` should be the place of the first wrong step, from 0 to {count - 1}, or -1 "
            f"for none, not {row[column]!r:.60}. Whether the answer is right goes in `{OUTCOME}`."
        )
    return [1.0] * count if place == "-1" else [*[1.0] * int(place), 0.0, *[None] * count][:count]


def first_error(row: Row) -> int | None:
    """The place of a row's first wrong step: -1 if there is none, and None without labels."""
    known = {n: chance for n, chance in enumerate(step_labels(row)) if chance is not None}
    return next((n for n, chance in known.items() if chance < 0.5), -1) if known else None


def outcome(row: Row) -> float | None:
    return _chance(row.get(OUTCOME), f"`{OUTCOME}`")


def labels_of(row: Row, needed: bool) -> Labelled:
    """Each step's chance as its score, and as its class whether that is one half or more."""
    chances = tuple(step_labels(row))
    if needed and is_blank(row.get("labels")) and chances[0] is None:
        raise InputError(
            "The loss needs `labels`, one for each step, or the first wrong step as `label` or "
            f"`mistake_index`. The row's columns: {', '.join(row)}."
        )
    classes = tuple(None if chance is None else chance >= 0.5 for chance in chances)
    return Labelled((), chances, classes, labels.weight_of(row))


def unlabelled(row: Row) -> Row:
    """The row without its solution and all that it says of that."""
    stale = ("steps", "successes", "trials", "mistake_index", OUTCOME)
    return {name: value for name, value in labels.unlabelled(row).items() if name not in stale}


def value_label(successes: float, trials: float, kind: LabelKind, eta: float) -> float | None:
    """From the share p of correct continuations: p > 0, p, or ln(1 - p + p e^eta) / eta."""
    if not trials > 0:
        return None
    if not 0 <= (p := successes / trials) <= 1:
        raise InputError(f"{successes:g} successes cannot come from {trials:g} trials.")
    if kind == "hard" or p in (0, 1):
        return float(p > 0)
    if kind == "soft" or abs(eta) < 1e-6:
        return p
    return float(np.logaddexp(math.log1p(-p), math.log(p) + eta) / eta)


def relabel(rows: Iterable[Row], kind: LabelKind = "soft", eta: float = 1.0) -> Iterator[Row]:
    """Makes `labels` anew from the counts in `successes` and `trials`."""
    for row in rows:
        count = len(steps_of(row))
        for column in ("successes", "trials"):
            labels.listed(row, column, count)
        counts: Any = (labels.numbers(row, column) for column in ("successes", "trials"))
        yield row | {"labels": [value_label(k, n, kind, eta) for k, n in zip(*counts, strict=True)]}


def in_steps(rows: Iterable[Row], step_end: str = ReplySettings.step_end) -> Iterator[Row]:
    """A row for each whole completion. It is correct by its label, or by a score of 1 or more."""
    check_step_end(step_end, "`step_end`")
    for row in rows:
        stated = labels.labels_of(row)
        marks = stated.classes or [None if x is None else x >= 1 for x in stated.scores]
        for n, text in enumerate(labels.completions_of(row)):
            if not isinstance(text, str):
                raise InputError("only text has steps, but a completion is a list of messages.")
            known = {OUTCOME: marks[n] if marks else outcome(row)}
            if not marks or marks[n] is not None:
                yield unlabelled(row) | {"steps": split_steps(text, step_end)} | known


def _chance(value: Any, what: str) -> float | None:
    if is_blank(value):
        return None
    word = plain_label(value)
    if not 0 <= (chance := _WORDS[word] if word in _WORDS else labels.number(value, what)) <= 1:
        raise InputError(f"{what} should be true, false, or from 0 to 1, not {value!r:.60}.")
    return chance
