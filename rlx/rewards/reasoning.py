"""Rewards for worked solutions: the steps that they should contain, and their layout."""

import re
from typing import Any

from rlx.data.columns import structured
from rlx.errors import InputError
from rlx.rewards.protocol import checked_by

_PIECE = re.compile(r"(\d+)?\.(\d+)|\d+|[^\s$]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def _spellings(keys: Any) -> list[list[str]]:
    """The `keys` column, as a list of spellings for each key step."""
    listed = [] if keys is None or (isinstance(keys, str) and not keys) else structured(keys)
    if isinstance(listed, list):
        steps = [list(key) if isinstance(key, list | tuple) else [key] for key in listed]
        if all(step and all(isinstance(s, str) and _pieces(s) for s in step) for step in steps):
            return steps
    raise InputError(f"`keys` should be a list of texts, or of lists of texts, not {keys!r:.80}.")


@checked_by(_spellings)
def key_steps(
    completion: str, keys: Any, *, after: str = "", before: str = "", shared: bool = True
) -> float:
    """The share of `keys` that occur, in any order and in any of their spellings. 0 if none.

    Case, spaces and dollar signs do not count, and numbers match whole and by value. The search
    starts `after` the first such text and stops `before` the next such text, if they are given. If
    a key's left side is given several results, its credit is `shared` among those.

    A calculation with its operands swapped, or with units inside it, does not match.
    """
    text = completion.partition(after)[2] if after else completion
    written = _pieces(text.partition(before)[0] if before else text)

    def credit(key: str) -> float:
        left, equals, _ = key.partition(" = ")
        rivals = re.findall(rf"(?={re.escape(left)} = ((?:- )?[\d.]+))", written)
        return (key in written) / (max(len(set(rivals)), 1) if shared and equals else 1)

    found = [max(credit(_pieces(spelling)) for spelling in step) for step in _spellings(keys)]
    return sum(found) / max(len(found), 1)


def _pieces(text: str) -> str:
    """Numbers and other characters, each between spaces, so that `2*3` is not in `12*3`."""

    def plain(piece: re.Match[str]) -> str:
        return f"{piece[1] or 0}.{piece[2]}".rstrip("0").rstrip(".") if piece[2] else piece[0]

    pieces = " ".join(map(plain, _PIECE.finditer(_THOUSANDS.sub("", text.casefold()))))
    return pieces and f" {pieces} "


def _check_layout(step: str, ending: str) -> None:
    if step.count("{n}") != 1 or not ending.strip():
        raise InputError(
            f"`step` ({step!r}) must hold {{n}} once, where the number goes, and `ending` "
            f"({ending!r}) must not be empty."
        )


@checked_by(_check_layout)
def numbered_steps(
    completion: str,
    *,
    headings: tuple[str, ...] = (),
    step: str = "Step {n}:",
    ending: str = "####",
) -> float:
    """1 if all `headings` occur, the steps count up from 1, and `ending` comes after them all."""
    marks = list(re.finditer(r"(\d{1,9})".join(map(re.escape, step.split("{n}"))), completion))
    counts_up = bool(marks) and [int(m[1]) for m in marks] == list(range(1, len(marks) + 1))
    has_headings = all(heading in completion for heading in headings)
    return float(counts_up and has_headings and completion.find(ending) >= marks[-1].end())


def _check_mark(mark: str, fewest: int) -> None:
    if not mark.strip() or fewest < 0:
        raise InputError(f"`mark` ({mark!r}) must not be empty, nor `fewest` ({fewest}) below 0.")


@checked_by(_check_mark)
def steps_then_answer(steps: list[str], *, mark: str = "####", fewest: int = 1) -> float:
    """1 if `fewest` or more steps come before the only `mark`, and one line of answer after it."""
    _, *answers = "".join(steps).split(mark)
    if len(answers) != 1 or len(answers[0].strip().splitlines()) != 1:
        return 0.0
    before = next((i for i, step in enumerate(steps) if mark in step), 0)
    return float(sum(bool(step.strip()) for step in steps[:before]) >= fewest)
