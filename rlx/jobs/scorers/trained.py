"""A trained scorer at work: a verdict on any rows and completions."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from rlx import hosts
from rlx.compiling import program
from rlx.data import stacking
from rlx.data.chat import Chat
from rlx.data.comparisons import Example
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.jobs.base import CommonSettings
from rlx.jobs.scorers.critic import Critic
from rlx.jobs.scorers.scorer import Scorer
from rlx.jobs.scorers.settings import inherit
from rlx.models import heads
from rlx.types import Rollouts, Variables
from rlx.verdicts import Features, Verdict, read_by

T = TypeVar("T")

_SOLUTIONS_AT_ONCE = 64  # For each data shard. One number, so that one shape is compiled.


class TrainedScorer:
    """Nothing is cut here, or a policy could hide text past the limit: too long gets NaN."""

    def __init__(self, scorer: Scorer, is_trained: bool = True) -> None:
        self.scorer, self.name = scorer, scorer.settings.model.name
        self._latest: dict[str, tuple[Variables, str, Any]] = {}
        self._critic = Critic(scorer)
        if is_trained and "reference" in read_by([scorer.head]):
            then, now = scorer.backbone.manifest.progress["inputs"], scorer.fingerprints()
            if then.get("reference", then["model"]) != now["reference"]:
                raise InputError(
                    f"{scorer.settings.reference} no longer holds the weights that were the "
                    f"reference of {self.name}."
                )

    @classmethod
    def open(cls, name: str, common: CommonSettings) -> "TrainedScorer":
        with hosts.failing_together():
            settings = inherit(name, common)
        trained = cls(Scorer(settings))
        trained.params  # noqa: B018 (a head that cannot be read is found before training)
        return trained

    @functools.cached_property
    def params(self) -> Variables:
        return {"head": self.scorer.layout.put(self.scorer.stored_head())}

    def using(self, params: Variables) -> "TrainedScorer":
        """With the weights of the moment, of a scorer that is being trained."""
        other = copy.copy(self)
        other.params = params
        return other

    def __call__(self, rows: Sequence[Row], completions: Sequence[Sequence[Any]]) -> Verdict:
        if self.scorer.settings.backbone.steps:
            raise InputError(
                f"{self.name} scores steps. Use rewards.process.process_reward, and for one "
                "number a sample, credit.reduce."
            )
        return self._remembered(self._score, rows, completions)

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> list[Verdict]:
        """A verdict for each solution, whose arrays begin with its steps."""
        if not self.scorer.settings.backbone.steps and self.scorer.head.fn is not heads.log_ratio:
            raise InputError(
                f"{self.name} scores whole completions. Use rewards.learned.reward_model, or see "
                "`rlx train prm`."
            )
        return self._remembered(self._score_steps, rows, solutions)

    def rescore(self, features: Features) -> Float[np.ndarray, "B G"]:
        """The head's rewards for a verdict's features, which the caller has changed."""
        layout, head = self.scorer.layout, self.scorer.head
        verdict = program(layout, heads.apply)(head, self.params["head"], layout.put(features))
        return np.where(np.asarray(features.exists), jax.device_get(verdict.rewards), np.nan)

    def log_ratios(self, rollouts: Rollouts, chat: Chat) -> Float[np.ndarray, "B G T"]:
        """Each token's part of an implicit reward. `chat` is that of the tokens."""
        scorer = self.scorer
        if scorer.head.fn is not heads.log_ratio:
            raise InputError(
                f"{self.name} has no reward for each token: that needs heads.log_ratio."
            )
        if chat.token_bytes != scorer.chat.token_bytes:
            raise InputError(
                f"{self.name} has another tokenizer than the policy. It can score steps, with "
                "rewards.process.process_reward."
            )
        return scorer.head.options.get("beta", 1.0) * scorer.log_ratios(self.params, rollouts)

    def _remembered(self, score: Callable[..., T], *arguments: Any) -> T:
        """Several rewards may ask about one batch, so the latest answer is kept."""
        latest, asked = self._latest.get(score.__name__), repr(arguments)
        if not latest or latest[0] is not self.params or latest[1] != asked:
            latest = self._latest[score.__name__] = (self.params, asked, score(*arguments))
        return latest[2]

    def _score_steps(
        self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]
    ) -> list[Verdict]:
        scorer, found = self.scorer, []
        with hosts.failing_together():
            places = hosts.share(range(len(rows)))
            mine = {b: scorer.example(rows[b], solutions[b], as_steps=True) for b in places}
        fitting = [
            example if len(example.longest) <= scorer.backbone.limit else Example(chained=True)
            for example in hosts.merge(mine).values()
        ]
        count = _SOLUTIONS_AT_ONCE * scorer.layout.shards("batch")
        for start in range(0, len(rows), count):
            own = solutions[start : start + count]
            examples = fitting[start : start + count] + [Example()] * (count - len(own))
            size = stacking.group_size([*examples, Example((), [()] * max(map(len, own)))])
            verdict = scorer.verdict(self.params, examples, size, scorer.read_fixed(examples, size))
            whole = _where(stacking.stack_lengths(examples, size) > 0, verdict)
            for b, steps in enumerate(own):
                found.append(jax.tree.map(operator.itemgetter((b, slice(len(steps)))), whole))
        return found

    def _score(self, rows: Sequence[Row], completions: Sequence[Sequence[Any]]) -> Verdict:
        if not self.scorer.settings.backbone.critique.request:
            return self._read(rows, completions, [()] * len(rows))
        written = self._critic(self.scorer.frozen | self.params, rows, completions)
        each = [self._read(rows, completions, critiques) for critiques in written]
        bare = (verdict.replace(features=None) for verdict in each)
        return jax.tree.map(lambda *x: np.mean(x, 0), *bare).replace(features=each[0].features)

    def _read(
        self,
        rows: Sequence[Row],
        completions: Sequence[Sequence[Any]],
        critiques: Sequence[Sequence[str]],
    ) -> Verdict:
        scorer = self.scorer
        with hosts.failing_together():
            places = hosts.share(range(len(rows)))
            mine = {
                b: scorer.example(rows[b], completions[b], critiques=critiques[b]) for b in places
            }
        examples = stacking.to_power_of_two(list(map(self._readable, hosts.merge(mine).values())))
        size = max(map(len, completions))
        verdict = scorer.verdict(self.params, examples, size, scorer.read_fixed(examples, size))
        exists = stacking.stack_lengths(examples, size) > 0
        if verdict.gaps is not None:  # Its rewards are relative to the others in the group.
            exists &= exists.sum(1, keepdims=True) > 1
        seen = verdict.seen.replace(mismatched=None)
        return jax.tree.map(
            lambda x: x[: len(rows)], _where(exists, verdict).replace(features=seen)
        )

    def _readable(self, example: Example) -> Example:
        room = self.scorer.backbone.limit - len(example.prompt)
        kept = [tokens if len(tokens) <= room else [] for tokens in example.completions]
        return example._replace(completions=kept, prompt=example.prompt if any(kept) else ())


def _where(exists: Bool[np.ndarray, "B G"], verdict: Verdict) -> Verdict:
    """With NaN elsewhere, and without its features."""

    def known(x: np.ndarray) -> np.ndarray:
        return np.where(exists.reshape(*exists.shape, *(1,) * (x.ndim - 2)), x, np.float32("nan"))

    return jax.tree.map(known, verdict.replace(features=None))
