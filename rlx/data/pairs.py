"""Data steps that make, label and reshape comparisons."""

import itertools
import json
import math
import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from rlx.config import Share
from rlx.data.columns import as_text, lookup
from rlx.data.labels import (
    completions_of,
    labels_of,
    listed,
    numbers,
    plain_label,
    unlabelled,
)
from rlx.data.prompts import content_of
from rlx.data.rows import Row
from rlx.errors import InputError

__all__ = [
    "by_prompt",
    "flip",
    "from_scores",
    "from_votes",
    "pseudo_label",
    "unpair",
    "winners",
    "with_error",
]


def from_votes(
    rows: Iterable[Row],
    first: str,
    second: str,
    votes: tuple[str, ...] = ("label",),
    first_wins: str = "1",
    second_wins: str = "2",
    tie: str | None = "0",
) -> Iterator[Row]:
    """Pairs from two columns of replies, and columns that each name a winner.

    The `preference` is the winner's share of the votes, in which a tie counts one half.
    """
    names = [plain_label(name) for name in (first_wins, second_wins, tie) if name is not None]
    if len(set(names)) < len(names):
        raise InputError(
            f"`first_wins`, `second_wins` and `tie` should all differ, but are {names}."
        )
    if not votes:
        raise InputError("`votes` should name at least one column.")
    for row in rows:
        replies = [_reply(row, name) for name in (first, second)]
        cast = [vote(lookup(row, name), name, first_wins, second_wins, tie) for name in votes]
        yield _pair(row, replies, statistics.fmean(cast))


def vote(label: Any, column: str, first_wins: str, second_wins: str, tie: str | None) -> float:
    """The chance that the first is better."""
    stated = {first_wins: 1.0, second_wins: 0.0} | ({} if tie is None else {tie: 0.5})
    for name, chance in stated.items():
        if plain_label(name) == plain_label(label):
            return chance
    raise InputError(f"`{column}` should be one of {', '.join(stated)}, not {label!r:.60}.")


def from_scores(
    rows: Iterable[Row],
    which: Literal["extremes", "all"] = "extremes",
    gap: NonNegativeFloat = 0.0,
    margins: bool = False,
    column: str = "scores",
) -> Iterator[Row]:
    """The best and the worst of a row's completions, or `all` pairs, if more than `gap` apart.

    One without a score is left out, and one that did not finish is never chosen. With `margins`,
    a pair's `margin` is the difference of its scores.
    """
    for row in rows:
        texts = completions_of(row)
        scores = _scores(row, column, len(texts))
        is_stated = as_text(row.get("finished"))
        ended = listed(row, "finished", len(texts)) if is_stated else [True] * len(texts)
        # Of equal texts, the first that has a score counts, and a finished one before any other.
        scored = [n for n, score in enumerate(scores) if not math.isnan(score)]
        scored.sort(key=lambda n: not ended[n])
        known = sorted({texts.index(texts[n]): n for n in reversed(scored)}.values())
        gaps = {(i, j): scores[i] - scores[j] for i, j in itertools.permutations(known, 2)}
        pairs = [(i, j) for (i, j), apart in gaps.items() if apart > gap and ended[i]]
        for i, j in [max(pairs, key=gaps.__getitem__)] if pairs and which == "extremes" else pairs:
            more = {"scores": [scores[i], scores[j]]} | ({"margin": gaps[i, j]} if margins else {})
            yield _pair(row, [texts[i], texts[j]]) | more


def pseudo_label(
    rows: Iterable[Row],
    confidence: Share = 0.8,
    soft: bool = False,
    temperature: PositiveFloat = 1.0,
    column: str = "scores",
) -> Iterator[Row]:
    """Labels pairs by a model's scores, if sigmoid(their gap / temperature) is over `confidence`.

    With `soft`, that chance is the pair's `preference`.
    """
    for row in rows:
        texts, scores = _two(row), _scores(row, column, 2)
        chance = _sigmoid((scores[0] - scores[1]) / temperature)
        if max(chance, 1 - chance) > max(confidence, 0.5) + 1e-12:
            labelled = _pair(row, texts, chance if soft else float(chance > 0.5))
            yield labelled | {"scores": sorted(scores, reverse=True)}


def with_error(rows: Iterable[Row], column: str = "scores") -> Iterator[Row]:
    """Adds `error`: how far sigmoid(the gap in a model's scores) is from the pair's preference.

    Below 0.5, the model ranks a pair with a hard label correctly. Without a score, it is 1.
    """
    for row in rows:
        _two(row)
        scores = _scores(row, column, 2)
        # A list's pair would otherwise follow from the very scores that are being checked.
        stated = labels_of({name: x for name, x in row.items() if name != column}).pairs
        if not stated:
            raise InputError("the row does not say which of its completions is better.")
        better, worse, preference, _ = stated[0]
        error = abs(preference - _sigmoid(scores[better] - scores[worse]))
        yield row | {"error": 1.0 if math.isnan(error) else error}


def flip(rows: Iterable[Row], share: Share, seed: NonNegativeInt = 0) -> Iterator[Row]:
    """Label noise: swaps `chosen` and `rejected` with the chance `share`."""
    rng = random.Random(f"flip:{seed}")
    for row in rows:
        swapped = {"chosen": lookup(row, "rejected"), "rejected": lookup(row, "chosen")}
        yield row | swapped if rng.random() < share else row


def unpair(rows: Iterable[Row]) -> Iterator[Row]:
    """A row with a `label` for each completion that is good or bad. A tie gives none."""
    for row in rows:
        classes = labels_of(row, frozenset(["classes"])).classes
        for completion, label in zip(completions_of(row), classes, strict=False):
            if label is not None:
                yield unlabelled(row) | {"completion": completion, "label": label}


def winners(rows: Iterable[Row]) -> Iterator[Row]:
    """For SFT: each row's most often preferred `completion`, unless none is or it is empty."""
    for row in rows:
        texts, pairs = completions_of(row), labels_of(row, frozenset(["pairs"])).pairs
        wins = [0.0] * len(texts)
        for better, worse, preference, _ in pairs:
            wins[better], wins[worse] = (
                wins[better] + preference - 0.5,
                wins[worse] + 0.5 - preference,
            )
        if max(wins) > 0 and (best := texts[wins.index(max(wins))]):
            yield unlabelled(row) | {"completion": best}


def by_prompt(rows: Iterable[Row], within: tuple[str, ...] = ("user",)) -> Iterator[Row]:
    """One row for all the pairs of a prompt, so that the model reads each text once.

    Rows that differ in a column of `within` stay apart. The other columns are the first row's.
    """
    groups: dict[str, Row] = {}
    for row in rows:
        texts, labels = completions_of(row), labels_of(row, frozenset(["pairs"]))
        if labels.weight != 1 or any(pair.margin for pair in labels.pairs):
            raise InputError("a pair's `margin` or `weight` would be lost in a list.")
        blank: Row = unlabelled(row) | {"completions": [], "comparisons": []}
        group = groups.setdefault(json.dumps([lookup(row, "prompt"), *map(row.get, within)]), blank)
        known = group["completions"]
        for better, worse, preference, _ in labels.pairs:
            if (sides := [texts[better], texts[worse]])[0] != sides[1]:
                known += [text for text in sides if text not in known]
                group["comparisons"].append([*map(known.index, sides), preference])
    return (group for group in groups.values() if group["comparisons"])


def _pair(row: Row, replies: Sequence[Any], chance: float = 1.0) -> Row:
    chosen, rejected = replies if chance >= 0.5 else replies[::-1]
    soft = {} if chance in (0, 1) else {"preference": max(chance, 1 - chance)}
    return unlabelled(row) | {"chosen": chosen, "rejected": rejected} | soft


def _reply(row: Row, column: str) -> Any:
    if (value := lookup(row, column)) is None:
        raise InputError(f"`{column}` is null.")
    return content_of({column: value}, column)


def _two(row: Row) -> list[Any]:
    if len(texts := completions_of(row)) != 2:
        raise InputError(f"it takes pairs, but the row has {len(texts)} completions.")
    return texts


def _sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


def _scores(row: Row, column: str, count: int) -> list[float]:
    listed(row, column, count)
    return numbers(row, column)  # type: ignore[return-value]
