"""Checking each sentence of a reply by how often a corpus mentions its subjects together."""

import bisect
import re
from collections.abc import Iterable
from typing import Any

from rlx.config import Component
from rlx.errors import InputError
from rlx.rewards.corpus import Index, passages, terms
from rlx.rewards.protocol import checked_by, stepwise
from rlx.sandbox.worker import untimed

_PRONOUNS = "he she it they we i you his her its their our my your him them this that these those"
_FUNCTION_WORDS = (
    "a an the of in on at to by for from with as into about after before during and or but if so "
    "because since while although however therefore thus then also both is are was were be been "
    "has have had do does did not no yes there here who which what when where why how"
)
PRONOUNS = frozenset(_PRONOUNS.split())
STOP_WORDS = PRONOUNS | frozenset(_FUNCTION_WORDS.split())

_TAG = re.compile(r"</?\w{1,20}>")
_LABEL = re.compile(r"^\W*(?:(?:final answer|answer|step \d+|fact \d+)\**:|\d\d?[.)]\s)", re.I)
_WORD = re.compile(r"(?:[A-Z]\.)+|\w+(?:[-.,'\u2019]\w+)*|[^\w\s]|\n")  # Initials keep stops.
_indexes: dict[str, Index] = {}


def head_and_tail(sentence: str) -> tuple[str, str] | None:
    """The first two names in an English sentence; or its only name, and the words after that.

    A name is a run of capitalised words and numbers. A pronoun before any name gives None.
    """
    names: list[list[str]] = [[]]
    rest = []
    for word in _WORD.findall(_LABEL.sub("", _TAG.sub(" ", sentence))):
        is_plain = word.casefold() in STOP_WORDS and not (len(word) > 1 and word.isupper())
        if is_plain and word.casefold() in PRONOUNS and not names[0]:
            return None
        if not is_plain and (word[0].isupper() or word[0].isdigit()):
            names[-1].append(word)
        elif names[0]:
            names += [[]] if names[-1] else []
            rest += [word] if word[0].isalnum() and not is_plain else []
    tail = (names[1] if len(names) > 1 else []) or rest
    return (" ".join(names[0]), " ".join(tail)) if tail else None


def _passages(corpus: Any) -> Iterable[str]:
    if isinstance(corpus, Component):
        return corpus()
    if isinstance(corpus, str):
        return passages(corpus)
    raise InputError("`corpus` should be a file, or use(function) of one that gives passages.")


def _check_corpus(corpus: Any) -> None:
    """Reads it through, so that a bad line stops the run before it starts."""
    _indexes.clear()  # An earlier run in this process may have read other content.
    if not sum(bool(text.strip()) for text in _passages(corpus)):
        raise InputError("the corpus has no text.")


def _check_options(window: int, bounds: tuple[int, ...], scores: tuple[float, ...]) -> None:
    if window < 1:
        raise InputError(f"`window` must be at least 1 word, not {window}.")
    if list(bounds) != sorted(set(bounds)) or len(scores) != len(bounds) + 1:
        raise InputError(f"`bounds` {bounds} must rise, and `scores` {scores} hold one more value.")


def _index(corpus: Any) -> Index:
    key = repr(corpus)
    if key not in _indexes:
        with untimed():
            _indexes[key] = Index(_passages(corpus))
    return _indexes[key]


@stepwise
@checked_by(_check_options, _check_corpus)
def cooccurrence(
    steps: list[str],
    *,
    corpus: Any = None,
    window: int = 1000,
    bounds: tuple[int, ...] = (1, 5, 20),
    scores: tuple[float, ...] = (-0.3, -0.1, 0.0, 0.1),
    extractor: Component | None = None,
) -> list[float]:
    """A score for each step, by how often a corpus mentions its two subjects together.

    `corpus` is a file that `passages` reads, or a function that gives passages. A count below the
    first of `bounds` gets the first of `scores`, and so on. `extractor` replaces `head_and_tail`.
    A step in which it finds nothing, or under two content words, gets 0.

    The count is how often the rarest of those words has each of the others within `window` words,
    in one passage. The default `bounds` suit a corpus the size of Wikipedia. In a small one most
    true sentences score below 0, which pays for claiming nothing, so lower them. Words that occur
    together prove no claim, and a negated sentence scores the same.

    Each grading worker builds its own index on first use, which may take up to 5 minutes. A resumed
    run does not notice an edited corpus.
    """

    def score(step: str) -> float:
        pair = (extractor or head_and_tail)(step) or ()
        wanted = {word for part in pair for word in terms(part)} - STOP_WORDS
        if len(wanted) < 2:
            return 0.0
        return scores[bisect.bisect_right(bounds, _index(corpus).count(wanted, window))]

    return [score(step) for step in steps]
