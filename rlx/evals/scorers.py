"""How well a scorer agrees with labels.

A measure, for `config.evaluation.measures`, is a function `(judged, **options)` that returns named
numbers. With `@scoring(...)` it gets costly features and `Column`s, as a term of the loss does.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from rlx.config import Share
from rlx.data.columns import as_text, lookup
from rlx.data.labels import completions_of
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.evals.estimators import bootstrap_interval
from rlx.verdicts import Labels, Verdict, scoring

__all__ = ["Judged", "length_correlation", "perplexity", "worst_groups"]

LOGGED_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Judged:
    """What a measure gets: the held-out rows, their labels and the scorer's verdict, in NumPy."""

    verdict: Verdict
    labels: Labels
    rows: Sequence[Row]

    @property
    def agreement(self) -> tuple[Float[np.ndarray, " B"], Float[np.ndarray, " B"]]:
        """For each row, the points won and possible: by its pairs, or if none has any, classes."""
        if (decided := np.asarray(self.labels.decided)).any():
            return _points(np.asarray(self.verdict.differences).mean(-1), decided)
        rewards = np.asarray(self.verdict.rewards)
        return _points(np.where(self.labels.good, rewards, -rewards), self.labels.classified)


def summarize(judged: Judged, by: str | None = None) -> dict[str, float]:
    """`accuracy` leaves out tied labels, and gives half a point for equal rewards.

    Its 95% interval resamples prompts. `longer_wins` is the accuracy of that rule, by tokens.
    """
    labels, found = judged.labels, dict[str, float]()
    rewards, lengths = np.asarray(judged.verdict.rewards), np.asarray(judged.verdict.seen.lengths)
    won, possible = judged.agreement
    if possible.any():
        prompts = np.unique([json.dumps(row["prompt"]) for row in judged.rows], return_inverse=True)
        totals, counts = (np.bincount(prompts[1], x) for x in (won, possible))
        found["accuracy"] = won.sum() / possible.sum()
        found["accuracy_low"], found["accuracy_high"] = bootstrap_interval(totals, counts)
    if (decided := np.asarray(labels.decided)).any():
        found["longer_wins"] = _points(lengths[:, :, None] - lengths[:, None], decided)[0].sum()
        found["longer_wins"] /= decided.sum()
        found["margin"] = np.asarray(judged.verdict.differences).mean(-1)[decided].mean()
        found["pairs"] = decided.sum()
    if (scored := np.asarray(labels.scored)).any():
        ranked = np.where(scored, rewards, -np.inf)
        best = scored & (ranked == ranked.max(1, keepdims=True))
        picked = (labels.scores * best).sum(1) / np.maximum(best.sum(1), 1)
        found["best_of_n"] = picked[scored.any(1)].mean()
        found["rmse"] = np.sqrt(((rewards - labels.scores)[scored] ** 2).mean())
    found["reward"], found["reward_std"] = rewards[lengths > 0].mean(), rewards[lengths > 0].std()
    names = np.array(tags(judged.rows, by) if by else [])
    for name in np.unique(names):
        if (count := possible[names == name].sum()) > 0:
            found[f"accuracy/{name}"] = won[names == name].sum() / count
    return {name: float(value) for name, value in found.items()}


def length_correlation(judged: Judged) -> dict[str, float]:
    """Pearson's correlation of the reward with the number of tokens."""
    lengths = np.asarray(judged.verdict.seen.lengths)
    pairs = np.stack([judged.verdict.rewards, lengths])[:, lengths > 0]
    has_spread = np.ptp(pairs, axis=1).all()
    return {"length_correlation": float(np.corrcoef(pairs)[0, 1]) if has_spread else np.nan}


@scoring(reads=("logprobs",))
def perplexity(judged: Judged) -> dict[str, float]:
    """The perplexity of the good completions, under the backbone as a language model."""
    seen, good = judged.verdict.seen, np.asarray(judged.labels.good)
    nats, tokens = -np.asarray(seen.logprobs)[good].sum(), np.asarray(seen.lengths)[good].sum()
    return {"perplexity": float(np.exp(nats / tokens)) if tokens else np.nan}


def worst_groups(judged: Judged, column: str = "user", share: Share = 0.1) -> dict[str, float]:
    """The mean accuracy of the `share` of `column`'s values that have the lowest, rounded up."""
    groups = np.unique([as_text(lookup(row, column)) for row in judged.rows], return_inverse=True)
    won, possible = (np.bincount(groups[1], x) for x in judged.agreement)
    each = np.sort(won[possible > 0] / possible[possible > 0])
    worst = each[: max(math.ceil(round(share * len(each), 9)), 1)]
    return {"worst_accuracy": float(worst.mean()) if len(worst) else np.nan}


def tags(rows: Iterable[Row], column: str) -> list[str]:
    try:
        return [as_text(lookup(row, column)) for row in rows]
    except InputError as error:
        raise InputError(f"config.evaluation.by: {error}") from None


def records(judged: Judged, places: Sequence[str]) -> list[dict[str, Any]]:
    """The first rows' completions with their rewards, for a log."""
    return [
        {
            "group": b,
            "row": places[b],
            "prompt": row["prompt"],
            "completion": as_text(completion),
            "length": int(judged.verdict.seen.lengths[b, g]),
            "reward": float(judged.verdict.rewards[b, g]),
        }
        for b, row in enumerate(judged.rows[:LOGGED_ROWS])
        for g, completion in enumerate(completions_of(row))
    ]


def _points(
    gaps: Float[np.ndarray, "B ..."], counted: Bool[Any, "B ..."]
) -> tuple[Float[np.ndarray, " B"], Float[np.ndarray, " B"]]:
    won = np.where(counted, (np.sign(gaps) + 1) / 2, 0)
    return won.reshape(len(won), -1).sum(1), np.reshape(counted, (len(won), -1)).sum(1)
