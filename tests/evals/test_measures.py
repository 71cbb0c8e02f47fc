import math

import numpy as np
import pytest
from scipy import stats

from rlx import InputError
from rlx.evals import measures
from rlx.rewards.rollouts import Graded, Outcome
from tests.credit import cases


def graded(correct, paid=None, lengths=None):
    def outcome(values, weight):
        yes = np.ones(np.shape(values), bool)
        return Outcome(np.float32(values), yes, ~yes, weight, np.full(yes.shape, None))

    outcomes = {"correct": outcome(correct, 0.0), "paid": outcome(paid or correct, 1.0)}
    return Graded(cases.group(correct, lengths), outcomes, {}, {})


def evaluated(now, start=None):
    return measures.Evaluated(now, ("correct",), lambda: start)


def solving(*problems):
    """Of six, each by its second sample alone. The third comes too late for k = 2."""
    return [[0, n in problems, 1] for n in range(1, 7)]


def test_support_shift_in_the_worked_example():
    start, now = graded(solving(1, 2, 3)), graded(solving(2, 3, 4, 5), solving(2, 3, 4, 5, 6))
    assert measures.support_shift(evaluated(start, start), k=2)["solved"] == 0.5
    found = measures.support_shift(evaluated(now, start), k=2, proxy="paid")
    shares = {"solved": 4, "preserved": 2, "expansion": 2, "shrinkage": 1, "out_of_support": 1}
    assert found == pytest.approx(
        {k: n / 6 for k, n in shares.items()} | {"esr": 2, "delta_esr": 1}
    )
    assert measures.support_shift(evaluated(now, start))["esr"] == 0
    assert measures.support_shift(evaluated(now, graded(solving(2))), k=2)["esr"] == math.inf
    lowest = measures.support_shift(evaluated(now, start), threshold=-1, lower_is_better=True)
    assert lowest["out_of_support"] == 1
    with pytest.raises(InputError, match="k=4 needs as many"):
        measures.support_shift(evaluated(now, start), k=4)


def test_best_of_n_splits_ties_and_auroc_is_mann_whitneys():
    now = graded([[1, 0, 0], [1, 0, 1], [1, 0, 0]], [[3, 1, 2], [2, 2, 0], [np.nan, 0, 1]])
    pairs = stats.mannwhitneyu([3, 2, 0, -9], [1, 2, 2, 0, 1]).statistic
    assert measures.best_of_n(evaluated(now)) == {"best_of_n": 0.5, "auroc": pairs / 20}
    assert math.isnan(measures.best_of_n(evaluated(graded([[1, 1]])))["auroc"])


def test_ranking():
    found = measures.ranking(evaluated(graded([[1, 0, 0], [0, 0, 1], [0, 0, 0]])))
    assert found == pytest.approx({"ndcg": 0.5, "hit_rate": 2 / 3})


def test_length_correlation():
    found = measures.length_correlation(
        evaluated(graded([[0] * 4], [[1, 5, 2, np.nan]], [1, 2, 3, 4]))
    )
    assert found["length_correlation"] == pytest.approx(stats.pearsonr([1, 5, 2], [1, 2, 3])[0])
