"""What a judge is asked, what it answers, and what it has to work with."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from rlx.config import Component
from rlx.data.prompts import Messages
from rlx.data.rows import Row
from rlx.judges.parsers import Criterion

Place = tuple[int, int]
"""A group, and a sample in it."""


class Case(NamedTuple):
    """One thing to judge. The template must show all the `texts`, and may show the row's columns.

    Their names are among `FIELDS`, or take a column's place.
    """

    row: Row
    texts: Mapping[str, str | Sequence[str]]
    size: int = 1  # The number of values to give.
    about: tuple[Place, ...] = ()  # The samples whose logs get its text, or its failure.


FIELDS = ("reply", "first", "second", "replies", "steps", "criteria", "note")


@dataclasses.dataclass(frozen=True)
class Judgment:
    """What a judge said of a case: values or criteria, or else a `failure`."""

    values: tuple[float, ...] = ()  # From 0 to 1.
    chances: Float[np.ndarray, "K L"] | None = None  # Of each value's labels, not renormalised.
    criteria: tuple[Criterion, ...] = ()
    text: str = ""
    question: str = ""
    failure: str | None = None
    weight: float = 1.0  # Among the judgments of its case.


Judgments = list[list[Judgment]]
"""For each case, one for every time that it was judged."""


def mean(judgments: Sequence[Judgment], size: int = 1) -> Float[np.ndarray, " K"]:
    """The weighted mean of those that did not fail. NaN if all did."""
    if not (known := [each for each in judgments if not each.failure and each.weight > 0]):
        return np.full(size, np.nan)
    return np.average([each.values for each in known], 0, [each.weight for each in known])


@dataclasses.dataclass(frozen=True)
class Request:
    """How a model is to answer."""

    samples: int
    temperature: float
    max_tokens: int
    labels: tuple[str, ...]
    direct: bool  # The answer is one label.
    soft: bool  # The labels' chances are needed.
    seed: int  # Of this call.
    lasting_seed: int  # Of the run, for a model whose answers are cached.
    key_variable: str
    extra: Mapping[str, Any]
    is_readable: Callable[[str], bool]  # Only such a text is worth caching.


class Answer(NamedTuple):
    text: str = ""
    starts: Sequence[int] = ()  # Where each token begins in the text.
    chances: Float[np.ndarray, "T L"] | None = None  # Of each label, in place of each token.
    failure: str | None = None


class Backend(Protocol):
    """A model. All hosts call it together. It adds what it spends to `counts`."""

    def __call__(
        self, asked: Sequence[Messages], request: Request, counts: collections.Counter[str]
    ) -> list[list[Answer]]: ...


@dataclasses.dataclass
class Judging:
    """A batch as text, the models that may judge it, and the account of what they did."""

    rows: Sequence[Row]
    replies: Sequence[Sequence[str]]
    solutions: Sequence[Sequence[Sequence[str]]]  # The replies, in steps.
    backend: Callable[[str], Backend]
    scorer: Callable[[str], Any]  # A reward model, by name.
    rng: np.random.Generator
    seed: int = 0  # Of the run.
    memory: dict[Any, Any] = dataclasses.field(default_factory=dict)  # Outlives the batch.
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    notes: dict[Place, str] = dataclasses.field(default_factory=dict)
    failures: dict[Place, str] = dataclasses.field(default_factory=dict)
    environments: Mapping[Place, Any] | None = None  # Of this host's episodes, as they were left.

    @property
    def places(self) -> list[Place]:
        return [(b, g) for b, group in enumerate(self.replies) for g in range(len(group))]

    def table(self, *shape: int) -> Float[np.ndarray, "B G ..."]:
        """NaN for every sample."""
        return np.full((len(self.rows), max(map(len, self.replies)), *shape), np.nan)

    def ask(self, judge: Component, cases: Sequence[Case]) -> Judgments:
        """Also keeps each sample's first judgment, or the first cause of having none."""
        found: Judgments = judge(self, cases) if cases else []
        for case, own in zip(cases, found, strict=True):
            known = [each for each in own if not each.failure]
            for place in case.about:
                if not known:
                    self.failures.setdefault(place, own[0].failure or "")
                if text := (known or own)[0].text:
                    self.notes.setdefault(place, text)
        return found

    def values(self, judge: Component, cases: Sequence[Case]) -> list[Float[np.ndarray, " K"]]:
        """Each case's mean judgment."""
        pairs = zip(cases, self.ask(judge, cases), strict=True)
        return [mean(own, case.size) for case, own in pairs]
