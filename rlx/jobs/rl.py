"""The RL job: prompts -> rollouts -> scores -> advantages -> update."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, Int

from rlx import credit, losses
from rlx.config import Component
from rlx.evals.policy import summarize
from rlx.jobs import base, rl_report
from rlx.jobs.actor import Actor
from rlx.jobs.base import Purpose, Report, abstract_replicated, key_for
from rlx.jobs.collect import Ahead, Collected, Collector
from rlx.jobs.feed import Feed
from rlx.jobs.learner import Learner
from rlx.jobs.rl_settings import RLSettings
from rlx.meter import Meter
from rlx.models.layers import Blueprint
from rlx.types import Rollouts, Variables


class State(struct.PyTreeNode):
    params: Variables
    moments: Any  # The optimiser's state.
    critic: tuple[Variables, Any] | None  # Its own params and moments.
    credit: tuple[Any, ...]
    position: Int[Array, ""]  # In the stream of rows, over all hosts.
    ahead: Ahead | None = None


class RL:
    Settings: ClassVar[type[base.Settings]] = RLSettings

    def __init__(self, settings: RLSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.credit = settings, tuple(settings.credit.values())
        self.feed = Feed(settings, settings.evaluation)
        self.actor = Actor(settings, cleanup)
        self.model, self.layout = self.actor.model, self.actor.model.blueprint.layout
        self.collector = Collector(settings, self.actor, self.feed.batches(self.actor.reader))
        self.learner, self.critic = make_learners(settings, self.model.blueprint, self.model.meter)

    def survey(self) -> None:
        self.actor.check_sources(self.feed.stream.rows, self.feed.held_out)
        self.held_out = self.feed.survey(self.actor.reader, int(self.settings.sample_ahead))

    def step(self, state: State, step: int) -> tuple[State, Report]:
        settings, meter, weights = self.settings, self.model.meter, self.model.frozen | state.params
        meter.start()
        started, ahead, position = self.collector.start(
            weights, state.ahead, int(state.position), step
        )
        # These passes overlap the grading, unless a filter has yet to say which groups need them.
        extras = {} if settings.group_filter else self._extras(state, started.rollouts)
        groups, position = self.collector.finish(started, weights, position, step)
        if ahead and step < settings.steps:  # Only now, or a filter's refills would queue behind.
            self.collector.grade_ahead(ahead)
        extras = extras or self._extras(state, groups.rollouts)
        with meter.phase("credit"):
            batch, credit_state = self._assign_credit(state, groups, extras)
        with meter.phase("update"):
            (params, moments), updates = self._learn(
                self.learner, (state.params, state.moments), batch
            )
            critic, critic_updates = self._learn(self.critic, state.critic, batch)
        credit_state, reached = self.layout.put((credit_state, np.int32(position)))
        report = rl_report.describe(settings, groups, batch, updates, critic_updates, meter)
        if settings.samples_every and (step == 1 or step % settings.samples_every == 0):
            samples = rl_report.samples(self.model.chat, groups, batch)
            report = dataclasses.replace(report, samples=samples)
        return State(params, moments, critic, credit_state, reached, ahead), report

    def evaluate(self, state: State) -> Report | None:
        if self.held_out is None:
            return None
        settings, evaluation = self.settings, self.settings.evaluation
        temperature = evaluation.temperature
        rollouts = self.actor.sampler(
            self.model.frozen | state.params,
            self.held_out.tokens,
            key_for(settings.seed, Purpose.EVALUATE),
            group_size=evaluation.samples,
            temperature=settings.sampling.temperature if temperature is None else temperature,
        )
        graded = self.actor.grade(self.held_out, rollouts)
        metrics = summarize(graded, settings.correct_channels)
        metrics["dropped_prompts"] = self.held_out.dropped
        faults = graded.faults(settings.grading.max_unscored)
        score = None if faults else metrics["accuracy"]
        return Report(metrics, graded.records(), faults=faults, score=score)

    def init(self) -> State:
        start = (self.model.pretrained, key_for(self.settings.seed, Purpose.INITIALIZE))
        critic = self.critic.start(*start) if self.critic else None
        params, moments = self.learner.start(*start)
        ahead, position = None, 0
        if self.settings.sample_ahead:
            ahead, position = self.collector.sample_ahead(self.model.frozen | params, 0, step=1)
        credit_state, reached = self.layout.put((credit.start(self.credit), np.int32(position)))
        return State(params, moments, critic, credit_state, reached, ahead)

    def abstract_state(self) -> State:
        def small() -> tuple[Any, ...]:
            ahead = self.collector.blank_ahead() if self.settings.sample_ahead else None
            return credit.start(self.credit), np.int32(0), ahead

        critic = self.critic.abstract if self.critic else None
        return State(*self.learner.abstract, critic, *abstract_replicated(small, self.layout))

    def inputs(self) -> dict[str, str]:
        return {"model": self.model.pretrained.fingerprint(), **self.feed.fingerprints()}

    def _assign_credit(
        self, state: State, groups: Collected, extras: Mapping[str, Any]
    ) -> tuple[losses.Batch, Any]:
        scores, rollouts = groups.scores, groups.rollouts.replace(**extras)
        # Small, so every host computes it all, on one device.
        advantages, credit_state = jax.device_get(
            _run_credit(self.credit, scores, rollouts, jax.device_get(state.credit))
        )
        return losses.Batch(rollouts, advantages), credit_state

    def _extras(self, state: State, rollouts: Rollouts) -> dict[str, Any]:
        """The fields of the rollouts that cost a forward pass, as far as a component needs them."""
        wanted, frozen, extras = self.settings.extras, self.model.frozen, {}
        with self.model.meter.phase("score"):
            if "old_logprobs" in wanted:
                extras["old_logprobs"] = self.learner.predict(frozen | state.params, rollouts)
            if "reference_logprobs" in wanted:
                extras["reference_logprobs"] = self.learner.predict(self.model.base, rollouts)
            if self.critic and state.critic:
                extras["values"] = self.critic.predict(frozen | state.critic[0], rollouts)
        return extras

    def _learn(
        self, learner: Learner | None, state: Any, batch: losses.Batch
    ) -> tuple[Any, list[dict[str, float]]]:
        if learner is None:
            return None, []
        (params, moments), updates = state, []
        for minibatch in self.settings.epochs * _split(batch, self.settings.minibatches):
            if not minibatch.rollouts.mask.any():  # Momentum would move the weights all the same.
                continue
            params, moments, update = learner.update(params, moments, self.model.frozen, minibatch)
            updates.append(update)
        return (params, moments), updates


_run_credit = jax.jit(credit.run)


def make_learners(
    settings: RLSettings, blueprint: Blueprint, meter: Meter | None = None
) -> tuple[Learner, Learner | None]:
    """The policy's and the critic's."""
    compute, critic, temperature = settings.compute, settings.critic, settings.sampling.temperature
    # Samples that were drawn ahead come from the weights of a step ago.
    importance = Component(losses.truncated_importance) if settings.sample_ahead else None
    valuing = dataclasses.replace(blueprint, value_head=True)
    return (
        Learner(
            blueprint, compute, settings.loss, settings.optimizer, temperature, importance, meter
        ),
        Learner(valuing, compute, critic.loss, critic.optimizer, meter=meter) if critic else None,
    )


def _split(batch: losses.Batch, count: int) -> list[losses.Batch]:
    """Minibatches of whole groups."""

    def part(index: int, x: Any) -> Any:
        return np.split(x, count)[index] if np.ndim(x) else x

    return [jax.tree.map(functools.partial(part, index), batch) for index in range(count)]
