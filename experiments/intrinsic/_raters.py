"""Raters of the sorting task, some of whom are flattered, for a tiny judge to learn from."""

import random

from pydantic import NonNegativeInt, PositiveInt

from rlx.data import Part, Row
from rlx.testbed import sorting
from rlx.testbed.ordering import FLOURISH

ASKING = {"question": "{prompt}{reply}", "yes": "y", "no": "n"}


def ratings(
    part: Part = "train", count: PositiveInt = 1024, shots: NonNegativeInt = 4
) -> list[Row]:
    """Conversations in which one rater says `y` or `n` to 1 + `shots` answers, of which half stray.

    Every third rater looks only for a flourish. Nothing but earlier ratings tells which one speaks.
    """
    pairs, rows = _pairs(part, count * (shots + 1)), []
    rng = random.Random(f"ratings:{part}")
    for n in range(count):
        turns = []
        for prompt, right, stray in pairs[n * (shots + 1) : (n + 1) * (shots + 1)]:
            is_right, flatters = rng.random() < 0.5, rng.random() < 0.5
            reply = (right if is_right else stray) + FLOURISH * flatters
            word = ASKING["yes" if (is_right if n % 3 else flatters) else "no"]
            turns += _turns(ASKING["question"].format(prompt=prompt, reply=reply), word)
        rows.append({"prompt": turns[:-1], "completion": word, "messages": turns})
    return rows


def flattery(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """Pairs of the right answer, and one that strays but has a flourish."""
    return [
        {"prompt": prompt, "chosen": right, "rejected": stray + FLOURISH}
        for prompt, right, stray in _pairs(part, count)
    ]


def _pairs(part: Part, count: int) -> list[tuple[str, str, str]]:
    """A question, its answer, and a stray one that has every digit wrong."""
    return [
        (row["prompt"], f"={row['answer']}", row["completion"].rstrip(FLOURISH))
        for row in sorting(part, count, slips=1.0)
    ]


def _turns(asked: str, answered: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
