"""Verifiers for answers in words."""

import collections
import math
import numbers
import re
import statistics
import unicodedata
from collections.abc import Callable
from typing import Any

from rlx.data.columns import structured
from rlx.errors import InputError
from rlx.rewards.extraction import text_answers
from rlx.rewards.protocol import checked_by

_ARTICLES = {"a", "an", "the"}
_LETTER = r"[a-z\d\x80-\U0010ffff]"  # Not \w, which leaves out the vowel signs of Indic scripts.
# Signs and points belong to their numbers, and C++ is not C.
_TOKEN = re.compile(rf"(?:(?<!\w)-?\.?)?\d+(?:\.\d+)*(?!{_LETTER})|{_LETTER}+(?:\+\+|#)?")
_GUESSES = re.compile(r"\n|;|,(?!\d)|\bor\b", re.IGNORECASE)
_SHORT = 10  # Words. A longer answer is prose, which may have lines and an "or" of its own.


def accepted_answers(answer: Any) -> list[str]:
    """The `answer` column as a list of accepted texts."""
    answers = structured(answer)
    is_list = isinstance(answers, list) and (
        answers is answer or all(isinstance(a, str) for a in answers)
    )
    answers = answers if is_list else [answer]  # The text "[1, 2]" is one answer.
    usable = (isinstance(a, str | numbers.Number) and a == a and str(a).strip() for a in answers)
    if not answers or not all(usable):
        raise InputError(f"the answer should be a text or a list of texts, not {answer!r}.")
    return [str(int(a) if isinstance(a, float) and a.is_integer() else a) for a in answers]


def words(text: str, articles: bool = False) -> list[str]:
    """`text` without case, punctuation and English `articles`, unless that leaves nothing."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    text = re.sub(r"['\u2019]|(?<=\d),(?=\d{3}(?!\d))|(?<=\b[a-z])\.(?=[a-z]\b)", "", text)
    spaced = (c if c.isascii() or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    tokens = _TOKEN.findall("".join(spaced))
    return [t for t in tokens if articles or t not in _ARTICLES] or tokens or text.split()


@checked_by(accepted_answers)
def exact_match(completion: str, answer: Any) -> float:
    """1 if the reply is `answer`, or one of a list, apart from case, punctuation and articles."""
    accepted = [words(text) for text in accepted_answers(answer)]
    return float(all(words(given) in accepted for given in text_answers(completion)))


@checked_by(accepted_answers)
def f1(completion: str, answer: Any) -> float:
    """The F1 overlap between the words of the reply and of `answer`, or the best of a list.

    A reply that offers several guesses, on lines or joined by commas, semicolons or "or", gets at
    most the mean of their scores, unless it matches whole. That holds for an `answer` of up to 10
    words that has no such break itself.
    """
    return _graded(completion, answer, lambda *texts: _overlap(*map(words, texts)))


@checked_by(accepted_answers)
def unigram_overlap(completion: str, answer: Any) -> float:
    """The mean of BLEU-1 and ROUGE-1 against `answer`, or the best of a list. Articles count.

    There is no stemming. Several guesses are treated as in `f1`.
    """

    def score(*texts: str) -> float:
        given, expected = (words(text, articles=True) for text in texts)
        return (_bleu(given, expected) + _overlap(given, expected)) / 2

    return _graded(completion, answer, score)


def _graded(completion: str, answer: Any, score: Callable[[str, str], float]) -> float:
    """Overlap alone pays more for a list of guesses than for one. So a list gets their mean."""

    def against(given: str, expected: str) -> float:
        is_short = len(words(expected)) <= _SHORT and not _GUESSES.search(expected.strip())
        guesses = [text for text in _GUESSES.split(given) if text.strip()] if is_short else []
        if (whole := score(given, expected)) == 1:
            return whole
        return min(whole, statistics.fmean([score(text, expected) for text in guesses] or [whole]))

    accepted = accepted_answers(answer)
    return min(max(against(given, text) for text in accepted) for given in text_answers(completion))


def _bleu(given: list[str], expected: list[str]) -> float:
    """The precision of single words, with a penalty for being shorter than `expected`."""
    if not given:
        return 0.0
    shared = collections.Counter(given) & collections.Counter(expected)
    return shared.total() / len(given) * math.exp(min(1 - len(expected) / len(given), 0))


def _overlap(given: list[str], expected: list[str]) -> float:
    shared = collections.Counter(given) & collections.Counter(expected)
    return 2 * shared.total() / (len(given) + len(expected))
