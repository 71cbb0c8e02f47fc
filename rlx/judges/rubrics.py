"""Where rubrics come from, which criteria a reply meets, and how those are weighed.

A source of criteria is a component `(judging, **options)` that gives each group a rubric. An empty
one leaves the group unscored.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeInt, PositiveInt

from rlx.config import Component, Share
from rlx.data.columns import as_text, lookup, structured, with_plain_names
from rlx.data.labels import number
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.judges.cases import Case, Judging
from rlx.judges.parsers import Criterion
from rlx.judges.questions import form_of

__all__ = ["Rubric", "fixed", "generated", "given", "met", "read", "refined"]

Rubric = Sequence[Criterion]
"""The criteria for the replies to one prompt."""
Met = Float[np.ndarray, "G K"]
"""How far each reply meets each criterion. NaN where the judge failed."""
Pitfalls = Literal["subtract", "avoid"]

_TEXTS, _WEIGHTS = ("criterion", "text", "description"), ("weight", "points")


def given(judging: Judging, column: str = "rubric") -> list[Rubric]:
    """Each row's own rubric, from its `column`."""
    return [read(row, column) for row in judging.rows]


def fixed(judging: Judging, weights: dict[str, float]) -> list[Rubric]:
    """One rubric for every prompt. `weights` maps each criterion's text to its weight."""
    rubric = _usable([Criterion(text, weight) for text, weight in weights.items()], "weights")
    return [rubric] * len(judging.rows)


def generated(
    judging: Judging, writer: Component, fallback: Component | None = None
) -> list[Rubric]:
    """What a judge that lists criteria writes for each row, or if it fails, the `fallback`'s.

    Its template may show any column, such as a user's history. A greedy model that is not being
    trained is asked once in a run for each question.
    """
    cases = [
        Case(row, {}, about=tuple((b, g) for g in range(len(judging.replies[b]))))
        for b, row in enumerate(judging.rows)
    ]
    own, form = writer.options, form_of(writer)
    is_constant = own["model"] not in (None, "policy") and not own["temperature"]
    known = judging.memory.setdefault(own["model"], {}) if is_constant else {}
    keys = list(map(form.question, cases))
    new = [n for n, key in enumerate(keys) if key not in known]
    for n, written in zip(new, judging.ask(writer, [cases[n] for n in new]), strict=True):
        if criteria := next((each.criteria for each in written if each.criteria), None):
            known[keys[n]] = criteria
    spare = fallback(judging) if fallback else [()] * len(keys)
    return [known.get(key, other) for key, other in zip(keys, spare, strict=True)]


def refined(
    judging: Judging,
    criteria: Component,
    judge: Component,
    splitter: Component,
    most: NonNegativeInt = 2,
    depth: PositiveInt = 2,
    keep: Component | None = None,
    rejections: PositiveInt = 15,
) -> list[Rubric]:
    """Splits each criterion that over `most` of the group's replies meet, and then its parts.

    The `splitter` sees it as `{note}`, and those replies as `{replies}`. Its parts replace it, and
    share its weight. A part is rejected if the rubric has it, or unless the judge `keep` accepts it
    as the `{note}` beside the other `{criteria}`. A rubric is done after so many `rejections`.
    """
    rubrics = [list(rubric) for rubric in criteria(judging)]
    fresh, refused = [list(rubric) for rubric in rubrics], [0] * len(rubrics)
    for _ in range(depth):
        coarse = [
            (b, criterion, [*itertools.compress(judging.replies[b], column > 0.5)])
            for b, table in enumerate(met(judging, judge, fresh))
            for criterion, column in zip(fresh[b], table.T, strict=True)
            if (column > 0.5).sum() > most and refused[b] < rejections
        ]
        asked = [Case(judging.rows[b], {"note": c.text, "replies": own}) for b, c, own in coarse]
        proposed = [own[0].criteria for own in judging.ask(splitter, asked)]
        trials = [
            Case(judging.rows[b], {"note": part.text, "criteria": _others(rubrics[b], whole)})
            for (b, whole, _), parts in zip(coarse, proposed, strict=True)
            for part in parts
        ]
        votes = iter(judging.values(keep, trials) if keep else [np.ones(1)] * len(trials))
        fresh = [[] for _ in rubrics]
        for (b, whole, _), parts in zip(coarse, proposed, strict=True):
            known = {criterion.text for criterion in rubrics[b]}
            kept = [part for part in parts if next(votes)[0] > 0.5 and part.text not in known]
            refused[b] += len(parts) - len(kept)
            if kept:
                fresh[b] += (new := [Criterion(p.text, whole.weight / len(kept)) for p in kept])
                rubrics[b] = [each for each in rubrics[b] if each is not whole] + new
    return list(rubrics)


def read(row: Row, column: str = "rubric") -> Rubric:
    """The rubric in a row's `column`.

    A list of texts or of objects with a `criterion` and a `weight`, or text with one a line.
    """

    def criterion(entry: Any) -> Criterion:
        if not isinstance(entry, dict):
            return Criterion(as_text(entry).strip())
        own = {name: x for name, x in with_plain_names(entry).items() if x is not None}
        text = next((own[name] for name in _TEXTS if name in own), "")
        weight = next((own[name] for name in _WEIGHTS if name in own), 1)
        return Criterion(as_text(text).strip(), number(weight, "A criterion's weight"))

    listed = structured(lookup(row, column))
    if isinstance(listed, str) and listed.lstrip().startswith(("[{", '["', "['")):
        raise InputError(f"`{column}` begins like a list, but cannot be read as one.")
    if not isinstance(listed, list | dict):
        listed = [line for line in as_text(listed).splitlines() if line.strip()]
    return _usable([*map(criterion, [listed] if isinstance(listed, dict) else listed)], column)


def met(
    judging: Judging, judge: Component, rubrics: Sequence[Rubric], apart: bool = False
) -> list[Met]:
    """How far each reply meets each criterion of its group's rubric.

    By one question for each reply, or `apart`, one for each of its criteria too.
    """
    tables = [
        np.full((len(own), len(r)), np.nan) for own, r in zip(judging.replies, rubrics, strict=True)
    ]
    cases, cells = [], []
    for b, g in judging.places:
        texts = [criterion.text for criterion in rubrics[b]]
        for start in range(0, len(texts), size := 1 if apart else max(len(texts), 1)):
            shown = {"reply": judging.replies[b][g], "criteria": texts[start : start + size]}
            cases.append(Case(judging.rows[b], shown, size, ((b, g),)))
            cells.append(tables[b][g, start : start + size])
    for cell, values in zip(cells, judging.values(judge, cases), strict=True):
        cell[:] = values
    return tables


def score(
    table: Met, weights: Float[np.ndarray, " K"], pitfalls: Pitfalls = "subtract"
) -> Float[np.ndarray, " G"]:
    """The share of the weight that is earned, within 0 and 1.

    A pitfall's weight is lost by meeting it, or with `avoid`, earned by not meeting it.
    """
    if pitfalls == "avoid" or weights.max(initial=0) <= 0:
        table, weights = np.where(weights < 0, 1 - table, table), np.abs(weights)
    if not weights.any():
        return np.full(len(table), np.nan)
    return np.clip(table @ weights / weights[weights > 0].sum(), 0, 1)


def whitened(table: Met, ridge: float = 1e-3) -> Float[np.ndarray, " K"]:
    """Weights that count criteria which go together about once: covariance^(-1/2) times ones.

    They sum to 1, and may be negative. A constant criterion gets 0, or if all are, an equal share.
    """
    known = table[~np.isnan(table).any(1)]
    varies = np.ptp(known, axis=0) > 1e-9 if len(known) else np.zeros(table.shape[1], bool)
    if not varies.any():
        return np.full(table.shape[1], 1 / max(table.shape[1], 1))
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(known[:, varies].T, bias=True)))
    weights = np.zeros(table.shape[1])
    weights[varies] = vectors @ (vectors.sum(0) / np.sqrt(np.maximum(values, 0) + ridge))
    return weights / weights.sum()


def f_score(precision: Share, recall: Share, beta: float = 1.0) -> float:
    """Recall counts `beta` times as much as precision."""
    both = beta**2 * precision + recall
    return 0.0 if both == 0 else (1 + beta**2) * precision * recall / both


def _usable(rubric: Rubric, name: str) -> Rubric:
    if not all(each.text for each in rubric) or not any(each.weight for each in rubric):
        raise InputError(f"`{name}` needs criteria with a text, and some weight other than 0.")
    return rubric


def _others(rubric: Rubric, but: Criterion) -> list[str]:
    return [criterion.text for criterion in rubric if criterion is not but]
