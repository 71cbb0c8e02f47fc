"""Scoring with a reward model or with judges.

A row with several completions gets a list of `rewards`, and its `reward` is the first.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.data.image_rows import attach
from rlx.data.labels import completions_of, is_blank
from rlx.data.prompts import with_prompt
from rlx.data.replies import split_steps
from rlx.data.rows import Row
from rlx.data.solutions import steps_of
from rlx.jobs.base import CommonSettings
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.run.rating.models import step_end_of
from rlx.run.rating.rater import Rater

_TOO_LONG = "it is too long for the model"


class ByModel:
    """From a process reward model, a solution gets `step_scores`, and the lowest as `reward`."""

    rows_at_once = 32

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self._trained = TrainedScorer.open(name, CommonSettings())
        self._in_steps = self._trained.scorer.settings.backbone.steps
        self._step_end = step_end_of(options, self._in_steps)

    def prepare(self, row: Row) -> Row:
        row = attach(with_prompt(row))
        if self._in_steps and is_blank(row.get("steps")) and isinstance(row.get("completion"), str):
            row["steps"] = split_steps(row["completion"], self._step_end)
        self._trained.scorer.example(row, steps_of(row) if self._in_steps else completions_of(row))
        return row

    def results(self, prepared: Sequence[Row]) -> Iterator[dict[str, Any]]:
        return (_of_steps if self._in_steps else _of_completions)(self._trained, prepared)


class ByJudges:
    """A pairwise judge needs several completions in a row."""

    rows_at_once = 32

    def __init__(self, rater: Rater) -> None:
        self._rater = rater

    def prepare(self, row: Row) -> Row:
        row = attach(with_prompt(row))
        self._rater.check(row, completions_of(row))
        return row

    def results(self, prepared: Sequence[Row]) -> Iterator[dict[str, Any]]:
        rater, texts = self._rater, list(map(completions_of, prepared))
        known = len(rater.errors)
        for row, own, scores in zip(prepared, texts, rater(prepared, texts).total, strict=True):
            causes = (rater.causes.get((str(row.get("prompt")), str(text))) for text in own)
            reasons = [*filter(None, causes), *rater.errors[known:], "it gave no score"]
            yield _result(scores[: len(own)], reasons[0])


def _result(scores: Any, reason: str) -> dict[str, Any]:
    rewards = _numbers(scores)
    result = {"reward": rewards[0]} | ({"rewards": rewards} if rewards[1:] else {})
    return result | ({"reason": reason} if None in rewards else {})


def _of_completions(trained: TrainedScorer, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    verdict, reason = trained(rows, list(map(completions_of, rows))), _TOO_LONG
    if verdict.gaps is not None:
        reason = f"this head only compares, and the row has no second completion, or {reason}"
    for row, own in zip(rows, verdict.rewards, strict=True):
        yield _result(own[: len(completions_of(row))], reason)


def _of_steps(trained: TrainedScorer, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    for verdict in trained.steps(rows, list(map(steps_of, rows))):
        chances: Any = _numbers((1 + np.tanh(np.asarray(verdict.rewards) / 2)) / 2)
        if None in chances:
            yield {"reward": None, "reason": _TOO_LONG}
        else:
            yield {"reward": min(chances), "step_scores": chances}


def _numbers(values: Any) -> list[Any]:
    return [float(str(x)) if math.isfinite(x) else None for x in values]
