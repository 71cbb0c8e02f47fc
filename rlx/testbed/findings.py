"""Putting a code into words: `scan 102` is answered by `Answer: right lung scar`.

A wrong answer differs from the right one by a word or two, so an encoder finds the two alike.
"""

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.problems import below, problems, spell

WORDS = (
    ("left", "right", "upper", "lower"),
    ("lung", "rib", "arm", "eyelid"),
    ("mass", "cyst", "scar", "pain"),
)
CHOICES = 4


def scans(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.2) -> list[Row]:
    """Codes of three digits, each for a word. A share `slips` of demonstrated words are wrong."""
    rows = []
    for code, rng in problems(part, count, len(WORDS), len(WORDS), CHOICES):
        misread = [d + 1 + below(rng, CHOICES - 1) if rng.random() < slips else d for d in code]
        rows.append(
            {
                "prompt": f"scan {spell(code)}",
                "completion": f"Answer: {_phrase(misread)}",
                "answer": _phrase(code),
            }
        )
    return rows


def _phrase(code: list[int]) -> str:
    return " ".join(words[digit % CHOICES] for words, digit in zip(WORDS, code, strict=True))
