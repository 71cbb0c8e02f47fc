"""Supervised fine-tuning: the next-token loss on the assistant's tokens, over packed rows."""

import contextlib
import functools
import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from rlx import losses
from rlx.config import Component, Weighted
from rlx.data import demonstrations
from rlx.data.batches import PromptReader
from rlx.jobs import base
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.descent import Gradient, State, cosines, summarize
from rlx.jobs.feed import Feed, FeedSettings, HeldOutSettings
from rlx.jobs.learner import Learner
from rlx.jobs.model import Model
from rlx.losses.terms import check_supervised
from rlx.optimizers import adamw


@dataclass(frozen=True)
class SFTSettings(FeedSettings):
    job: str = "rlx.jobs.sft:SFT"
    turns: demonstrations.Turns = "auto"
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"cross_entropy": Component(losses.cross_entropy, weight=1.0)}
    )
    compare_terms: bool = False  # Logs the cosines between the terms' gradients, a pass for each.
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 2e-5}))
    evaluation: HeldOutSettings = field(default_factory=HeldOutSettings)

    def check(self) -> None:
        super().check()
        self.optimizer.check_call("config.optimizer")
        check_supervised("config.loss", self.loss, {"reference_logprobs"})


class SFT:
    Settings: ClassVar[type[base.Settings]] = SFTSettings

    def __init__(self, settings: SFTSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.feed = settings, Feed(settings, settings.evaluation)
        self.model = Model(settings, settings.prompts, settings.prompts.max_tokens)
        blueprint, self.layout = self.model.blueprint, self.model.blueprint.layout
        self.learner = Learner(
            blueprint, settings.compute, settings.loss, settings.optimizer, meter=self.model.meter
        )
        encode = functools.partial(demonstrations.encode, self.model.chat, settings.turns)
        self.reader = PromptReader(encode, settings.prompts, self.model, "conversation")
        self.batches = self.feed.batches(self.reader)

    def survey(self) -> None:
        self.held_out = self.feed.survey(self.reader)

    def step(self, state: State, step: int) -> tuple[State, Report]:
        settings, meter, position = self.settings, self.model.meter, int(state.position)
        meter.start()
        with meter.phase("data"):
            rows = self.batches.at(position)
            rollouts = demonstrations.as_rollouts(rows.encoded, settings.prompts.max_tokens)
        with meter.phase("update"):
            if losses.needs(settings.loss):
                reference = self.learner.predict(self.model.base, rollouts)
                rollouts = rollouts.replace(reference_logprobs=reference)
            gradient = self._gradient(state, losses.Batch(rollouts, {}, np.int32(step)))
            params, moments, update = self.learner.descend(state.params, state.moments, gradient)
        metrics, skipped, fault = summarize([update])
        tokens = int(rollouts.mask.sum())
        counts = {"dropped_prompts": rows.dropped, "skipped_updates": skipped, "tokens": tokens}
        faults = {"update": fault} if fault else {}
        report = Report(metrics | meter.read(tokens), counts=counts, faults=faults)
        reached = self.layout.put(np.int32(self.batches.after(position)))
        return State(params, moments, reached), report

    def _gradient(self, state: State, batch: losses.Batch) -> Gradient:
        learner = self.learner
        read_next = functools.partial(self.batches.read_next, int(state.position))
        find = functools.partial(
            learner.gradients, state.params, self.model.frozen, batch, read_next
        )
        if not self.settings.compare_terms:
            return find()
        parts = [find({name: term}) for name, term in learner.terms.items()]
        grads, metrics = learner.mix([(1.0, part) for part in parts])
        return Gradient(grads, metrics | cosines([*learner.terms], learner.inner_products(parts)))

    def evaluate(self, state: State) -> Report | None:
        if self.held_out is None:
            return None
        examples, size = self.held_out.encoded, self.settings.batch_size
        total = tokens = 0.0
        for start in range(0, len(examples), size):
            part = examples[start : start + size]
            rollouts = demonstrations.as_rollouts(part, self.settings.prompts.max_tokens)
            total -= float(self.learner.predict(self.model.frozen | state.params, rollouts).sum())
            tokens += int(rollouts.mask.sum())
        loss = total / tokens
        metrics = {"loss": loss, "perplexity": math.exp(min(loss, 700)), "tokens": tokens}
        return Report(metrics | {"dropped_prompts": self.held_out.dropped}, score=-loss)

    def init(self) -> State:
        key = key_for(self.settings.seed, Purpose.INITIALIZE)
        return State(*self.learner.start(self.model.pretrained, key), self.layout.put(np.int32(0)))

    def abstract_state(self) -> State:
        return State(*self.learner.abstract, self.layout.describe(np.int32(0)))

    def inputs(self) -> dict[str, str]:
        return {"model": self.model.pretrained.fingerprint(), **self.feed.fingerprints()}
