"""Data steps: functions `(rows, **options)` that yield rows. `data.pipeline` chains them."""

import collections
import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from rlx.config import Component, Share
from rlx.data.columns import as_text, lookup
from rlx.data.image_rows import COLUMNS, attach, detached, has_images
from rlx.data.images import markers
from rlx.data.labels import numbers
from rlx.data.pipelines import with_places, without_place
from rlx.data.rows import Row
from rlx.errors import InputError

__all__ = [
    "assign",
    "augment",
    "decontaminate",
    "extend",
    "keep",
    "keep_between",
    "keep_top",
    "shuffle_images",
    "sort",
    "take",
    "update",
]


def update(rows: Iterable[Row], by: Component) -> Iterator[Row]:
    """Each row with the columns that `by(row)` returns."""
    for row in rows:
        if not isinstance(more := by(without_place(row)), dict):
            raise InputError(f"`by` should return a dict of columns, not {more!r:.60}.")
        yield row | more


def assign(rows: Iterable[Row], values: dict[str, Any]) -> Iterator[Row]:
    """Each row with these columns, which are the same for all."""
    return (row | values for row in rows)


def augment(
    rows: Iterable[Row], by: Component, originals: bool = True, seed: NonNegativeInt = 0
) -> Iterator[Row]:
    """After each row, those that `by(row, rng)` yields. `rng` is a `random.Random` of its own."""
    for index, row in enumerate(rows):
        yield from [row] * originals
        yield from by(without_place(row), random.Random(f"augment:{seed}:{index}"))


def extend(rows: Iterable[Row], source: Component) -> Iterator[Row]:
    """The rows, and then those of another source."""
    yield from rows
    yield from with_places(source())


def keep(rows: Iterable[Row], where: Component) -> Iterator[Row]:
    """The rows for which `where(row)` is true."""
    return (row for row in rows if where(without_place(row)))


def keep_between(
    rows: Iterable[Row], column: str, low: float | None = None, high: float | None = None
) -> Iterator[Row]:
    """The rows in which `column`, or the mean of its list, is from `low` to `high`."""
    bounds = (-math.inf if low is None else low, math.inf if high is None else high)
    return (row for row in rows if bounds[0] <= _value(row, column) <= bounds[1])


def keep_top(
    rows: Iterable[Row],
    column: str = "scores",
    share: Share = 0.5,
    within: str | None = None,
    shares: dict[str, Share] | None = None,
) -> Iterator[Row]:
    """The `share` of the rows with the highest `column`, rounded up and in the old order.

    With `within`, that share of each of that column's values, some of which may have own `shares`.
    """
    if shares and not within:
        raise InputError("`shares` needs `within`, the column whose values it names.")
    groups = collections.defaultdict[str, list[tuple[float, int, Row]]](list)
    for index, row in enumerate(rows):
        members = groups[as_text(lookup(row, within)) if within else ""]
        if not math.isnan(value := _value(row, column)):
            members.append((-value, index, row))
    for name in sorted((shares or {}).keys() - groups.keys()):
        raise InputError(f"`shares` names {name!r}, which no row has in the column {within!r}.")
    kept = []
    for name, members in groups.items():
        count = math.ceil(round((shares or {}).get(name, share) * len(members), 9))
        kept += [member[1:] for member in sorted(members)[:count]]
    return (row for _, row in sorted(kept))


def sort(rows: Iterable[Row], column: str, descending: bool = False) -> Iterator[Row]:
    """The rows in order of the number in `column`.

    For a curriculum, also set `config.shuffle` to false.
    """
    keyed = [(_value(row, column), row) for row in rows]
    keyed.sort(key=lambda pair: (math.isnan(pair[0]), -pair[0] if descending else pair[0]))
    return (row for _, row in keyed)


def take(
    rows: Iterable[Row], count: PositiveInt, seed: NonNegativeInt | None = None
) -> Iterator[Row]:
    """The first `count` rows, or with a `seed`, as many at random."""
    if seed is None:
        return itertools.islice(rows, count)
    rng = random.Random(f"take:{seed}")
    drawn = sorted((rng.random(), index, row) for index, row in enumerate(rows))[:count]
    return (row for _, row in sorted(each[1:] for each in drawn))


def shuffle_images(rows: Iterable[Row], seed: NonNegativeInt = 0) -> Iterator[Row]:
    """Each row with the images of another. What a model still gets right, it did not see."""
    every, rng = list(rows), random.Random(f"shuffle_images:{seed}")
    shown = [{name: row[name] for name in COLUMNS if name in row} for row in every]
    distinct = {repr(own): own for own in shown if has_images(own)}
    if len(order := sorted(distinct, key=lambda _: rng.random())) < 2:
        raise InputError("shuffle_images needs rows with two different images or more.")
    donors = dict(zip(order, order[1:] + order[:1], strict=True))
    for row, own in zip(every, shown, strict=True):
        yield detached(row) | distinct[donors[repr(own)]] if has_images(own) else row


def decontaminate(rows: Iterable[Row], against: Component, words: PositiveInt = 8) -> Iterator[Row]:
    """Drops the prompts that share a run of `words` with one of `against`, or all their words.

    Prompts with images are compared by those alone.
    """
    others = against()
    known = {run for index in range(len(others)) for run in _runs(others[index], words)}
    return (row for row in rows if known.isdisjoint(_runs(row, words)))


def _runs(row: Row, length: int) -> set[tuple[str, ...]]:
    if has_images(row) and (shown := markers(attach(row))):
        return {(shown,)}
    prompt = lookup(row, "prompt")
    if isinstance(prompt, list):
        prompt = " ".join(as_text(turn["content"]) for turn in prompt if turn["role"] != "system")
    words = re.findall(r"\w+", as_text(prompt).casefold()) or as_text(prompt).split()
    return {tuple(words[n : n + length]) for n in range(max(len(words) - length, 0) + 1)}


def _value(row: Row, column: str) -> float:
    found = numbers(row, column)
    known = [x for x in (found if isinstance(found, list) else [found]) if not math.isnan(x)]
    return math.fsum(known) / len(known) if known else math.nan
