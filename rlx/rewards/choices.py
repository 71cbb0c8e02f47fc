"""The verifier for multiple-choice questions."""

import numbers
import re
import string
from typing import Any

from rlx.data.columns import structured
from rlx.errors import InputError
from rlx.rewards.extraction import after_reasoning, boxes, stated, tagged
from rlx.rewards.protocol import checked_by
from rlx.rewards.text import words

_LETTERS = string.ascii_uppercase
_ALONE = re.compile(r"[\W_]*+(?:(?:option|choice) \W*+)?([a-z])[\W_]*+", re.IGNORECASE)
# A capital on its own, but for the words "I" and "A" in a sentence.
_MENTION = re.compile(
    r"(?<![\w'\u2019°.-])(?![AI] (?!(?:or|and|is|because)\b)[a-z])[A-Z](?![\w'\u2019-]|\.\w)"
)
_LEADING = re.compile(r"\W*+(?:(?i:option|choice) \W*+)?(?:[A-Z]\b|[a-z]\))")
_EXPLANATION = re.compile(r"\b(?:because|since|not|as|while|whereas)\b")
_OFFERED = re.compile(r"(?i:\b(?:or|maybe|perhaps|possibly)) \W{0,4}([A-Z])(?![\w ]|\.\w)")


def right_letter(answer: Any, choices: Any) -> str:
    """The right letter. `answer` is a letter, a position from 0, or the text of a choice."""
    texts, text = _texts(choices), str(answer).strip()
    letters, table = _LETTERS[: len(texts) or None], structured(choices)
    if isinstance(table, dict) and text.isdigit():  # Some of ARC's choices are labelled from 1.
        for letter, label in zip(letters, table.get("label") or table, strict=False):
            if text == str(label):
                return letter
    if (
        isinstance(answer, str)
        and (alone := _ALONE.fullmatch(text))
        and alone[1].upper() in letters
    ):
        return alone[1].upper()
    by_position = {letter for i, letter in enumerate(letters) if text in (str(i), f"{i}.0")}
    by_text = {_LETTERS[i] for i, choice in enumerate(texts) if choice.strip() == text}
    found = by_position if isinstance(answer, numbers.Real) else by_position | by_text
    if len(found) != 1:
        raise InputError(
            f"the answer {answer!r} names {'several choices' if found else 'no choice'}. "
            "Give a letter, a position from 0, or the text of one of `choices`."
        )
    return found.pop()


def _texts(choices: Any) -> list[str]:
    choices = structured(choices) or []
    if isinstance(choices, dict):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}.
        choices = choices.get("text", list(choices.values()))
    if not isinstance(choices, list) or len(choices) > len(_LETTERS):
        raise InputError(f"`choices` should be a list of up to 26 texts, not {choices!r:.80}.")
    return [str(choice) for choice in choices]


@checked_by(right_letter)
def multiple_choice(completion: str, answer: Any, choices: Any = None) -> float:
    """1 if the reply picks the letter `answer`, and no other.

    With a `choices` column, the text of a choice stands for its letter.

    `answer` may also be a position from 0. Digits that could be either a position or another
    choice's text are refused. Where `choices` has labels of its own, as in ARC, a digit is one.
    """
    return float(chosen_letters(completion, choices) == {right_letter(answer, choices)})


def chosen_letters(completion: str, choices: Any = None) -> set[str]:
    """Every letter that the reply picks or offers besides."""
    texts, text = _texts(choices), after_reasoning(completion)
    marked = [content for content, _ in boxes(text)] or tagged(text, "answer")
    spans = [re.sub(r"\\[a-z]+", "", span) for span in marked]
    picked = {letter for span in spans or stated(text) for letter in _picks(span, texts)}
    if not picked and not marked:
        lines = [line for line in text.splitlines() if line.strip()]
        leading = [line for line in lines if _LEADING.match(line) and _picks(line, texts)]
        picked = {letter for line in leading or lines[-1:] for letter in _picks(line, texts)}
    offered = set(_OFFERED.findall(text[-200:])) & set(_LETTERS[: len(texts) or 10])
    return picked | offered if picked else set()


def _picks(span: str, texts: list[str]) -> set[str]:
    """The letters that a phrase chooses."""
    letters = _LETTERS[: len(texts) or None]
    if (alone := _ALONE.fullmatch(span)) and alone[1].upper() in letters:
        return {alone[1].upper()}
    said = words(span)
    if named := {_LETTERS[i] for i, choice in enumerate(texts) if words(choice) == said}:
        return named
    for choice in texts:  # "B. Vitamin C" does not pick C.
        span = span.replace(choice, " ") if len(choice) > 2 else span
    if _LEADING.match(span):
        span = re.sub(r"\b[a-z]\)", lambda letter: letter[0].upper(), span)
    return set(_MENTION.findall(_EXPLANATION.split(span)[0])) & set(letters)
