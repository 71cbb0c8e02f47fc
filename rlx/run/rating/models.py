"""Raters that hold a model: a reward model, or the policy that a config's rewards read."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy import special

from rlx.data.prompts import NAMING_A_PROMPT
from rlx.data.replies import ReplySettings, check_step_end, split_steps
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.evals.signals import Table
from rlx.jobs.actor import Actor
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.models import heads
from rlx.rewards.protocol import is_stepwise
from rlx.run.rating.rater import (
    Groups,
    Rated,
    Rater,
    StepScores,
    batches,
    check_texts,
    padded,
    weights_of,
)


class Learned(Rater):
    """A reward model, or a DPO policy's log-ratio. A model of steps gives its lowest logit."""

    is_learned = True

    def __init__(
        self, config: ConfigDict, trained: TrainedScorer, options: Mapping[str, Any]
    ) -> None:
        super().__init__(config)
        self.trained, self._in_steps = trained, trained.scorer.settings.backbone.steps
        self._step_end = step_end_of(options, self._in_steps)

    def check(self, row: Row, texts: Sequence[Any]) -> None:
        if not row.get("prompt"):
            raise InputError(
                f"a reward model needs a `prompt`. The columns: {', '.join(row)}. {NAMING_A_PROMPT}"
            )
        if self._in_steps:
            check_texts(texts)
        self.trained.scorer.example(row, texts)

    def _rate(self, groups: Groups) -> Rated:
        states = None
        if self._in_steps:
            samples = [sample for group in groups for sample in group]
            cuts = [split_steps(sample.completion, self._step_end) for sample in samples]
            each = iter(self.trained.steps([dict(sample.row) for sample in samples], cuts))
            table = padded([[np.min(next(each).rewards) for _ in group] for group in groups])
        else:
            texts = [[sample.completion for sample in group] for group in groups]
            verdict = self.trained([dict(group[0].row) for group in groups], texts)
            table, states = np.asarray(verdict.rewards, float), np.array(verdict.seen.hidden[:, 0])
        missing = int(np.isfinite(table).sum()) < sum(map(len, groups))
        table = np.where(np.isfinite(table), table, np.nan)
        return Rated({"model": table}, {"model": 1.0}, ["too long for the model"] * missing, states)

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> StepScores:
        """The sigmoid of each step's reward."""
        if not self._in_steps and self.trained.scorer.head.fn is not heads.log_ratio:
            return list(map(special.expit, super().steps(rows, solutions)))
        texts = [[step + "\n" * (not self._in_steps) for step in own] for own in solutions]
        parts = (self.trained.steps(rows[some], texts[some]) for some in batches(len(rows), 64))
        return [special.expit(np.asarray(v.rewards, float)) for part in parts for v in part]


class Recipe(Rater):
    """A config's rewards, where some are batch rewards. They read its starting model."""

    def __init__(
        self, config: ConfigDict, settings: ActorSettings, cleanup: contextlib.ExitStack
    ) -> None:
        super().__init__(config)
        self.actor = Actor(settings, cleanup, trains=False)
        self.correct_channels = settings.correct_channels

    def check(self, row: Row, texts: Sequence[Any]) -> None:
        check_texts(texts)
        try:
            kept = self.actor.reader.read([row], [0]).encoded
        except InputError as error:
            raise InputError(str(error).removeprefix("row 1: ")) from None
        if not kept:
            raise InputError("the prompt is over config.prompts.max_tokens. Raise that.")

    def _rate(self, groups: Groups) -> Rated:
        actor, rows, sizes = self.actor, [dict(g[0].row) for g in groups], [*map(len, groups)]
        channels = collections.defaultdict[str, Table](lambda: padded([[]] * len(rows), max(sizes)))
        errors = []
        for size in sorted(set(sizes)):
            some = [b for b in range(len(rows)) if sizes[b] == size]
            texts = [[sample.completion for sample in groups[b]] for b in some]
            ended = np.array([[sample.finished for sample in groups[b]] for b in some])
            key = jax.random.key(actor.settings.seed)
            graded = actor.grade_given(actor.reader.read(rows, some), texts, key, ended)
            self.spent.update(graded.spent)
            for name, own in graded.outcomes.items():
                channels[name][some, :size] = np.where(own.applies, own.values, 0)
                errors += [f"{name}: {own.error}"] * bool(own.error)
        return Rated(dict(channels), weights_of(actor.settings), errors)

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> StepScores:
        if any(r.weight and is_stepwise(r) for r in self.actor.rewards.values()):
            raise InputError("The config cuts steps its own way. Name its model of steps instead.")
        return super().steps(rows, solutions)


def step_end_of(options: Mapping[str, Any], scores_steps: bool) -> str:
    if set(options) - ({"step_end"} if scores_steps else set()):
        raise InputError("A reward model takes no --option, but for a model of steps, step_end.")
    check_step_end(step_end := options.get("step_end", ReplySettings.step_end), "step_end")
    return step_end
