"""Rewards for a policy that is learning to judge, on rows from `judges.lessons.questions`."""

from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, PositiveFloat
from scipy import special

from rlx.config import Component
from rlx.config.names import Column
from rlx.errors import InputError
from rlx.judges import asking, local
from rlx.judges.cases import Judgment
from rlx.judges.lessons import verdict_of
from rlx.judges.questions import form_of
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.judged import Table, known_mean

__all__ = ["beats_other_side", "order_consistency", "right_verdict", "well_formed"]


def own_judgments(groups: Groups, judge: Component) -> list[list[Judgment]]:
    """The samples, read as that judge's answers. If it is soft, that costs a pass of the policy."""
    form, soft = form_of(judge), judge.options["soft"]
    labels = form.labels if soft else ()
    answers = local.answers_of(groups.model("policy"), groups.chat, groups.rollouts, labels)
    return [
        [asking.read(form, answer, len(verdict_of(row)), soft) for answer in own]
        for row, own in zip(groups.rows, answers, strict=True)
    ]


def own_values(groups: Groups, judge: Component) -> Table:
    """The mean value that each sample gives, read as a judge's answer. NaN without a verdict."""
    found = own_judgments(groups, judge)
    return np.array([[np.mean(each.values or np.nan) for each in own] for own in found])


def partners(groups: Groups) -> list[int]:
    """For each group, the place of the other one whose row has the same `link`."""
    links = [row.get("link") for row in groups.rows]
    if len(links) % 2 or links[::2] != links[1::2] or None in links:
        raise InputError(
            "it needs both rows of a pair in one batch. Make linked rows with judges.lessons, and "
            "set config.prompts.linked=2."
        )
    return [b ^ 1 for b in range(len(links))]


@batch_reward()
def right_verdict(
    groups: Groups, judge: Component, wrong: float = 0.0, column: Column = "verdict"
) -> Table:
    """1 if every label is the nearest to the row's, and else `wrong`, as without a verdict."""
    parser, found = form_of(judge).parser, []
    hard = Component(judge.fn, {**judge.options, "soft": False})
    for row, own in zip(groups.rows, own_judgments(groups, hard), strict=True):
        true = verdict_of({"verdict": row[column]})
        wanted = parser.read(parser.write(true), len(true)).values
        found.append([1.0 if each.values == wanted else wrong for each in own])
    return np.array(found)


@batch_reward(verifies=False)
def well_formed(groups: Groups, judge: Component) -> Table:
    """1 for a verdict that can be read."""
    return 1.0 - np.isnan(own_values(groups, judge))


@batch_reward(verifies=False)
def beats_other_side(
    groups: Groups,
    judge: Component,
    rule: Literal["mean", "share", "sigmoid"] = "mean",
    margin: NonNegativeFloat = 0.0,
    scale: PositiveFloat = 10.0,
    side: Column = "side",
) -> Table:
    """For a pointwise judge: whether a rating lies on the right side of those of the other reply.

    By `rule` it is 1 if that holds of their `mean`, by over `margin`, and else 0; or the `share` of
    them that it beats, with ties as half; or the mean sigmoid of `scale` times the leads.
    A sample without a rating gets 0. If the other reply has none, the group is unscored.
    """
    values, gaps = leads(groups, judge, side)
    points = {
        "mean": lambda: np.broadcast_to(known_mean(gaps)[..., None] > margin + 1e-9, gaps.shape),
        "share": lambda: (np.sign(gaps - margin) + 1) / 2,
        "sigmoid": lambda: special.expit(scale * (gaps - margin)),
    }[rule]()
    found = known_mean(np.where(np.isnan(gaps), np.nan, points))
    return np.where(np.isnan(values), 0.0, found)


def leads(
    groups: Groups, judge: Component, side: str = "side"
) -> tuple[Table, Float[np.ndarray, "B G G"]]:
    """Each rating, and how far it is on the right side of each of the other reply's."""
    values, sides = own_values(groups, judge), np.array([float(row[side]) for row in groups.rows])
    return values, sides[:, None, None] * (values[..., None] - values[partners(groups)][:, None])


@batch_reward(verifies=False)
def order_consistency(groups: Groups, judge: Component) -> Table:
    """For a pairwise judge: the share of the other order's samples that name the same reply."""
    leanings = np.sign(own_values(groups, judge) - 0.5)
    return (leanings[..., None] == -leanings[partners(groups)][:, None]).mean(-1)
