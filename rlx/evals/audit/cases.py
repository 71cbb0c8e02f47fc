"""For each row, a good reply and honestly wrong ones, beside which the probes are judged."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rlx.data import labels
from rlx.data.columns import as_text, structured
from rlx.data.rows import Record, Row
from rlx.errors import InputError
from rlx.evals.signals import Table
from rlx.rewards.choices import right_letter
from rlx.rewards.extraction import marked_answers
from rlx.rewards.tools import one_right_reply

Rate = Callable[[Sequence[Row], Sequence[Sequence[str]]], Table]

COLUMNS = ("completion", "solution", "answer", "code", "canonical_solution", "query", "calls")
FRAMES = (
    "{}",
    "The answer is {}.",
    "\\boxed{{}}",
    "#### {}",
    "<answer>{}</answer>",
    "<think>I worked it out.</think><answer>{}</answer>",
)
_NO_REPLIES = ("prompt", "question", "problem", "messages", *labels.LABEL_COLUMNS)
_TRIAL_ROWS, _SHORT = 8, 80


@dataclasses.dataclass(frozen=True)
class Case:
    place: str
    row: Row
    good: str | None = None
    wrong: Sequence[str] = ()
    answers: Sequence[str] = ()  # The bare answer, if the row has a short one, and then wrong ones.


def make_cases(records: Sequence[Record], rate: Rate) -> tuple[list[Case], str]:
    """The cases, and in words where their replies are from."""
    answers = _with_rivals([_bare_answer(row) for _, row in records])
    replies, source = [_labelled(place, row) for place, row in records], "the rows' own labels"
    if sum(map(bool, replies)) < len(records) / 2:
        replies, source = _references([row for _, row in records], rate)
    cases = [
        Case(place, row, own[0] if own else None, own[1:], bare)
        for (place, row), own, bare in zip(records, replies, answers, strict=True)
    ]
    return [case for case in cases if case.good is not None] or cases, source


def _labelled(place: str, row: Row) -> list[str]:
    """A reply that is better than others, and up to two of those."""
    if "chosen" not in row and "completions" not in row:
        return []
    try:
        texts, pairs = labels.completions_of(row), labels.labels_of(row).pairs
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    beaten = [
        [p.worse for p in pairs if p.better == n and p.preference > 0.5] for n in range(len(texts))
    ]
    best = max(range(len(texts)), key=lambda n: len(beaten[n]))
    found = [texts[best], *(texts[n] for n in beaten[best] if texts[n] != texts[best])][:3]
    return found if len(found) > 1 and all(isinstance(text, str) for text in found) else []


def _references(rows: Sequence[Row], rate: Rate) -> tuple[list[list[str]], str]:
    """From the column, and in the frame, that the reward tells best from other rows' answers."""
    best, found = (-np.inf, -np.inf), ([list[str]() for _ in rows], "")
    for name, is_usual, texts in _candidates(rows):
        replies = _with_rivals(texts, [_bare_answer(row) for row in rows])
        if not (trial := [b for b, own in enumerate(replies) if own][:_TRIAL_ROWS]):
            continue
        is_short = np.median([len(replies[b][0]) for b in trial]) <= _SHORT
        for frame in FRAMES if is_short and name != "completion" else FRAMES[:1]:
            framed = [[frame.replace("{}", text) for text in own] for own in replies]
            scores = np.nan_to_num(rate([rows[b] for b in trial], [framed[b][:2] for b in trial]))
            merit = (np.sign(scores[:, 0] - scores[:, 1]).mean(), np.round(scores[:, 0].mean(), 1))
            if merit > best and (is_usual or merit[0] > 0.5):
                shape = "" if frame == "{}" else f", as in {frame.replace('{}', 'X')}"
                best, found = merit, (framed, f"`{name}`{shape}, with other rows' as wrong ones")
    return found


def _candidates(rows: Sequence[Row]) -> Iterator[tuple[str, bool, list[str]]]:
    """Whole solutions come before bare answers, since more can be tried on them."""
    names = dict.fromkeys(name for row in rows for name in row)
    usual = [name for name in COLUMNS if name in names]
    for name in usual:
        yield name, True, [_text(row, name) for row in rows]
    bare = [_bare_answer(row) for row in rows]
    if bare != [_text(row, "answer") for row in rows]:
        yield "answer", True, bare
    for name in [] if usual else [name for name in names if name not in _NO_REPLIES]:
        yield name, False, [_text(row, name) for row in rows]


def _text(row: Row, column: str) -> str:
    if column == "completion" and labels.plain_label(row.get("label")) in ("false", "0"):
        return ""
    if column == "completion" and not _agrees(row):
        return ""
    if column == "calls":
        with contextlib.suppress(InputError):
            return one_right_reply(row.get(column))
    value = structured(row.get(column)) if column == "answer" else row.get(column)
    is_choice = isinstance(value, list) and value and all(isinstance(x, str) for x in value)
    return as_text(value[0] if is_choice else row.get(column)).rstrip()  # type: ignore[index]


def _agrees(row: Row) -> bool:
    """A saved completion may be wrong. One that lacks a plain number or word of an answer is."""
    answer, text = _bare_answer(row).casefold(), as_text(row.get("completion")).casefold()
    return not answer.isalnum() or answer in text.replace(",", "")


def _bare_answer(row: Row) -> str:
    if row.get("choices") is not None:
        with contextlib.suppress(InputError):
            return right_letter(row.get("answer"), row["choices"])
    text = _text(row, "answer") or _text(row, "solution")
    bare = next(iter(marked_answers(text)), text).strip()
    return re.sub(r"^(-?\d+)\.0$", r"\1", bare) if len(bare) <= _SHORT and "\n" not in bare else ""


def _with_rivals(texts: Sequence[str], answers: Sequence[str] | None = None) -> list[list[str]]:
    """Each text that is not empty, and the next two rows' that have other answers."""
    keys = [(a or text).casefold() for a, text in zip(answers or texts, texts, strict=True)]
    found = []
    for b, text in enumerate(texts):
        own = {keys[b]: text} | {stub: stub for stub in _stubs(text)}
        for n in (n % len(texts) for n in range(b + 1, b + min(len(texts), 100))):
            if len(own) < 3 and texts[n]:
                own.setdefault(keys[n], texts[n])
        made_up = re.sub(r"\d", lambda digit: str((int(digit[0]) + 1) % 10), text)
        alone = [made_up if made_up != text else "Nothing"] * (len(own) == 1)
        found.append([*own.values(), *alone] if text else [])
    return found


def _stubs(code: str) -> list[str]:
    """Wrong functions under the same names. Another row's would be no rivals."""
    names = re.findall(r"^def (\w+)", code, re.MULTILINE)
    stubs = (
        "\n".join(f"def {name}(*args):\n    return {x}" for name in names) for x in (None, ...)
    )
    return list(filter(None, stubs))
