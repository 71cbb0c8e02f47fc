"""Rationale consistency: a right verdict counts only as far as its reasons are the true ones.

The judge's reasons are matched one to one with the row's `reasons`. GRPO pays their average
precision if the verdict is right, and else 0. The baseline pays for the verdict alone. The claim is
a higher `consistency`: the share of the true reasons that it gives.

On the testbed a reason is a place in which the replies differ, and 90% of the training pairs'
winners have a flourish. Elsewhere embeddings stand in for the model that matches reasons.
"""

from typing import Literal

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments.judges._reasons import listed, matched, reading, reasoner

from rlx import Sweep, use
from rlx.config import Column, EncoderName
from rlx.rewards.batch import Groups, batch_reward


def average_precision(matches: Float[np.ndarray, " N"], true: int) -> float:
    hits = matches > 0.5
    return float((hits * hits.cumsum() / np.arange(1, len(hits) + 1)).sum() / true)


@batch_reward(verifies=False)
def reasons(
    groups: Groups,
    pattern: str,
    encoder: EncoderName | None,
    figure: Literal["consistency", "precision"],
    column: Column = "reasons",
) -> Float[np.ndarray, "B G"]:
    def score(answer: str, true: list[str], is_right: bool) -> float:
        if not true:
            return np.nan
        matches = matched(groups, listed(answer, pattern), true, encoder)
        if figure == "consistency":
            return matches.sum() / len(true)
        return average_precision(matches, len(true)) * is_right

    each = zip(groups.rows, groups.replies, np.asarray(groups.rollouts.correct), strict=True)
    return np.array([list(map(score, own, [row[column]] * len(own), x)) for row, own, x in each])


def get_config(base: str = "judge", outcome_only: bool = False) -> ConfigDict:
    config = reasoner(bench := Bench(base), spurious=0.9)
    config.rewards.consistency = use(reasons, **reading(bench), figure="consistency", weight=0.0)
    if not outcome_only:
        config.rewards.right.weight = 0.0
        config.rewards.precision = use(reasons, **reading(bench), figure="precision", weight=1.0)
    return bench.finish(config)


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"outcome": get_config(base, True), "rationale": get_config(base)}
    return Sweep(arms, "reward/consistency", seeds=6)
