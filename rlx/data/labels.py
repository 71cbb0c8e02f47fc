"""Reading a row's completions, and what it says of them, in any of three layouts.

- `chosen` and `rejected`, with an optional `preference`, `margin` and two `scores`
- `completions`, with `scores`, `labels` or `comparisons`
- `completion`, with a `score` or a `label`
"""

import collections
import contextlib
import itertools
import math
import statistics
from typing import TYPE_CHECKING, Any, NamedTuple

from rlx.data.columns import as_text, lookup, structured
from rlx.data.rows import Row
from rlx.errors import InputError

__all__ = ["Labelled", "Pair", "completions_of", "labels_of", "truth", "unlabelled"]

if TYPE_CHECKING:  # It imports JAX.
    from rlx.verdicts import Kind

_REPLIES = ("completion", "completions", "chosen", "rejected", "finished")
_LABELS = ("score", "scores", "label", "labels", "comparisons", "preference", "margin")
LABEL_COLUMNS = _REPLIES + _LABELS
_CLASSES = {"true": True, "1": True, "false": False, "0": False}
_HOW = {
    "pairs": "`chosen` and `rejected`, or `completions` with `scores`, `labels` or `comparisons`",
    "scores": "a `score`, or a list of `scores`",
    "classes": "a `label`, a list of `labels`, or `chosen` and `rejected`",
}


class Pair(NamedTuple):
    """Two of a row's completions by their places, and how much the first is preferred."""

    better: int
    worse: int
    preference: float = 1.0  # From 0.5 up.
    margin: float = 0.0


class Labelled(NamedTuple):
    """All that a row says of its completions: pairs, and a score and a class for each."""

    pairs: tuple[Pair, ...] = ()
    scores: tuple[float | None, ...] = ()
    classes: tuple[bool | None, ...] = ()
    weight: float = 1.0


def completions_of(row: Row) -> list[Any]:
    """A row's completions in any layout, each as text or as a list of messages."""
    if _has(row, "completions"):
        found = structured(row["completions"])
        if not isinstance(found, list) or not found:
            raise InputError(f"`completions` should be a list, and not empty: {found!r:.60}.")
    elif _is_pair(row):
        found = [lookup(row, "chosen"), lookup(row, "rejected")]
    elif "completion" in row:
        found = [row["completion"]]
    else:
        raise InputError(
            "The row has no `chosen` and `rejected`, `completions` or `completion`. "
            f"Its columns: {', '.join(row)}. Name them, as in --column chosen=NAME "
            "--column rejected=NAME."
        )
    if None in found:
        raise InputError("A completion is null.")
    return [each if isinstance(each, list) else as_text(each) for each in found]


def labels_of(row: Row, needed: frozenset["Kind"] = frozenset()) -> Labelled:
    """A row's labels in any layout. It must give the kinds that are `needed`.

    Pairs follow from scores or classes if the row states none, and classes from a pair.
    """
    count, is_pair = len(completions_of(row)), _is_pair(row)
    is_single = not is_pair and not _has(row, "completions")

    def each(name: str) -> list[Any]:
        if is_single and _has(row, name):
            return [row[name]]
        if is_pair and all(_has(row, f"{name}_{side}") for side in ("chosen", "rejected")):
            return [row[f"{name}_chosen"], row[f"{name}_rejected"]]
        return listed(row, f"{name}s", count) if _has(row, f"{name}s") else []

    scores = tuple(None if is_blank(x) else number(x, "a score") for x in each("score"))
    classes = tuple(None if is_blank(x) else truth(x) for x in each("label"))
    if is_pair:
        if _has(row, "label"):
            raise InputError(
                "`chosen` is the better one, so the row takes no `label`. If that names the "
                "winner, apply data.pairs.from_votes."
            )
        chance = row["preference"] if _has(row, "preference") else 1
        margin = number(row["margin"], "`margin`") if _has(row, "margin") else 0.0
        pairs = [_pair(0, 1, chance, margin)]
        if not classes and pairs[0].preference > 0.5:
            classes = (pairs[0].better == 0, pairs[0].better == 1)
    elif _has(row, "comparisons"):
        pairs = _votes([_comparison(entry, count) for entry in listed(row, "comparisons")])
    else:
        values: Any = scores or classes
        known = itertools.combinations((n for n, x in enumerate(values) if x is not None), 2)
        order = (((values[i] > values[j]) - (values[i] < values[j]), i, j) for i, j in known)
        pairs = [_pair(i, j, (sign + 1) / 2) for sign, i, j in order if sign or scores]
    # A list that is all good, or a tie, is a fair row that has nothing to teach some losses.
    stated = {
        "pairs": pairs or (count > 1 and (scores or classes)),
        "scores": scores,
        "classes": classes or is_pair,
    }
    for kind in sorted(needed):
        if not stated[kind]:
            raise InputError(f"The loss needs {_HOW[kind]}. The row's columns: {', '.join(row)}.")
    return Labelled(tuple(pairs), scores, classes, weight_of(row))


def weight_of(row: Row) -> float:
    weight = number(row["weight"], "`weight`") if _has(row, "weight") else 1.0
    if weight < 0:
        raise InputError(f"`weight` cannot be negative, as {weight:g} is.")
    return weight


def unlabelled(row: Row) -> Row:
    """The row without its completions and all that it says of them."""
    stale = {
        *LABEL_COLUMNS,
        "messages",
        "rewards",
        "reward_items",
        "episodes",
        "score_chosen",
        "score_rejected",
    }
    return {name: value for name, value in row.items() if name not in stale}


def number(value: Any, what: str) -> float:
    """A finite number, also from text. An error calls the value `what`."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if abs(found := float(value)) < 3e38:  # Neither NaN, nor too much for float32.
            return found
    raise InputError(f"{what} should be a finite number, not {value!r:.60}.")


def numbers(row: Row, column: str) -> float | list[float]:
    """A column that holds a number, or one for each completion. In a list, null is NaN."""
    if not isinstance(value := structured(lookup(row, column)), list):
        return number(value, f"`{column}`")
    return [math.nan if is_blank(x) else number(x, f"An item of `{column}`") for x in value]


def listed(row: Row, column: str, count: int | None = None) -> list[Any]:
    """The list in a column, also from a CSV cell. With `count`, it must have that many items."""
    values = structured(lookup(row, column))
    if not isinstance(values, list) or len(values) != (count or len(values)):
        wanted = f"a list of {count}, one for each completion" if count else "a list"
        raise InputError(f"`{column}` should be {wanted}, not {values!r:.60}.")
    return values


def plain_label(value: Any) -> str:
    """1 meets 1.0 and "1", and true meets "TRUE", since a CSV file has no types."""
    return as_text(value).strip().lower().removesuffix(".0")


def truth(value: Any) -> bool:
    """A label as a bool, from true, false, 1 or 0, also as text."""
    if plain_label(value) not in _CLASSES:
        raise InputError(f"A label should be one of {', '.join(_CLASSES)}, not {value!r:.60}.")
    return _CLASSES[plain_label(value)]


def _comparison(entry: Any, count: int) -> Pair:
    is_sound = isinstance(entry, list | tuple) and len(entry) in (2, 3) and entry[0] != entry[1]
    if not is_sound or any(n not in range(count) for n in entry[:2]):
        raise InputError(
            f"A comparison should be [i, j] or [i, j, preference], where i and j are two of the "
            f"places 0 to {count - 1}, not {entry!r:.60}."
        )
    return _pair(int(entry[0]), int(entry[1]), entry[2] if len(entry) > 2 else 1)


def _votes(pairs: list[Pair]) -> list[Pair]:
    """A pair that is judged several times, either way round, gets the mean."""
    cast = collections.defaultdict(list)
    for i, j, preference, _ in pairs:
        cast[min(i, j), max(i, j)].append(preference if i < j else 1 - preference)
    return [_pair(i, j, statistics.fmean(chances)) for (i, j), chances in cast.items()]


def _pair(first: int, second: int, chance: Any, margin: float = 0.0) -> Pair:
    if not 0 <= (p := number(chance, "A preference")) <= 1:
        raise InputError(f"A preference should be from 0 to 1, with 0.5 for a tie, not {chance!r}.")
    return Pair(first, second, p, margin) if p >= 0.5 else Pair(second, first, 1 - p, margin)


def _is_pair(row: Row) -> bool:
    return not _has(row, "completions") and (_has(row, "chosen") or _has(row, "rejected"))


def _has(row: Row, column: str) -> bool:
    return not is_blank(row.get(column))


def is_blank(value: Any) -> bool:
    return not isinstance(value, list) and not as_text(value).strip()
