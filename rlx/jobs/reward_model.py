"""The jobs that train a scorer on labelled completions: a reward model, or a policy."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np

from rlx import hosts, losses
from rlx.config import Component, Weighted
from rlx.data import stacking
from rlx.data.batches import PromptReader, Prompts
from rlx.data.comparisons import Example
from rlx.errors import InputError
from rlx.evals import scorers as metrics
from rlx.jobs import base
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.descent import State, summarize
from rlx.jobs.feed import Feed, FeedSettings, HeldOutSettings
from rlx.jobs.scorers.cache import FeatureCache
from rlx.jobs.scorers.learner import ScorerLearner, check_loss, check_steps, encode
from rlx.jobs.scorers.scorer import Found, Scorer
from rlx.jobs.scorers.settings import ScorerSettings
from rlx.losses.terms import active
from rlx.optimizers import adamw
from rlx.verdicts import Verdict, read_by

_TALLIED = ("emptied_pairs", "identical_pairs", "truncated")


@dataclass(frozen=True)
class JudgingSettings(HeldOutSettings):
    by: str | None = None  # A column, for each of whose values accuracy is also given.
    measures: dict[str, Component] = field(default_factory=dict)


@dataclass(frozen=True)
class RewardModelSettings(ScorerSettings, FeedSettings):
    job: str = "rlx.jobs.reward_model:RewardModel"
    truncate: bool = True  # Cuts completions at `prompts.max_tokens`, which has the prompt too.
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"preference": Component(losses.bradley_terry, weight=1.0)}
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 1e-5}))
    evaluation: JudgingSettings = field(default_factory=JudgingSettings)

    STEPS: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        self.optimizer.check_call("config.optimizer")
        check_loss("config.loss", self.loss)
        if self.backbone.steps != self.STEPS:
            raise InputError(
                "config.backbone.steps is true for recipes.process_reward_model(), and only there."
            )
        check_steps("config.loss", self.loss, self.STEPS)
        for name, measure in self.evaluation.measures.items():
            measure.check_call(f"config.evaluation.measures.{name}", "judged")
        reads = read_by([self.head, *active(self.loss).values()])
        if "mismatched" in reads and self.batch_size < 2:
            raise InputError("The loss swaps prompts within a batch: raise config.batch_size.")
        if self.reference and "reference" not in reads:
            raise InputError("config.reference is set, but neither the head nor the loss reads it.")


class RewardModel:
    Settings: ClassVar[type[base.Settings]] = RewardModelSettings

    def __init__(self, settings: RewardModelSettings, cleanup: contextlib.ExitStack) -> None:
        settings.check()
        self.settings, self.feed = settings, Feed(settings, settings.evaluation)
        measures = [m for m in settings.evaluation.measures.values() if hasattr(m.fn, "demands")]
        self.scorer = scorer = Scorer(settings, [*active(settings.loss).values(), *measures])
        self.layout, self.meter = scorer.layout, scorer.backbone.meter
        limit = settings.prompts.max_tokens
        if limit > scorer.backbone.limit:
            raise InputError(
                f"config.prompts.max_tokens={limit} is over the model's {scorer.backbone.limit} "
                "positions."
            )
        each = functools.partial(encode, scorer, limit if settings.truncate else None)
        self.reader = PromptReader(each, settings.prompts, scorer.backbone, "conversation")
        self.batches, stream = self.feed.batches(self.reader), self.feed.stream
        read = functools.partial(self.reader.read, stream.rows)
        self.cache = FeatureCache(stream, settings.batch_size, read, scorer.read_fixed)

    @functools.cached_property
    def learner(self) -> ScorerLearner:
        like = self.batches.at(0).examples[0]
        return ScorerLearner(self.scorer, self.settings.loss, self.settings.optimizer, like)

    def survey(self) -> None:
        self.held_out = self.feed.survey(self.reader)
        if self.held_out and (by := self.settings.evaluation.by):
            with hosts.failing_together():
                metrics.tags(self.held_out.rows.values(), by)
        self.learner  # noqa: B018 (it refuses a head or a loss that cannot work)

    def step(self, state: State, step: int) -> tuple[State, Report]:
        scorer, meter, position = self.scorer, self.meter, int(state.position)
        meter.start()
        with meter.phase("data"):
            rows = self.batches.at(position)
        with meter.phase("score"):
            fixed = self.cache.of(rows) if scorer.is_frozen or "reference" in scorer.reads else {}
        with meter.phase("update"):
            key = key_for(self.settings.seed, Purpose.SAMPLE, step)
            read_next = functools.partial(self.batches.read_next, position)
            gradient = self.learner.gradients(
                state.params, rows.examples, fixed, key, step, read_next
            )
            params, moments, update = self.learner.descend(state.params, state.moments, gradient)
        means, skipped, fault = summarize([update])
        tokens = sum(len(each.prompt) + sum(map(len, each.completions)) for each in rows.examples)
        counts = {**_dropped(rows), "skipped_updates": skipped, "tokens": tokens}
        idle = {"idle": "the gradient was 0, so the labels taught nothing"}
        report = Report(
            means | meter.read(tokens),
            counts=counts,
            faults={"update": fault} if fault else {},
            concerns={} if means["grad_norm"] else idle,
        )
        reached = self.layout.put(np.int32(self.batches.after(position)))
        return State(params, moments, reached), report

    def evaluate(self, state: State) -> Report | None:
        if self.held_out is None:
            return None
        examples, own = self.held_out.examples, self.settings.evaluation
        size, verdicts, losses = stacking.group_size(examples), list[Verdict](), []
        for part, fixed in self._held_out_batches:
            fixed = fixed | self.learner.mismatched(state.params, part, size)
            verdict = self.scorer.verdict(state.params, part, size, fixed)
            loss = self.learner.loss(verdict, stacking.stack_labels(part, size))["loss"]
            losses.append((loss, sum(bool(example.completions) for example in part)))
            verdicts.append(verdict.replace(features=verdict.seen.replace(mismatched=None)))
        whole = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(examples)], *verdicts)
        rows = list(hosts.merge(self.held_out.rows).values())
        judged = metrics.Judged(whole, stacking.stack_labels(examples, size), rows)
        found, records = self.describe(judged, list(hosts.merge(self.held_out.places).values()))
        found["loss"] = sum(loss * count for loss, count in losses) / len(examples)
        for measure in own.measures.values():
            found |= measure(judged)
        is_sound = np.isfinite(whole.rewards).all()
        return Report(
            found | _dropped(self.held_out),
            records,
            faults={} if is_sound else {"reward": "some rewards are not finite"},
            score=found.get("f1", found.get("accuracy", -found["loss"])) if is_sound else None,
        )

    def describe(
        self, judged: metrics.Judged, places: Sequence[str]
    ) -> tuple[dict[str, float], list[dict[str, Any]]]:
        """The metrics of the held-out rows, and their records for a log."""
        found = metrics.summarize(judged, self.settings.evaluation.by)
        return found, metrics.records(judged, places)

    @functools.cached_property
    def _held_out_batches(self) -> list[tuple[Sequence[Example], Found]]:
        """All of one shape, with the features that no training changes."""
        assert self.held_out
        examples, count = self.held_out.examples, self.settings.batch_size
        size, filled = stacking.group_size(examples), examples + [Example()] * count
        parts = [filled[start : start + count] for start in range(0, len(examples), count)]
        return [(part, self.scorer.read_fixed(part, size)) for part in parts]

    def init(self) -> State:
        params, moments = self.learner.start(key_for(self.settings.seed, Purpose.INITIALIZE))
        return State(params, moments, self.layout.put(np.int32(0)))

    def abstract_state(self) -> State:
        return State(*self.learner.abstract, self.layout.describe(np.int32(0)))

    def inputs(self) -> dict[str, str]:
        return self.scorer.fingerprints() | self.feed.fingerprints()


def _dropped(rows: Prompts) -> dict[str, Any]:
    return {"dropped_prompts": rows.dropped, **{name: rows.tally[name] for name in _TALLIED}}
