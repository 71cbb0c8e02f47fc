"""Worked sums in eleven made-up languages, which share their digits and nothing else.

In the second, `3+2+1` is `3a2a1`, and its solution `3;5;6;=6` is `3b5b6bc6`.
"""

import collections
import string

from pydantic import PositiveInt

from rlx.data import Part, Row
from rlx.testbed import solved_sums
from rlx.testbed.running_sums import FILLER

SEEN = ("en", "x1", "x2", "x3", "x4", "x5", "x6")
UNSEEN = ("y1", "y2", "y3", "y4")

_MARKS = f"+;={FILLER}"
_WORDS = {
    name: str.maketrans(_MARKS, (_MARKS + string.ascii_letters)[4 * n : 4 * n + 4])
    for n, name in enumerate(SEEN + UNSEEN)
}


def translated(row: Row, language: str) -> Row:
    """With the same steps and labels."""
    prompt, *steps = (text.translate(_WORDS[language]) for text in (row["prompt"], *row["steps"]))
    return row | {"prompt": prompt, "steps": steps, "language": language}


def solutions(count: PositiveInt = 1024) -> list[Row]:
    """`count` training solutions, each in every language that is `SEEN`."""
    return [translated(row, name) for row in solved_sums(count=count) for name in SEEN]


def rivals(part: Part = "held_out", prompts: PositiveInt = 48, each: PositiveInt = 4) -> list[Row]:
    """`each` solutions to every one of up to so many `prompts`, in all the languages."""
    groups = collections.defaultdict(list)
    for row in solved_sums(part, 8 * prompts * each):
        groups[row["prompt"]].append(row)
    full = [group[:each] for group in groups.values() if len(group) >= each][:prompts]
    return [translated(row, name) for name in _WORDS for group in full for row in group]
