"""Rejection sampling: a model's best samples, written as data for a later stage."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int
from pydantic import PositiveInt

from rlx import hosts
from rlx.errors import InputError
from rlx.evals.policy import correct
from rlx.jobs import base
from rlx.jobs.actor import Actor
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.collect import draw
from rlx.jobs.feed import Feed, FeedSettings
from rlx.rewards.rollouts import Graded


@dataclass(frozen=True)
class RejectionSettings(ActorSettings, FeedSettings):
    job: str = "rlx.jobs.rejection:RejectionSampling"
    accept: Literal["correct", "scored"] = "correct"  # Either way, a sample must have finished.
    keep: PositiveInt | None = 1  # Distinct samples for each prompt at most, by reward.

    MAY_CHANGE: ClassVar[tuple[str, ...]] = (*base.Settings.MAY_CHANGE, "grading")

    def check(self) -> None:
        super().check()
        self.refuse_episodes(**{"rejection sampling: use recipes.labelling()": True})
        if self.model.lora.rank:
            raise InputError("Rejection sampling trains nothing, so it takes no config.model.lora.")
        if self.accept == "correct" and not self.correct_channels:
            raise InputError("No reward says what is correct. Set config.accept to scored.")


class State(struct.PyTreeNode):
    position: Int[Array, ""]


class RejectionSampling:
    Settings: ClassVar[type[base.Settings]] = RejectionSettings

    def __init__(self, settings: RejectionSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.feed = settings, Feed(settings)
        self.actor = Actor(settings, cleanup, trains=False)
        self.model, self.layout = self.actor.model, self.actor.model.blueprint.layout
        self.batches = self.feed.batches(self.actor.reader)

    def survey(self) -> None:
        self.actor.needs.check_sources(self.feed.stream.rows)
        self.feed.survey(self.actor.reader)

    def step(self, state: State, step: int) -> tuple[State, Report]:
        settings, meter, position = self.settings, self.model.meter, int(state.position)
        meter.start()
        key = key_for(settings.seed, Purpose.SAMPLE, step)
        rollouts = draw(self.actor, self.batches, self.model.base, position, key)
        prompts = self.batches.at(position)
        with meter.phase("reward"):
            graded = self.actor.start_grading(prompts, rollouts)(self.model.base, key)
        is_correct = correct(graded, settings.correct_channels)
        accepted = np.asarray(rollouts.finished) & ~np.isnan(graded.totals)
        accepted &= is_correct | (settings.accept == "scored")
        mine = {
            b: list(_best(graded, b, accepted[b], settings.reply.start))[: settings.keep]
            for b in graded.samples
        }
        rows = [row for group in hosts.merge(mine).values() for row in group]

        times = meter.read(int(rollouts.mask.sum()))
        accuracy = {"accuracy": float(is_correct.mean())} if settings.correct_channels else {}
        report = Report(
            {**accuracy, **graded.metrics(), **times},
            counts={**graded.counts(), "dropped_prompts": prompts.dropped, "kept": len(rows)},
            faults=graded.faults(settings.grading.max_unscored),
            concerns={} if rows else {"empty": "no sample was good enough to keep"},
            rows=rows,
        )
        return State(self.layout.put(np.int32(self.batches.after(position)))), report

    def evaluate(self, state: State) -> None:
        return None

    def init(self) -> State:
        return State(self.layout.put(np.int32(0)))

    def abstract_state(self) -> State:
        return State(self.layout.describe(np.int32(0)))

    def inputs(self) -> dict[str, str]:
        return self.actor.fingerprints() | self.feed.fingerprints()


def _best(
    graded: Graded, b: int, accepted: Bool[np.ndarray, " G"], start: str
) -> Iterator[dict[str, Any]]:
    """A group's distinct accepted samples as rows, best first."""
    totals, seen = graded.totals[b], {""}
    for g in sorted(np.flatnonzero(accepted), key=lambda g: -totals[g]):
        sample = graded.samples[b][g]
        if sample.completion not in seen:
            seen.add(sample.completion)
            # The row's own conversation would pass for the one that was sampled.
            row = {name: value for name, value in sample.row.items() if name != "messages"}
            # Read back as it is, text that looks like a list of messages would become one.
            reply: Any = start + sample.completion
            if reply.lstrip().startswith("["):
                reply = [{"role": "assistant", "content": reply}]
            yield row | {"completion": reply, "reward": float(totals[g])}
