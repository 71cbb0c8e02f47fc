"""What a strategy works with."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Bool, Float

from rlx.config import Component
from rlx.data.rows import Row
from rlx.evals.policy import marks
from rlx.judges import Judging
from rlx.rewards import Sample
from rlx.rewards.grader import covers
from rlx.rewards.rollouts import Graded
from rlx.rewards.votes import vote
from rlx.sampling import Draft, Writer

How = Literal["min", "mean", "product", "last", "sum", "max"]
"""From the scores of a draft's steps to one."""
Candidates = Sequence[Sequence[Draft]]
"""For each prompt, any number."""

_REDUCE: dict[str, Callable[[Any], Any]] = {
    "min": np.min,
    "mean": np.mean,
    "product": np.prod,
    "sum": np.sum,
    "max": np.max,
    "last": lambda scores: scores[-1],
}


@dataclasses.dataclass
class Search:
    """What a strategy gets: the policy on some prompts, and the rewards.

    Every host must do the same with it.
    """

    writer: Writer  # It counts the tokens.
    rows: Sequence[Row]
    rewards: Mapping[str, Component]
    sources: Mapping[str, Sequence[str]]
    correct_channels: tuple[str, ...]
    grade: Callable[[Sequence[Draft], Sequence[str]], Graded]  # Each is a group, by those rewards.
    root_key: jax.Array
    turns: int = 0
    asked: dict[str, set[Hashable]] = dataclasses.field(default_factory=dict)  # By this strategy.
    # Shared by all strategies. Each is still charged as if it were alone.
    known: dict[Hashable, np.ndarray] = dataclasses.field(default_factory=dict)
    pool: list[list[Draft]] = dataclasses.field(default_factory=list)
    judging: Judging | None = None  # Without replies.

    def key(self) -> jax.Array:
        """A new one each time."""
        self.turns += 1
        return jax.random.fold_in(self.root_key, self.turns)

    def sample(self, n: int) -> list[list[Draft]]:
        """The first `n` whole replies to each prompt, which are the same for every strategy."""
        before = self.writer.spent.copy()
        if not self.pool or len(self.pool[0]) < n:
            self.pool[:] = self.writer.extend(self.writer.roots, self.root_key, n)
        self.writer.spent = before + [sum(len(d.tokens) for d in own[:n]) for own in self.pool]
        return [own[:n] for own in self.pool]

    def judged(self, groups: Candidates) -> Judging:
        """These drafts, for the judges among the strategy's options."""
        assert self.judging
        replies = [list(map(self.writer.text, group)) for group in groups]
        solutions = [[self.writer.steps(draft).texts for draft in group] for group in groups]
        return dataclasses.replace(self.judging, replies=replies, solutions=solutions)

    def step_scores(self, by: str, groups: Candidates) -> list[list[Float[np.ndarray, " S"]]]:
        """A reward for whole samples gives one. A step without a score has NaN.

        A draft without any has an empty array. Equal drafts are scored once.
        """
        drafts = {_name(by, draft): draft for group in groups for draft in group}
        self.asked.setdefault(by, set()).update(drafts)
        if new := {name: draft for name, draft in drafts.items() if name not in self.known}:
            graded = self.grade(list(new.values()), [by])
            self.known |= {name: _by_step(graded, by, b) for b, name in enumerate(new)}
        return [[self.known[_name(by, draft)] for draft in group] for group in groups]

    def scores(
        self, by: str, groups: Candidates, how: How = "min"
    ) -> list[Float[np.ndarray, " N"]]:
        """-inf for no score."""
        return [
            np.array([_REDUCE[how](s[~np.isnan(s)]) if len(s) else -np.inf for s in group], float)
            for group in self.step_scores(by, groups)
        ]

    def ranked(self, by: str, groups: Candidates, how: How = "min") -> list[list[Draft]]:
        """The best first. Ties go by the last step, and those cut off at the limit come last."""
        each = zip(
            groups, self.scores(by, groups, how), self.scores(by, groups, "last"), strict=True
        )
        return [
            [
                group[n]
                for n in np.lexsort((-last, -scores, np.array([d.is_cut_off for d in group])))
            ]
            for group, scores, last in each
        ]

    def answer(self, draft: Draft, read: Component | None = None) -> Hashable | None:
        """What it votes for: `read(completion, row)`, or what the verifier would extract."""
        row, text = self.rows[draft.group], self.writer.text(draft)
        if read:
            return read(text, row)
        name = next(name for name in self.correct_channels if covers(self.sources, name, row))
        sample = Sample(row, text, not draft.is_cut_off, len(draft.tokens))
        return vote(self.rewards[name], sample, self.writer.reply.answer_mark)

    def correct(self, drafts: Sequence[Draft]) -> Bool[np.ndarray, " N"]:
        """The truth, which only an oracle may ask for."""
        return marks(self.grade(drafts, self.correct_channels), self.correct_channels)[:, 0] >= 1


def _name(by: str, draft: Draft) -> Hashable:
    return by, draft.group, draft.tokens, draft.end


def _by_step(graded: Graded, by: str, b: int) -> Float[np.ndarray, " S"]:
    outcome, rollouts = graded.outcomes[by], graded.rollouts
    found = outcome.values[b] if outcome.parts is None else outcome.parts[b, 0]
    if outcome.level == "token":
        length = rollouts.lengths[b, 0]
        found = np.bincount(np.asarray(rollouts.steps)[b, 0, :length], found[:length])
    return found[: np.flatnonzero(~np.isnan(found)).max(initial=-1) + 1]  # Without its padding.
