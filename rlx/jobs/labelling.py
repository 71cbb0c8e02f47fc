"""One pass over the data that scores completions, given or sampled, for a later stage."""

import collections
import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from rlx import hosts
from rlx.data.batches import Prompts
from rlx.data.labels import completions_of, unlabelled
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.jobs import base
from rlx.jobs.actor import Actor
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.feed import Feed, FeedSettings
from rlx.rewards.rollouts import Graded, mean


@dataclass(frozen=True)
class LabellingSettings(ActorSettings, FeedSettings):
    job: str = "rlx.jobs.labelling:Labelling"
    steps: PositiveInt = 1  # The parts into which the data is cut. A resumed run loses at most one.
    checkpoint_every: NonNegativeInt = 1
    shuffle: bool = False
    sample: bool = False  # Scores the model's own samples, in place of the rows' completions.
    column: str = "scores"  # Where the weighted sum of the rewards goes.

    MAY_CHANGE: ClassVar[tuple[str, ...]] = (
        *(key for key in base.Settings.MAY_CHANGE if key != "steps"),
        "grading",
    )

    def check(self) -> None:
        super().check()
        self.refuse_episodes(**{"given completions: set config.sample": not self.sample})
        if self.model.lora.rank or self.shuffle:
            raise InputError("Labelling trains nothing: it takes no model.lora, and no shuffle.")
        if not self.sample and (self.tree.branches or "entropy" in self.reply.splitter_reads):
            raise InputError("config.tree, and a splitter that reads entropy, need config.sample.")


class Labelling:
    """Its state is empty, since the step's number says which rows are next."""

    Settings: ClassVar[type[base.Settings]] = LabellingSettings

    def __init__(self, settings: LabellingSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.feed = settings, Feed(settings)
        self.actor = Actor(settings, cleanup, trains=False)
        self.model, self.layout = self.actor.model, self.actor.model.blueprint.layout
        self.reader = (
            self.actor.reader.checking(given_texts) if not settings.sample else self.actor.reader
        )

    def survey(self) -> None:
        self.actor.needs.check_sources(self.feed.stream.rows)
        self.reader.survey(self.feed.stream, len(self.feed.stream.rows))

    def step(self, state: Any, step: int) -> tuple[Any, Report]:
        settings, data, meter = self.settings, self.feed.stream.rows, self.model.meter
        meter.start()
        mine = range(len(data) * (step - 1) // settings.steps, len(data) * step // settings.steps)
        key, rows, totals = key_for(settings.seed, Purpose.SAMPLE, step), dict[int, list[Row]](), []
        counts, faults = collections.Counter[str](dropped_prompts=0), dict[str, str]()
        for start in range(0, len(mine), settings.batch_size):
            prompts = self.reader.read(data, mine[start : start + settings.batch_size])
            counts["dropped_prompts"] += prompts.dropped
            for part in self._by_size(prompts):
                own_key = jax.random.fold_in(key, part.indices[0])
                graded = self._grade(part, own_key)
                made, report = self.label(part, graded, own_key)
                rows |= hosts.merge({part.indices[b]: made[b] for b in part.rows})
                totals += graded.totals.ravel().tolist()
                counts.update(graded.counts())
                counts.update(report.counts)
                faults |= {**graded.faults(settings.grading.max_unscored), **report.faults}
        metrics = {"reward": mean(np.array(totals)), **meter.read(0)}
        labelled = [row for index in sorted(rows) for row in rows[index]]
        return state, Report(metrics, (), {**counts, "rows": len(labelled)}, faults, rows=labelled)

    def label(
        self, prompts: Prompts, graded: Graded, key: jax.Array
    ) -> tuple[dict[int, list[Row]], Report]:
        """The rows to write for each of this host's groups, and any further counts and faults."""
        return {b: [self._row(graded, b)] for b in prompts.rows}, Report({})

    def _by_size(self, prompts: Prompts) -> list[Prompts]:
        """Rewards see groups of one size."""
        if self.settings.sample:
            return [prompts] * bool(prompts.encoded)
        sizes = hosts.merge({b: len(given_texts(row)) for b, row in prompts.rows.items()})
        return [
            prompts.take([b for b in sizes if sizes[b] == size])
            for size in sorted({*sizes.values()})
        ]

    def _grade(self, prompts: Prompts, key: jax.Array) -> Graded:
        actor = self.actor
        if self.settings.sample:
            return actor.act(self.model.base, prompts, key)[1](self.model.base, key)
        texts = hosts.merge({b: given_texts(row) for b, row in prompts.rows.items()})
        return actor.grade_given(prompts, list(texts.values()), key)

    def _row(self, graded: Graded, b: int) -> Row:
        group, start = graded.samples[b], self.settings.reply.start
        row = dict(group[0].row)
        if self.settings.sample:
            row = unlabelled(row) | {
                "completions": [start + sample.completion for sample in group],
                "finished": [sample.finished for sample in group],
            }
        if group[0].turns:
            row["episodes"] = [[vars(turn) for turn in sample.turns] for sample in group]
        earlier = row["rewards"] if isinstance(row.get("rewards"), dict) else {}
        each = {name: outcome.values[b].tolist() for name, outcome in graded.outcomes.items()}
        items = {n: o.parts[b].tolist() for n, o in graded.outcomes.items() if o.level == "item"}  # type: ignore[index]
        row |= {"reward_items": items} if items else {}
        return row | {self.settings.column: graded.totals[b].tolist(), "rewards": earlier | each}

    def evaluate(self, state: Any) -> None:
        return None

    def init(self) -> Any:
        return self.layout.put({"begun": np.int32(1)})

    def abstract_state(self) -> Any:
        return self.layout.describe({"begun": np.int32(1)})

    def inputs(self) -> dict[str, str]:
        return self.actor.fingerprints() | self.feed.fingerprints()


def given_texts(row: Row) -> list[str]:
    texts = completions_of(row)
    if not all(isinstance(text, str) for text in texts):
        raise InputError("Rewards score text, but a completion is a list of messages.")
    return texts
