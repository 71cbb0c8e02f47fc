"""What a reward model that trains online learns from: values of `config.online.NAME.examples`."""

import numpy as np

from rlx.config import Component
from rlx.data import solutions
from rlx.data.labels import unlabelled
from rlx.data.rows import Row
from rlx.rewards.batch import Groups

__all__ = ["against_rewrites", "by_correctness", "with_outcomes"]


def by_correctness(groups: Groups) -> list[Row]:
    """Each group with right and wrong samples, with those as its `labels`."""
    rollouts, rows = groups.rollouts, []
    for row, replies, right, wrong in zip(
        groups.rows, groups.replies, rollouts.correct, rollouts.wrong, strict=True
    ):
        if right.any() and wrong.any():
            labels = [bool(r) if r or w else None for r, w in zip(right, wrong, strict=True)]
            rows.append(unlabelled(row) | {"completions": replies, "labels": labels})
    return rows


def against_rewrites(groups: Groups, rewrite: Component) -> list[Row]:
    """Each group's first correct sample, preferred to a wrong copy of it.

    `rewrite(reply, rng)` makes that copy, or gives None. No sample serves as the wrong one, so this
    suits a verifier that refuses some right answers.
    """
    rng, rows = groups.rng(), []
    for row, replies, right in zip(
        groups.rows, groups.replies, groups.rollouts.correct, strict=True
    ):
        if right.any():
            chosen = replies[int(right.argmax())]
            if (rejected := rewrite(chosen, rng)) not in (None, chosen):
                rows.append(unlabelled(row) | {"chosen": chosen, "rejected": rejected})
    return rows


def with_outcomes(groups: Groups) -> list[Row]:
    """Each scored sample's `steps`, and whether it was correct."""
    marks = np.asarray(groups.rollouts.marks)
    return [
        solutions.unlabelled(row) | {"steps": steps, solutions.OUTCOME: bool(mark >= 1)}
        for row, group, own in zip(groups.rows, groups.solutions, marks, strict=True)
        for steps, mark in zip(group, own, strict=True)
        if not np.isnan(mark)
    ]
