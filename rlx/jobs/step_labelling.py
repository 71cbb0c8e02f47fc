"""Monte Carlo labels: a step is as good as the chance that the policy goes on from it correctly."""

import contextlib
import dataclasses
from typing import ClassVar

import jax
import numpy as np
from pydantic import PositiveInt

from rlx.data import solutions
from rlx.data.batches import Prompts
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.evals.policy import marks
from rlx.jobs import base
from rlx.jobs.base import Report
from rlx.jobs.labelling import Labelling, LabellingSettings, given_texts
from rlx.rewards.rollouts import Graded
from rlx.sampling.prefixes import Draft, drafts_of


@dataclasses.dataclass(frozen=True)
class StepLabellingSettings(LabellingSettings):
    job: str = "rlx.jobs.step_labelling:StepLabelling"
    sample: bool = True
    column: str = "labels"
    continuations: PositiveInt = 8  # From the end of each step.
    kind: solutions.LabelKind = "soft"
    eta: float = 1.0  # Of `regularized` labels: 0 is soft, and a large one is hard.

    @property
    def reads_steps(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        self.refuse_episodes(**{"step labelling: use recipes.labelling() with a tree": True})
        if not self.correct_channels:
            raise InputError("Step labels need a verifier among config.rewards.")
        if self.decoding or self.sampling.temperature == 0:
            raise InputError(
                "Step labels need random samples: no config.decoding, nor greedy ones."
            )


class StepLabelling(Labelling):
    """Writes a row for each solution. A prefix that several of a group share is tried once."""

    Settings: ClassVar[type[base.Settings]] = StepLabellingSettings
    settings: StepLabellingSettings

    def __init__(self, settings: StepLabellingSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        self.reader = self.reader if settings.sample else self.reader.checking(self._check_room)

    def label(
        self, prompts: Prompts, graded: Graded, key: jax.Array
    ) -> tuple[dict[int, list[Row]], Report]:
        settings, ids = self.settings, graded.rollouts.unpadded(graded.rollouts.steps)
        prefixes = [
            [
                [draft.first(end) for end in np.bincount(steps).cumsum()[:-1].tolist()]
                for draft, steps in zip(*pair, strict=True)
            ]
            for pair in zip(drafts_of(graded.rollouts), ids, strict=True)
        ]
        distinct = {(d.group, d.tokens): d for group in prefixes for own in group for d in own}
        tried, report = self._try(prompts, list(distinct.values()), key)
        tries = dict(zip(distinct, tried, strict=True))
        outcomes = marks(graded, settings.correct_channels)

        def row(b: int, g: int) -> Row:
            # Nothing follows the last step, so all its continuations are the solution itself.
            last, sample = np.full(settings.continuations, outcomes[b, g]), graded.samples[b][g]
            each = np.array([*(tries[b, prefix.tokens] for prefix in prefixes[b][g]), last])
            successes, trials = (each >= 1).sum(1).tolist(), (~np.isnan(each)).sum(1).tolist()
            counts = zip(successes, trials, strict=True)
            return solutions.unlabelled(dict(sample.row)) | {
                "steps": [settings.reply.start + sample.steps[0], *sample.steps[1:]],
                settings.column: [
                    solutions.value_label(*c, settings.kind, settings.eta) for c in counts
                ],
                "successes": successes,
                "trials": trials,
                solutions.OUTCOME: bool(successes[-1]) if trials[-1] else None,
                "finished": sample.finished,
            }

        return {b: [row(b, g) for g in range(len(prefixes[b]))] for b in prompts.rows}, report

    def _try(
        self, prompts: Prompts, prefixes: list[Draft], key: jax.Array
    ) -> tuple[np.ndarray, Report]:
        """The marks of each prefix's continuations."""
        settings, weights = self.settings, self.model.base
        if not prefixes:
            return np.zeros(0), Report({})
        writer, key = self.actor.writer(weights, prompts.tokens), jax.random.fold_in(key, 2**30)
        rollouts = writer.rollouts(writer.extend(prefixes, key, settings.continuations))
        own = prompts.take([prefix.group for prefix in prefixes])
        finish = self.actor.start_grading(own, rollouts, only=settings.correct_channels)
        graded = finish(weights, key)
        counts = {"prefixes": len(prefixes), "continued_tokens": int(writer.spent.sum())}
        faults = graded.faults(settings.grading.max_unscored)
        report = Report({}, counts=counts | graded.counts(), faults=faults)
        return marks(graded, settings.correct_channels), report

    def _check_room(self, row: Row) -> None:
        limit = self.settings.sampling.max_tokens
        for text in given_texts(row):
            if (length := len(self.model.chat.encode_part(text, ended=True))) > limit:
                raise InputError(
                    f"A completion has {length} tokens, so no continuation of its last steps "
                    f"could end within config.sampling.max_tokens={limit}. Raise that."
                )
