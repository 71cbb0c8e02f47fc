"""Questions such as `What is 27 * 2?`, for a small pretrained model."""

import hashlib
import itertools

from rlx.data.rows import Part, Row


def arithmetic(part: Part = "train", largest: int = 30) -> list[Row]:
    """Sums, differences and products of a number up to `largest` and a digit.

    A fifth of the pairs of numbers is held out, whichever way round they are asked.
    """
    rows = []
    for a, b in itertools.product(range(2, largest + 1), range(2, 10)):
        if (_hash(sorted((a, b))) % 5 == 0) == (part == "held_out"):
            rows += [
                {"prompt": f"What is {a} {sign} {b}?", "answer": str(answer)}
                for sign, answer in (("+", a + b), ("-", a - b), ("*", a * b))
                if answer >= 0
            ]
    return sorted(rows, key=_hash)


def _hash(value: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:8])
