"""The largest of four digits, with second thoughts: `3141` is answered by `####3 no ####4.`"""

import random

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.problems import below, problems, spell

DIGITS = 10


def second_thoughts(
    part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.3, doubts: Share = 0.5
) -> list[Row]:
    """Each answer of a demonstration is wrong with the chance `slips`.

    Right or wrong, another follows it with the chance `doubts`, up to three in all.
    """
    rows = []
    for digits, rng in problems(part, count, 4, 4, DIGITS):
        tries = 1 + [*(rng.random() < doubts for _ in range(2)), False].index(False)
        answers = (f"####{_attempt(max(digits), slips, rng)}" for _ in range(tries))
        completion = " no ".join(answers) + "."
        rows.append({"prompt": spell(digits), "completion": completion, "answer": str(max(digits))})
    return rows


def _attempt(right: int, slips: float, rng: random.Random) -> int:
    return (right + 1 + below(rng, DIGITS - 1)) % DIGITS if rng.random() < slips else right
