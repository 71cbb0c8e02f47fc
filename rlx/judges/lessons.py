"""Data steps that turn labelled replies into questions for a judge to learn from.

One of the first three lays a row out as a case, with its true `verdict`: a list of values from 0
to 1. Then `questions` makes that the row's prompt, for SFT, rejection sampling, RL or DPO.
"""

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import NonNegativeInt

from rlx.config import Component
from rlx.data import labels
from rlx.data.columns import as_text, lookup, structured
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.judges.asking import conversation
from rlx.judges.cases import FIELDS, Case
from rlx.judges.questions import form_of

__all__ = ["lists", "pairs", "questions", "replies"]


def pairs(rows: Iterable[Row], both_orders: bool = True, seed: NonNegativeInt = 0) -> Iterator[Row]:
    """Each pair that is no tie, as `first` and `second`: in both orders, or in one at random.

    The two orders follow each other, and share a `link`. `gap` is the first's lead in score, if
    known.
    """
    rng, links = random.Random(f"orders:{seed}"), itertools.count()
    for row in rows:
        texts, stated = _texts(row), labels.labels_of(row, frozenset({"pairs"}))
        for better, worse, preference, _ in stated.pairs:
            if preference == 0.5 or texts[better] == texts[worse]:
                continue
            orders, link = [(better, worse), (worse, better)], next(links)
            for i, j in orders if both_orders else [orders[rng.random() < 0.5]]:
                scores: Any = [stated.scores[n] for n in (i, j)] if stated.scores else [None]
                yield labels.unlabelled(row) | {
                    "first": texts[i],
                    "second": texts[j],
                    "verdict": [float(i == better)],
                    "link": link,
                    "gap": None if None in scores else scores[0] - scores[1],
                }


def replies(
    rows: Iterable[Row], linked: bool = False, low: float = 0.0, high: float = 1.0
) -> Iterator[Row]:
    """Each completion as a `reply`, with its score from `low` to `high`, or else its label.

    If `linked`, the two sides of each pair follow each other, with a `link`, and with a `side` of 1
    for the better and -1 for the worse.
    """
    links = itertools.count()
    for row in rows:
        texts, values = _texts(row), _values(row, low, high)
        cases = [
            labels.unlabelled(row) | {"reply": text, "verdict": [value]}
            for text, value in zip(texts, values, strict=True)
        ]
        if not linked:
            yield from (case for case, x in zip(cases, values, strict=True) if x is not None)
            continue
        for pair in labels.labels_of(row, frozenset({"pairs"})).pairs:
            link = next(links)
            for n, side in ((pair.better, 1), (pair.worse, -1)) if pair.preference > 0.5 else ():
                known = [float(side > 0) if values[n] is None else values[n]]
                yield cases[n] | {"verdict": known, "side": side, "link": link}


def lists(
    rows: Iterable[Row], low: float = 0.0, high: float = 1.0, seed: NonNegativeInt = 0
) -> Iterator[Row]:
    """A row's labelled completions as `replies`, in a random order."""
    rng = random.Random(f"lists:{seed}")
    for row in rows:
        each = zip(_texts(row), _values(row, low, high), strict=True)
        if known := sorted((p for p in each if p[1] is not None), key=lambda _: rng.random()):
            texts, values = map(list, zip(*known, strict=True))
            yield labels.unlabelled(row) | {"replies": texts, "verdict": values}


def questions(
    rows: Iterable[Row], judge: Component, critic: Component | None = None, seed: NonNegativeInt = 0
) -> Iterator[Row]:
    """Makes the judge's question each row's `prompt`, and keeps the old one as `request`.

    The `completion` is the right verdict, after any reasoning: the column `critique`, or what
    `critic(row, rng)` writes. A critic that also returns values states those instead.
    """
    form, rng = form_of(judge), random.Random(f"critic:{seed}")
    for row in rows:
        verdict = verdict_of(row)
        texts = {name: row[name] for name in FIELDS if name in form.fields and name in row}
        question = form.question(Case(row, texts, len(verdict)))
        written: Any = critic(row, rng) if critic else as_text(row.get("critique"))
        reasoning, stated = (written, verdict) if isinstance(written, str) else written
        if not critic and reasoning and not reasoning[-1].isspace():
            reasoning += "\n"
        answer = reasoning * bool(form.parser.mark) + form.parser.write(stated)
        shots = judge.options["shots"]
        asked = conversation(shots, question) if shots else question
        yield row | {"prompt": asked, "request": row.get("prompt"), "completion": answer}


def verdict_of(row: Row) -> list[float]:
    stated = structured(lookup(row, "verdict"))
    values = [
        labels.number(x, "A verdict") for x in (stated if isinstance(stated, list) else [stated])
    ]
    if not values or not all(0 <= value <= 1 for value in values):
        raise InputError(f"`verdict` should be numbers from 0 to 1, not {stated!r:.60}.")
    return values


def _texts(row: Row) -> list[str]:
    texts = labels.completions_of(row)
    if not all(isinstance(text, str) for text in texts):
        raise InputError("A judge reads text, but a completion is a list of messages.")
    return texts


def _values(row: Row, low: float, high: float) -> list[float | None]:
    stated = labels.labels_of(row)
    if not stated.scores:
        classes = stated.classes or [None] * len(labels.completions_of(row))
        return [None if good is None else float(good) for good in classes]
    for score in stated.scores:
        if score is not None and not low <= score <= high:
            raise InputError(f"The score {score:g} is not from low={low:g} to high={high:g}.")
    return [None if x is None else (x - low) / (high - low) for x in stated.scores]
