"""The RL job: prompts -> rollouts -> scores -> advantages -> update."""

import contextlib
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from rlx import credit, losses
from rlx.config import Component
from rlx.credit import trees
from rlx.data.rows import Row
from rlx.jobs import base, queue, rl_evaluation, rl_report
from rlx.jobs.actor import Actor
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.collect import Collected, Collector
from rlx.jobs.feed import Feed
from rlx.jobs.online import OnlineModel
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.rl_state import State
from rlx.jobs.updates import Extras, Updater
from rlx.types import Rollouts, Scores


class RL:
    Settings: ClassVar[type[base.Settings]] = RLSettings

    def __init__(self, settings: RLSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.chain = settings, tuple(settings.credit.values())
        self.feed = Feed(settings, settings.evaluation)
        online = {name: OnlineModel(name, own, settings) for name, own in settings.online.items()}
        self.actor = Actor(settings, cleanup, online={n: m.trained for n, m in online.items()})
        self.model, self.layout = self.actor.model, self.actor.model.blueprint.layout
        self.collector = Collector(settings, self.actor, self.feed.batches(self.actor.reader))
        self.updater = Updater(settings, self.actor, online)
        self.evaluator = rl_evaluation.Evaluator(settings, self.actor, self.updater.policy)

    def step(self, state: State, step: int) -> tuple[State, Report]:
        self.model.meter.start()
        # Sample. The rewards start at once, in worker processes.
        sampled = self.collector.sample(state, step)
        # Meanwhile, the passes that credit and loss ask for, unless a filter may change the batch.
        extras = {} if self.settings.group_filter else self.updater.extras(state, sampled.rollouts)
        # Wait for the rewards, replace the groups that a filter refuses, and move on in the data.
        groups, state = self.collector.finish(sampled, state, step)
        if not (derive := self.settings.queue.derive):
            return self.learn(state, groups, extras, step)
        # New prompts come from the weights that wrote the samples, which the update uses up.
        rows = list(derive(self.updater.view("config.queue.derive", state, groups.sampled, step)))
        state, report = self.learn(state, groups, extras, step)
        return self._learn_from_queue(state, report, rows, step)

    def learn(
        self, state: State, groups: Collected, extras: Extras, step: int
    ) -> tuple[State, Report]:
        """From graded groups to the next state."""
        meter = self.model.meter
        extras = extras or self.updater.extras(state, groups.rollouts)
        with meter.phase("credit"):  # It is small, so every host computes it all, on one device.
            rollouts = groups.rollouts.replace(**extras)
            advantages, credit_state = jax.device_get(
                _assign_credit(self.chain, groups.scores, rollouts, jax.device_get(state.credit))
            )
            batch = losses.Batch(rollouts.replace(mask=rollouts.drawn), advantages, np.int32(step))
        with meter.phase("update"):
            state, updates = self.updater.update(state, groups, batch)
        report = rl_report.describe(self.settings, self.model, groups, batch, updates)
        return state.replace(credit=self.layout.put(credit_state)), report

    def _learn_from_queue(
        self, state: State, report: Report, rows: Sequence[Row], step: int
    ) -> tuple[State, Report]:
        """A further update, if the queue holds a batch. Its samples add no rows of their own."""
        buffer, prompts, counts = queue.advance(
            np.asarray(state.queue), rows, self.actor.reader, self.settings.batch_size
        )
        more = Report({})
        if prompts:
            key = key_for(self.settings.seed, Purpose.QUEUE, step)
            state, more = self.learn(state, self.collector.answer(state, prompts, key), {}, step)
        state = state.replace(queue=self.layout.put(buffer))
        return state, rl_report.with_queue(report, more, counts)

    def survey(self) -> None:
        self.actor.needs.check_sources(self.feed.stream.rows, self.feed.held_out)
        self.held_out = self.feed.survey(self.actor.reader, int(self.settings.sample_ahead))

    def evaluate(self, state: State) -> Report | None:
        return None if self.held_out is None else self.evaluator(state, self.held_out)

    def init(self) -> State:
        state = State(**self.updater.start(), **self.layout.put(self._bookkeeping()))
        return self.collector.prime(state)

    def abstract_state(self) -> State:
        small = jax.eval_shape(
            lambda: self._bookkeeping() | {"ahead": self.collector.blank_ahead()}
        )
        return State(**self.updater.abstract(), **self.layout.describe(small))

    def inputs(self) -> dict[str, str]:
        return self.actor.fingerprints() | self.updater.fingerprints() | self.feed.fingerprints()

    def _bookkeeping(self) -> dict[str, Any]:
        """The first values of the state's fields that hold no weights."""
        settings = self.settings
        fields = {"credit": credit.start(self.chain), "position": np.int32(0)}
        if settings.balance.solver:
            channels = settings.blank_advantages(settings.batch_size)
            fields["shares"] = np.zeros(len(channels), np.float32)
        if settings.queue.derive:
            fields["queue"] = np.zeros(settings.queue.capacity, np.uint8)
        return fields


@jax.jit
def _assign_credit(
    chain: tuple[Component, ...], scores: Scores, rollouts: Rollouts, states: tuple[Any, ...]
) -> tuple[Scores, tuple[Any, ...]]:
    advantages, states = credit.run(chain, scores, rollouts, states)
    is_tree = rollouts.inherited is not None
    return trees.count_once(advantages, rollouts) if is_tree else advantages, states
