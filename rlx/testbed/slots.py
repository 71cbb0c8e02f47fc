"""Problems that fill a few slots with one choice each, and demonstrations that slip on some."""

import hashlib
import random
from collections.abc import Iterator, Sequence

from rlx.data.rows import Part
from rlx.testbed.problems import below

Slots = Sequence[Sequence[str]]


def fillings(part: Part, count: int, slots: Slots) -> Iterator[tuple[list[str], random.Random]]:
    """A choice for each slot, with a generator of its own. A fifth of the fillings is held out."""
    for index in range(count):
        rng = random.Random(f"{part}:{index}")
        while _is_held_out(chosen := [_pick(slot, rng) for slot in slots]) != (part != "train"):
            pass
        yield chosen, rng


def with_slips(chosen: Sequence[str], slots: Slots, slips: float, rng: random.Random) -> list[str]:
    """Each choice is replaced by another of its slot with the chance `slips`."""
    return [
        _pick([other for other in slot if other != right], rng) if rng.random() < slips else right
        for right, slot in zip(chosen, slots, strict=True)
    ]


def _pick(slot: Sequence[str], rng: random.Random) -> str:
    return slot[below(rng, len(slot))]


def _is_held_out(chosen: list[str]) -> bool:
    return hashlib.sha256(" ".join(chosen).encode()).digest()[0] % 5 == 0
