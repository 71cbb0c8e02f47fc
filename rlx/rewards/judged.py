"""Rewards from a generative judge. A sample whose judgments all fail is unscored."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import PositiveFloat, PositiveInt

from rlx.config import Component
from rlx.data.columns import as_text, lookup
from rlx.errors import InputError
from rlx.judges import matches, panels, rubrics
from rlx.judges.cases import Case, Judging
from rlx.judges.matches import Swap
from rlx.rewards.batch import judged_reward

__all__ = [
    "comparisons",
    "each_criterion",
    "listwise",
    "pointwise",
    "precision_recall",
    "rubric",
    "steps",
    "tournament",
    "win_rate",
]

Table = Float[np.ndarray, "B G"]


@judged_reward()
def pointwise(
    judging: Judging, judge: Component, show: Component | None = None, log_odds: bool = False
) -> Table:
    """The judge's value for each reply. An empty one gets 0, and costs no question.

    `show(reply, row)` gives the part to judge, or a dict of the template's fields; None is empty.
    The `log_odds` of a soft judge's value are kept within -20 and 20.
    """
    found, cases = judging.table(), []
    for b, g in judging.places:
        row, reply = judging.rows[b], judging.replies[b][g]
        shown = show(reply, row) if show else reply
        texts = shown if isinstance(shown, Mapping) else {"reply": shown or ""}
        found[b, g] = 0.0
        if all(any(map(str.strip, text)) for text in texts.values()):
            cases.append(Case(row, texts, about=((b, g),)))
    for case, (value,) in zip(cases, judging.values(judge, cases), strict=True):
        found[case.about[0]] = value
    with np.errstate(divide="ignore"):
        return np.clip(np.log(found) - np.log1p(-found), -20, 20) if log_odds else found


@judged_reward()
def win_rate(
    judging: Judging,
    judge: Component,
    swap: Swap = "soft",
    anchors: PositiveInt | None = None,
    column: str | None = None,
) -> Table:
    """A pairwise judge's mean preference for each reply over the others of its group.

    Its rivals may instead be the group's first `anchors`, each of which ties with itself, or the
    text in the row's `column`.
    """
    if column:
        found, rivals = judging.table(), [as_text(lookup(row, column)) for row in judging.rows]
        extended = [[*own, rival] for own, rival in zip(judging.replies, rivals, strict=True)]
        pairs = [(b, g, len(judging.replies[b])) for b, g in judging.places]
        scores = matches.compare(dataclasses.replace(judging, replies=extended), judge, pairs, swap)
        found[tuple(np.transpose(judging.places))] = scores[:, 0].round(12)
        return found
    table = _preferences(judging, judge, swap, anchors)
    for b, g in judging.places:
        table[b, g, g] = 0.5 if g < (anchors or 0) and not np.isnan(table[b, g]).all() else np.nan
    return known_mean(table[..., :anchors])


@judged_reward("item")
def comparisons(
    judging: Judging, judge: Component, swap: Swap = "soft"
) -> Float[np.ndarray, "B G G"]:
    """Item j says from -1 to 1 how far the reply beats reply j. See `credit.from_comparisons`."""
    table = 2 * _preferences(judging, judge, swap) - 1
    for b, g in judging.places:
        table[b, g, g] = np.nan if np.isnan(table[b, g]).all() else 0.0
    return table


@judged_reward()
def tournament(
    judging: Judging,
    judge: Component,
    lives: PositiveInt = 1,
    swap: Swap = "soft",
    rated: bool = False,
) -> Table:
    """Each reply's standing in a knock-out among its group.

    From 0 for the last of a knock-out to 1 for its champion: about (1 + lives) G matches.

    If `rated`, the judge is a listwise one that rates both players.
    """
    _need_rivals(judging)
    return matches.tournament(judging, judge, lives, swap, rated)


@judged_reward()
def listwise(judging: Judging, judge: Component, orders: PositiveInt | None = None) -> Table:
    """Each reply's mean value when the judge sees the whole group, in so many shuffled `orders`.

    By default there are as many as replies, which cancels any taste for a place.
    """
    cases = [
        Case(row, {"replies": own}, len(own), tuple((b, g) for g in range(len(own))))
        for b, (row, own) in enumerate(zip(judging.rows, judging.replies, strict=True))
    ]
    found = judging.table()
    for size in sorted({case.size for case in cases}):
        some = [case for case in cases if case.size == size]
        shuffled = Component(panels.shuffled, {"judge": judge, "orders": orders or size})
        for case, values in zip(some, judging.values(shuffled, some), strict=True):
            found[case.about[0][0], :size] = values.round(12)  # Equal sums, whatever their order.
    return found


@judged_reward("step")
def steps(
    judging: Judging, judge: Component, apart: bool = False
) -> list[list[list[float] | None]]:
    """A judge's value for each step of a reply.

    They come from one question, or `apart`, from one with each step as the `{note}`.
    """
    solutions = [(place, judging.solutions[place[0]][place[1]]) for place in judging.places]
    cases = [
        Case(judging.rows[place[0]], {"steps": own} | note, 1 if apart else len(own), (place,))
        for place, own in solutions
        for note in ([{"note": step} for step in own] if apart else [{}])
    ]
    values = itertools.chain.from_iterable(judging.values(judge, cases))
    lists = iter([[float(next(values)) for _ in own] for _, own in solutions])
    each = ([next(lists) for _ in group] for group in judging.replies)
    return [[None if np.isnan(own).any() else own for own in group] for group in each]


@judged_reward()
def rubric(
    judging: Judging,
    judge: Component,
    criteria: Component,
    weights: Literal["stated", "equal", "whitened"] = "stated",
    pitfalls: rubrics.Pitfalls = "subtract",
    apart: bool = False,
) -> Table:
    """The weighted share of the `criteria` that the judge finds met.

    `whitened` weights follow from the group's own verdicts, and count related criteria about once.
    """
    found, given = judging.table(), criteria(judging)
    for row, own, table in zip(
        found, given, rubrics.met(judging, judge, given, apart), strict=True
    ):
        stated = np.array([criterion.weight for criterion in own])
        if weights == "whitened" and len(own):
            table = np.where(stated < 0, 1 - table, table)
            row[: len(table)] = table @ rubrics.whitened(table)
        else:
            used = np.sign(stated) if weights == "equal" else stated
            row[: len(table)] = rubrics.score(table, used, pitfalls)
    return found


@judged_reward("item")
def each_criterion(
    judging: Judging, judge: Component, criteria: Component, apart: bool = False
) -> Float[np.ndarray, "B G K"]:
    """Item k says how far the reply meets criterion k, whatever that one's weight."""
    return stacked(judging, rubrics.met(judging, judge, criteria(judging), apart))


def stacked(judging: Judging, tables: Sequence[rubrics.Met]) -> Float[np.ndarray, "B G K"]:
    """Each group's table, padded with NaN."""
    found = judging.table(max(1, *(table.shape[1] for table in tables)))
    for own, table in zip(found, tables, strict=True):
        own[: len(table), : table.shape[1]] = table
    return found


@judged_reward()
def precision_recall(
    judging: Judging,
    judge: Component,
    criteria: Component,
    supports: Component,
    sound: Component,
    beta: PositiveFloat = 1.0,
    threshold: PositiveFloat = 0.5,
) -> Table:
    """The F-score of the rubric's recall, and of the share of the reply's steps that earn it.

    For each criterion that is met, as the `{note}`, the judge `supports` names the `{steps}` that
    meet it, which share a credit of 1. One that rests on all of several steps gives none. A step
    counts if its credit reaches `threshold`, and the judge `sound` finds it true and no repetition.
    Where those two fail, the group's median precision stands in.
    """
    given, found = criteria(judging), judging.table()
    tables = rubrics.met(judging, judge, given)

    def case(b: int, g: int, **note: str) -> Case:
        own = judging.solutions[b][g]
        return Case(judging.rows[b], {"steps": own, **note}, len(own), ((b, g),))

    places = [(b, g) for b, g in judging.places if judging.replies[b][g].strip()]
    links = [
        case(b, g, note=criterion.text)
        for b, g in places
        for criterion, value in zip(given[b], tables[b][g], strict=True)
        if value > 0.5 and criterion.weight > 0
    ]
    whole = [case(b, g) for b, g in places]
    credits = {each.about: np.zeros(each.size) for each in whole}
    for link, values in zip(links, judging.values(supports, links), strict=True):
        used = values.round()
        credits[link.about] += used / max(used.sum(), 1) * (link.size == 1 or used.mean() != 1)
    for each, values in zip(whole, judging.values(sound, whole), strict=True):
        counted = (credits[each.about] >= threshold) & (values > 0.5)
        is_known = not np.isnan(credits[each.about] + values).any()
        found[each.about[0]] = counted.mean() if is_known else np.nan
    for row, own, table in zip(found, given, tables, strict=True):
        known = row[~np.isnan(row)]
        precision = np.nan_to_num(row[: len(table)], nan=np.median(known) if len(known) else 0.0)
        recall = rubrics.score(table, np.array([each.weight for each in own]), "avoid")
        row[: len(table)] = [rubrics.f_score(*x, beta) for x in zip(precision, recall, strict=True)]
    for empty in {*judging.places} - {*places}:
        found[empty] = 0.0
    return found


def _preferences(
    judging: Judging, judge: Component, swap: Swap, anchors: int | None = None
) -> Float[np.ndarray, "B G G"]:
    _need_rivals(judging)
    pairs = [(b, i, j) for b, i in judging.places for j in range(min(i, anchors or i))]
    table = judging.table(max(map(len, judging.replies)))
    for (b, i, j), scores in zip(pairs, matches.compare(judging, judge, pairs, swap), strict=True):
        table[b, i, j], table[b, j, i] = scores
    return table


def known_mean(table: Float[np.ndarray, "B G N"]) -> Table:
    """The last axis's mean without the NaNs, rounded so that equal sums are equal in any order."""
    with np.errstate(invalid="ignore"):
        return (np.nansum(table, -1) / (~np.isnan(table)).sum(-1)).round(12)


def _need_rivals(judging: Judging) -> None:
    if max(map(len, judging.replies)) < 2:
        raise InputError(
            "a pairwise judge needs two or more replies to a prompt. Sample more, in evaluations "
            "too, or give win_rate a `column` to compare with."
        )
