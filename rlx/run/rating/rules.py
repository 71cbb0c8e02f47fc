"""Raters for rewards that need no policy: host rewards, and judges beside them."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rlx.config import Component
from rlx.config.components import parameters
from rlx.data.rows import Row
from rlx.jobs.actor import NONE
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.judges import JudgeModels, row_checks
from rlx.judges import Judging
from rlx.rewards import Grader, judged
from rlx.rewards.grader import covers
from rlx.rewards.protocol import is_batch, is_judged, is_stepwise, reads_steps
from rlx.rewards.rollouts import mean
from rlx.run.rating.framing import framing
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

logger = logging.getLogger("rlx")


class Rules(Rater):
    """Host rewards."""

    def __init__(
        self, config: ConfigDict, settings: ActorSettings, cleanup: contextlib.ExitStack
    ) -> None:
        super().__init__(config)
        self.settings, self.correct_channels = settings, settings.correct_channels
        rules = {name: reward for name, reward in settings.rewards.items() if not is_batch(reward)}
        sources = {name: own for name, own in settings.reward_sources.items() if name in rules}
        grader = Grader(rules, settings.grading.timeout, settings.grading.workers, sources)
        self.grader = cleanup.enter_context(grader)
        self._framed = framing(config, rules.values())
        self._cuts = any(map(reads_steps, settings.rewards.values()))
        self._reads_length = any("length" in parameters(r.fn) for r in settings.rewards.values())

    def check(self, row: Row, texts: Sequence[Any]) -> None:
        check_texts(texts)
        self.grader.check(self._framed(row))
        if self._reads_length and not self.count_tokens:
            logger.warning("A reward reads `length`. With no tokenizer, words stand for tokens.")
            self._reads_length = False

    def _rate(self, groups: Groups) -> Rated:
        rows, cut = (self._framed(dict(group[0].row)) for group in groups), self.settings.reply.cut
        pairs = zip(rows, groups, strict=True)
        samples = [dataclasses.replace(own, row=row) for row, group in pairs for own in group]
        if self._cuts:
            samples = [dataclasses.replace(s, cut=cut(s.completion).texts) for s in samples]
        grades, ends = self.grader.grade(samples), np.cumsum([*map(len, groups)])[:-1]
        return Rated(
            {
                name: padded(np.split(np.where(own.applies, own.values, 0), ends))
                for name, own in grades.items()
            },
            weights_of(self.settings),
            [f"{name}: {e}" for name, own in grades.items() for e in own.errors if e],
        )

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> StepScores:
        first, *others = (name for name, weight in weights_of(self.settings).items() if weight)
        if others or not is_stepwise(self.settings.rewards[first]):
            return super().steps(rows, solutions)
        samples = [
            dataclasses.replace(self.sample(self._framed(row), "\n".join(own)), cut=own)
            for row, own in zip(rows, solutions, strict=True)
        ]
        grades = self.grader.grade(samples, [first])[first]
        self.errors += [f"{first}: {error}" for error in grades.errors if error]
        lists = zip(grades.items, solutions, strict=True)
        return [np.array(items or [np.nan] * len(own)) for items, own in lists]


class Judged(Rules):
    """Judges that need no policy, beside any host rewards. Step values count as their mean."""

    is_learned = True

    def __init__(
        self, config: ConfigDict, settings: ActorSettings, cleanup: contextlib.ExitStack
    ) -> None:
        super().__init__(config, settings, cleanup)
        self.rewards = {name: r for name, r in settings.rewards.items() if is_judged(r)}
        users, endpoints = settings.model_users, settings.grading.endpoints
        backend = functools.partial(JudgeModels(users, settings, endpoints, cleanup).backend, {})
        rng, unused = np.random.default_rng(settings.seed), NONE.__getitem__
        self._blank = Judging([], [], [], backend, unused, rng, settings.seed, counts=self.spent)
        self._checks = {name: row_checks(reward) for name, reward in self.rewards.items()}

    def check(self, row: Row, texts: Sequence[Any]) -> None:
        super().check(row, texts)
        for name, checks in self._checks.items():
            for check in checks if covers(self.settings.reward_sources, name, row) else ():
                check(row)

    def compare_with_first(self, anchors: int) -> None:
        for name, own in self.rewards.items():
            if own.fn is judged.win_rate and not own.options["anchors"]:
                options = {**own.options, "anchors": anchors}
                self.rewards[name] = dataclasses.replace(own, options=options)

    def _rate(self, groups: Groups) -> Rated:
        rated = super()._rate(groups)
        cut, sources = self.settings.reply.cut, self.settings.reward_sources
        for name, reward in self.rewards.items():
            found = [[0.0] * len(group) for group in groups]
            covered = [b for b, group in enumerate(groups) if covers(sources, name, group[0].row)]
            rows = [dict(groups[b][0].row) for b in covered]
            solutions = [[cut(sample.completion).texts for sample in groups[b]] for b in covered]
            answers = self._ask(reward, rows, solutions) if covered else ()
            for b, own in zip(covered, answers, strict=True):
                found[b] = [mean(np.array(each, float).ravel()) for each in own[: len(groups[b])]]
            rated.channels[name] = padded(found)
        return rated

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> StepScores:
        first, *others = (reward for reward in self.settings.rewards.values() if reward.weight)
        if others or not is_stepwise(first) or not is_judged(first):
            return Rater.steps(self, rows, solutions)
        asked = (self._ask(first, rows[n], [[s] for s in solutions[n]]) for n in batches(len(rows)))
        lists = zip((own for part in asked for (own,) in part), solutions, strict=True)
        return [np.array(values or [np.nan] * len(own)) for values, own in lists]

    def _ask(
        self, reward: Component, rows: Sequence[Row], solutions: Sequence[Sequence[Sequence[str]]]
    ) -> Any:
        replies = [list(map("".join, group)) for group in solutions]
        own = dataclasses.replace(
            self._blank, rows=rows, replies=replies, solutions=solutions, notes={}, failures={}
        )
        found = reward(own)
        self.errors += own.failures.values()
        for (b, g), cause in own.failures.items():
            for reply in replies[b][g : g + 1]:  # A rival from a column is no reply.
                self.causes[str(rows[b].get("prompt")), reply] = cause
        return found
