"""The lists of digits that every task is about, and randomness that never changes."""

import hashlib
import random
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from rlx.data.rows import Part

Length = Annotated[int, Field(ge=2, le=64)]


def problems(
    part: Part, count: int, shortest: int, longest: int, base: int
) -> Iterator[tuple[list[int], random.Random]]:
    """Lists of each length in turn, each with a generator of its own. A fifth is held out.

    Lengths repeat evenly, so short lists, of which there are few, repeat.
    """
    for index in range(count):
        rng = random.Random(f"{part}:{index}")
        length = shortest + index % (longest - shortest + 1)
        while _is_held_out(digits := [below(rng, base) for _ in range(length)]) != (
            part != "train"
        ):
            pass
        yield digits, rng


def below(rng: random.Random, bound: int) -> int:
    """Only `random()` is promised to stay the same between versions of Python."""
    return int(rng.random() * bound)


def spell(digits: list[int]) -> str:
    return "".join(map(str, digits))


def _is_held_out(digits: list[int]) -> bool:
    return hashlib.sha256(bytes(digits)).digest()[0] % 5 == 0
