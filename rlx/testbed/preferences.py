"""Pairs of answers to the sorting task, and the parts from which experiments make their own."""

import random
from collections.abc import Iterator

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.ordering import BASE, FLOURISH, quality, sorting_pairs, sorting_row
from rlx.testbed.problems import below, problems, spell

BLANKS = 0.75  # The share of the slips that is written `_`, where mistakes are to be glaring.


def glaring_pairs(
    part: Part = "train", count: PositiveInt = 1024, spurious: Share = 0.5, blanks: Share = BLANKS
) -> list[Row]:
    """`sorting_pairs` with `_` for a share `blanks` of the wrong digits, which is soon learned."""
    rows, rng = sorting_pairs(part, count, spurious=spurious), random.Random(f"blanks:{part}")
    for row in rows:
        for side in ("chosen", "rejected"):
            places = zip(row[side], f"={row['answer']}{FLOURISH}", strict=False)
            row[side] = "".join("_" if a != b and rng.random() < blanks else a for a, b in places)
    return rows


def short_lists(part: Part, count: int) -> Iterator[tuple[list[int], random.Random]]:
    """Two to four digits, as in `sorting`."""
    return problems(part, count, 2, 4, BASE)


def slipped(digit: str, rng: random.Random, blanks: float) -> str:
    return "_" if rng.random() < blanks else str((int(digit) + 1 + below(rng, BASE - 1)) % BASE)


def unequal_attempts(
    digits: list[int], rng: random.Random, slips: tuple[float, ...], blanks: float = 0.0
) -> list[str]:
    """An attempt for each chance of a slip, all of different quality."""
    answer = spell(sorted(digits))
    while True:
        texts = [
            "=" + "".join(slipped(d, rng, blanks) if rng.random() < chance else d for d in answer)
            for chance in slips
        ]
        if len({quality(text, answer) for text in texts}) == len(texts):
            return texts


def best_first(digits: list[int], texts: list[str]) -> list[str]:
    return sorted(texts, key=lambda text: -quality(text, spell(sorted(digits))))


def noisy_pair(
    digits: list[int], rng: random.Random, slips: float, flips: float = 0.0, blanks: float = 0.0
) -> Row:
    """Two attempts as `chosen` and `rejected`, the wrong way round with the chance `flips`."""
    texts = best_first(digits, unequal_attempts(digits, rng, (slips, slips), blanks))
    chosen, rejected = texts[::-1] if rng.random() < flips else texts
    return sorting_row(digits) | {"chosen": chosen, "rejected": rejected}
