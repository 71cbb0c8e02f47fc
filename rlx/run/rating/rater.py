"""Any reward that a command can name, as one thing that scores given texts."""

import abc
import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.evals.signals import Table
from rlx.jobs.actor_settings import ActorSettings
from rlx.rewards import Sample
from rlx.run.progress import showing

Groups = Sequence[Sequence[Sample]]
StepScores = list[Float[np.ndarray, " S"]]

_ROWS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Rated:
    """Short groups are filled up with NaN, which is also no score."""

    channels: dict[str, Table]  # 0 where one does not apply.
    weights: dict[str, float]
    errors: list[str] = dataclasses.field(default_factory=list)
    states: Float[np.ndarray, "B E"] | None = None  # A model's, of each group's first text.

    @property
    def paid(self) -> dict[str, Table]:
        return {name: w * self.channels[name] for name, w in self.weights.items() if w}

    @property
    def total(self) -> Table:
        return np.sum([*self.paid.values()], 0)


class Rater(abc.ABC):
    is_learned = False
    correct_channels: tuple[str, ...] = ()
    count_tokens: Callable[[str], int] | None = None  # By default words stand for tokens.

    def __init__(self, config: ConfigDict) -> None:
        self.config = config  # Of the reward's recipe or run. It may lack any key.
        self.spent = collections.Counter[str]()  # By judges.
        self.errors: list[str] = []  # Why scores have been missing.
        self.causes: dict[tuple[str, str], str] = {}  # The same by prompt and reply, if known.

    @abc.abstractmethod
    def check(self, row: Row, texts: Sequence[Any]) -> None:
        """Raises `InputError` if it could never score these."""

    @abc.abstractmethod
    def _rate(self, groups: Groups) -> Rated: ...

    def rate(self, groups: Groups) -> Rated:
        parts = [self._rate(groups[some]) for some in batches(len(groups))]
        width, first = max(map(len, groups)), parts[0]
        channels = {
            name: padded([own for part in parts for own in part.channels[name]], width)
            for name in first.channels
        }
        states = [part.states for part in parts if part.states is not None]
        self.errors += [error for part in parts for error in part.errors]
        return Rated(channels, first.weights, states=np.concatenate(states) if states else None)

    def __call__(self, rows: Sequence[Row], texts: Sequence[Sequence[Any]]) -> Rated:
        """Each text counts as a reply that finished."""
        pairs = zip(rows, texts, strict=True)
        return self.rate([[self.sample(row, text) for text in own] for row, own in pairs])

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> StepScores:
        """By default a step gets the reward of the solution up to there."""
        starts = [["\n".join(own[:n]) for n in range(1, len(own) + 1)] for own in solutions]
        total = self(rows, starts).total
        return [scores[: len(own)] for scores, own in zip(total, solutions, strict=True)]

    def compare_with_first(self, anchors: int) -> None:
        """Spares a pairwise judge the other pairs of a large group."""
        return

    def sample(self, row: Row, text: Any, finished: bool = True) -> Sample:
        length = self.count_tokens(text) if self.count_tokens else len(str(text).split())
        return Sample(row, text, finished, length)


def weights_of(settings: ActorSettings) -> dict[str, float]:
    return {name: reward.weight or 0.0 for name, reward in settings.rewards.items()}


def check_texts(texts: Sequence[Any]) -> None:
    if not all(isinstance(text, str) for text in texts):
        raise InputError("this reward scores text, but a reply is a list of messages.")


def padded(rows: Sequence[Any], width: int | None = None) -> Table:
    """Short rows are filled up with NaN."""
    table = np.full((len(rows), width or max(map(len, rows))), np.nan)
    for filled, own in zip(table, rows, strict=True):
        filled[: len(own)] = own
    return table


def batches(count: int, size: int = _ROWS_AT_ONCE) -> Iterator[slice]:
    """Slices of `count` rows, with their progress shown if they take long."""
    with showing(count, "row", minor=True) as advance:
        for start in range(0, count, size):
            yield slice(start, start + size)
            advance(min(size, count - start))
