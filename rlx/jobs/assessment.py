"""How well rewards agree with labelled replies: `rlx eval` as a job, so that a sweep can run it."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import jax
import numpy as np
from pydantic import PositiveInt

from rlx import hosts
from rlx.config import Component
from rlx.data.labels import labels_of
from rlx.errors import InputError
from rlx.evals.benchmarks import Item, layouts, rules
from rlx.evals.benchmarks.tally import interval
from rlx.jobs import base
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.labelling import Labelling, LabellingSettings
from rlx.judges.matches import with_consistency
from rlx.rewards.rollouts import mean


@dataclasses.dataclass(frozen=True)
class AssessmentSettings(LabellingSettings):
    job: str = "rlx.jobs.assessment:Assessment"
    steps: Literal[0] = 0
    limit: PositiveInt | None = None  # Uses this many rows, the same for every seed.
    measures: dict[str, Component] = dataclasses.field(default_factory=dict)

    def check(self) -> None:
        super().check()
        if self.sample:
            raise InputError("An assessment scores the rows' own replies: unset config.sample.")
        for name, measure in self.measures.items():
            measure.check_call(f"config.measures.{name}", "items", "scores")


class Assessment(Labelling):
    Settings: ClassVar[type[base.Settings]] = AssessmentSettings
    settings: AssessmentSettings

    def survey(self) -> None:
        reader = self.reader.checking(lambda row: labels_of(row, frozenset({"pairs"})))
        self.prompts = reader.read_at_most(self.feed.stream.rows, self.settings.limit)

    def evaluate(self, state: Any) -> Report:  # type: ignore[override]
        settings, key = self.settings, key_for(self.settings.seed, Purpose.EVALUATE)
        items, scores, records = list[Item](), list[np.ndarray](), list[dict[str, Any]]()
        counts, faults = collections.Counter[str](), dict[str, str]()
        channels, total = collections.defaultdict[str, list[float]](list), len(self.prompts.encoded)
        for start in range(0, total, settings.batch_size):
            batch = self.prompts.take(range(start, min(start + settings.batch_size, total)))
            for part in self._by_size(batch):
                graded = self._grade(part, jax.random.fold_in(key, part.indices[0]))
                mine = {b: layouts.pairs(row, part.places[b]) for b, row in part.rows.items()}
                records += [r | {"group": r["group"] + len(items)} for r in graded.records()]
                items += hosts.merge(mine).values()
                scores += list(graded.totals)
                counts.update(graded.counts())
                faults |= graded.faults(settings.grading.max_unscored)
                for name, outcome in graded.outcomes.items():
                    channels[f"reward/{name}"] += outcome.values.ravel().tolist()
        metrics = summarize(items, scores) | {n: mean(np.array(x)) for n, x in channels.items()}
        for measure in settings.measures.values():
            metrics |= measure(items, scores)
        return Report(metrics | with_consistency(counts), records, faults=faults)


def summarize(items: Sequence[Item], scores: rules.Scores) -> dict[str, float]:
    """`best` is the share of rows whose top scores all go to replies that lose to no other."""

    def is_best(item: Item, own: np.ndarray) -> bool:
        top = np.flatnonzero(own == own.max())
        return len(top) > 0 and not {*top} & {worse for _, worse in item.pairs}

    ordered = [(item, own) for item, own in zip(items, scores, strict=True) if item.pairs]
    if not ordered:
        return {}
    figures = rules.pairs(*zip(*ordered, strict=True))
    low, high = interval(figures.pop("score"))
    return {
        **{name: float(estimate[0]) for name, estimate in figures.items()},
        "accuracy_low": low,
        "accuracy_high": high,
        "best": float(np.mean([is_best(*pair) for pair in ordered])),
    }
