"""Judges that are made of other judges."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from rlx.config import Component, Weighted
from rlx.config.names import ScorerName
from rlx.errors import InputError
from rlx.judges.cases import Case, Judging, Judgment, Judgments

__all__ = ["ensemble", "escalating", "filtered", "scorer", "shuffled", "vote"]


def vote(judging: Judging, cases: Sequence[Case], judge: Component) -> Judgments:
    """For each value, the commonest among the judgments. Equally common ones give their mean."""

    def commonest(values: Sequence[float], weights: Sequence[float]) -> float:
        votes = collections.defaultdict[float, float](float)
        for value, weight in zip(values, weights, strict=True):
            votes[value] += weight
        return float(np.mean([x for x in votes if np.isclose(votes[x], max(votes.values()))]))

    def elect(own: list[Judgment]) -> list[Judgment]:
        if not (known := _sound(own)):
            return own
        weights, columns = [j.weight for j in known], zip(*(j.values for j in known), strict=True)
        values = tuple(commonest(column, weights) for column in columns)
        speaker = next((each for each in known if each.values == values), Judgment())
        return [Judgment(values, text=speaker.text, question=known[0].question)]

    return list(map(elect, judge(judging, cases)))


def ensemble(judging: Judging, cases: Sequence[Case], members: dict[str, Weighted]) -> Judgments:
    """A weighted mean of several judges.

    Each member counts by its `weight`, however many samples it takes. Failed ones drop out.
    """
    if any((member.weight or 0) <= 0 for member in members.values()) or not members:
        raise InputError("An ensemble needs members, each with a weight above 0.")
    each = [
        [_sharing(own, member.weight or 0) for own in member(judging, cases)]
        for member in members.values()
    ]
    return [[one for own in parts for one in own] for parts in zip(*each, strict=True)]


def shuffled(
    judging: Judging, cases: Sequence[Case], judge: Component, orders: PositiveInt = 1
) -> Judgments:
    """Shows the `{replies}` in so many orders, and gives the values back in their own.

    The orders are rotations of a random one. After as many as there are replies, each has stood in
    every place, and a taste for places has cancelled exactly.
    """
    shown, inverses = [], []
    for case in cases:
        for turn in range(orders):
            if turn % case.size == 0:
                start = judging.rng.permutation(case.size)
            order = np.roll(start, turn)
            replies = [case.texts["replies"][n] for n in order]
            shown.append(case._replace(texts={**case.texts, "replies": replies}))
            inverses.append(np.argsort(order))

    def restored(one: Judgment, inverse: np.ndarray) -> Judgment:
        if one.failure:
            return one
        chances = None if one.chances is None else one.chances[inverse]
        return dataclasses.replace(one, values=tuple(np.take(one.values, inverse)), chances=chances)

    pairs = zip(judge(judging, shown), inverses, strict=True)
    parts = iter([[restored(one, inverse) for one in own] for own, inverse in pairs])
    return [[one for _ in range(orders) for one in next(parts)] for _ in cases]


def filtered(
    judging: Judging,
    cases: Sequence[Case],
    judge: Component,
    meta: Component,
    keep: PositiveInt | None = None,
) -> Judgments:
    """Keeps the judgments that the judge `meta` rates highest: `keep` of them, or the better half.

    For `meta`, the first judge's question is the `{prompt}` and its answer the `{reply}`.
    """
    found = judge(judging, cases)
    asked = [
        Case(case.row | {"prompt": one.question}, {"reply": one.text})
        for case, own in zip(cases, found, strict=True)
        for one in _sound(own)
    ]
    ratings = iter(np.nan_to_num(judging.values(meta, asked), nan=-1).ravel())

    def best(own: list[Judgment]) -> list[Judgment]:
        known = _sound(own)
        order = np.argsort([-next(ratings) for _ in known], kind="stable")
        return [known[n] for n in order[: keep or -(-len(own) // 2)]] or own

    return list(map(best, found))


def escalating(
    judging: Judging,
    cases: Sequence[Case],
    first: Component,
    second: Component,
    doubt: Literal["deviation", "dissent"] = "deviation",
    threshold: NonNegativeFloat = 0.1,
    sharpness: PositiveFloat | None = None,
) -> Judgments:
    """Asks the `second` judge where the samples of the `first` are in doubt, or have all failed.

    The doubt is their `deviation`, or their `dissent`: the share that failed or is not of the
    commonest verdict. Over the `threshold` the second judge decides, unless it fails. With
    `sharpness` it is always asked, and counts by sigmoid(sharpness (doubt - threshold)).
    """

    def share(own: list[Judgment]) -> float:
        if not (values := [one.values for one in _sound(own)]):
            return 1.0
        dissent = 1 - max(collections.Counter(values).values()) / len(own)
        over = (dissent if doubt == "dissent" else np.std(values, 0).max()) - threshold
        return float(over > 1e-9 if sharpness is None else (1 + np.tanh(sharpness * over / 2)) / 2)

    found = first(judging, cases)
    shares = {n: own for n, own in enumerate(map(share, found)) if own}
    judging.counts["judge/escalated"] += len(shares)
    later = second(judging, [cases[n] for n in shares]) if shares else []
    for (n, weight), own in zip(shares.items(), later, strict=True):
        if _sound(own):
            found[n] = _sharing(own, weight) + _sharing(found[n], 1 - weight) * (weight < 1)
    return found


def scorer(judging: Judging, cases: Sequence[Case], model: ScorerName) -> Judgments:
    """A reward model as a pointwise judge: the sigmoid of its reward for the `{reply}`."""
    verdict = judging.scorer(model)([c.row for c in cases], [[c.texts["reply"]] for c in cases])
    return [
        [Judgment(failure="it is too long for the model") if np.isnan(x) else Judgment((x,))]
        for x in ((1 + np.tanh(verdict.rewards[:, 0] / 2)) / 2).tolist()
    ]


def _sound(judgments: Sequence[Judgment]) -> list[Judgment]:
    return [each for each in judgments if not each.failure]


def _sharing(judgments: Sequence[Judgment], weight: float) -> list[Judgment]:
    total = sum(each.weight for each in _sound(judgments)) or 1.0
    return [dataclasses.replace(each, weight=weight * each.weight / total) for each in judgments]
