"""OPRM: a reward is a distribution over ratings, read from the logits of the digits 1 to 9.

The loss is -log of the chance that the chosen reply draws the higher rating. Region flooding adds
optional `grades`, one for each reply: 0 for bad (ratings 1-3), 1 for normal and 2 for good (7-9).
Only ratings from the bottom of the worse reply's region to the top of the better one's then count.
That mask is our reading, and so is ignoring grades that contradict the preference.

The claim is that grades on a fifth of the pairs make the ratings mean something: `grade_accuracy`
is how often the mean rating lies in the right region, averaged over the grades. The baseline learns
from the pairs alone. On the testbed, a grade is the third in which the gold score lies.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside
from rlx.experiments._scorers import on_glaring_pairs

from rlx import InputError, Sweep, chain, data, heads, losses, testbed, use, weighted
from rlx.config import Column, Share
from rlx.evals.scorers import Judged
from rlx.losses.reward_models import log_chance_above, pair_logs
from rlx.recipes import piped
from rlx.verdicts import Labels, Verdict, scoring


def _check(columns: Mapping[str, Any], column: str) -> None:
    grades = columns[column]
    if not isinstance(grades, list) or not set(np.nan_to_num(grades)) <= {0, 1, 2}:
        raise InputError(f"`{column}` should list 0, 1, 2 or null for each reply, not {grades}.")


@scoring(labels="pairs", check=_check)
def flooded(verdict: Verdict, labels: Labels, column: Column = "grades") -> losses.Term:
    assert verdict.distribution is not None, "it needs heads.ordinal"
    grades, levels = verdict.seen.columns[column], verdict.distribution.shape[-1]
    better, worse = grades[:, :, None, None, None], grades[:, None, :, None, None]
    region = 3 * jnp.arange(levels) // levels
    outside = (region[:, None] > better) | (region < worse)  # Never, for a grade that is NaN.
    values = -log_chance_above(verdict, ~outside | (better < worse))
    return losses.mean_over(values, labels.decided, labels, pair_logs(verdict.differences, labels))


@scoring(check=_check)
def grade_accuracy(judged: Judged, column: Column = "grades") -> dict[str, float]:
    seen, levels = judged.verdict.seen, np.asarray(judged.verdict.distribution).shape[-1]
    given, grades = 3 * (np.round(judged.verdict.rewards) - 1) // levels, seen.columns[column]
    hits = [given[seen.exists & (grades == grade)] == grade for grade in range(3)]
    each = [hit.mean() for hit in hits if hit.size]
    return {"grade_accuracy": float(np.mean(each)) if each else np.nan}


def given_grades(row: data.Row) -> data.Row:
    return {"grades": row.get("grades") or [None] * len(data.labels.completions_of(row))}


def gold_grades(row: data.Row, share: Share) -> data.Row:
    replies = row["chosen"], row["rejected"]
    if zlib.crc32("".join(replies).encode()) >= share * 2**32:
        return {"grades": [None, None]}
    return {"grades": [min(int(3 * testbed.quality(r, row["answer"])), 2) for r in replies]}


def get_config(base: str = "reward_model") -> ConfigDict:
    config = on_glaring_pairs(base)
    config.head, config.loss = use(heads.ordinal, words=tuple("123456789")), weighted(flooded)
    config.evaluation.measures = chain(grade_accuracy)
    for part, share in ((config, 0.2), (config.evaluation, 1.0)):
        grade = use(gold_grades, share=share) if is_tiny(config) else use(given_grades)
        part.data = piped(part.data, use(data.steps.update, by=grade))
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    pairs = get_config(base)
    pairs.loss = weighted(losses.ordinal_pairs)
    return beside("flooded", get_config(base), pairs, "grade_accuracy", baseline="pairs_only")
