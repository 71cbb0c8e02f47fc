"""The questions of `tables` in two languages: `a x>3` is also `v+3 p`."""

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed import tables

_WORDS = str.maketrans("abcxy<=>", "pqrvw-:+")


def questions(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.2) -> list[Row]:
    """Every other `question` is in the second language, and its `translation` in the first."""
    rows = []
    for n, row in enumerate(tables.questions(part, count, slips)):
        both = (row["prompt"], " ".join(row["prompt"].translate(_WORDS).split()[::-1]))
        asked, other = both[::-1] if n % 2 else both
        rows.append(row | {"prompt": asked, "question": asked, "translation": other})
    return rows
