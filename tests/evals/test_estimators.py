import itertools

import numpy as np
import pytest
import scipy.stats

from rlx import rewards
from rlx.config import Component
from rlx.evals.benchmarks import tally
from rlx.evals.estimators import bootstrap_interval, majority, pass_at
from rlx.rewards.votes import vote


@pytest.mark.parametrize("k", range(1, 7))
def test_pass_at_k_is_the_mean_over_all_subsets(k):
    correct = np.arange(6) < np.arange(7)[:, None]
    expected = [np.mean([any(s) for s in itertools.combinations(row, k)]) for row in correct]
    np.testing.assert_allclose(pass_at(k, correct), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [("aab", 1), ("abb", 0), ("abc", 1 / 3), ([None, None, "a"], 1), ([None, None], 0)],
)
def test_majority_shares_ties_and_ignores_abstentions(answers, expected):
    assert majority(answers, [answer == "a" for answer in answers]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reward", "same", "other"),
    [
        (rewards.math, ["So 1,000.", r"\boxed{1000}", "2 * 500 = 1000.0"], "#### 100"),
        (rewards.multiple_choice, ["B", "The answer is (B)."], "C"),
        (rewards.exact_match, ["The Nile!", "<answer>nile</answer>"], "Amazon"),
    ],
)
def test_one_answer_in_several_wordings_is_one_vote(reward, same, other):
    reward = Component(reward)
    *votes, last = (vote(reward, rewards.Sample({}, text, True, 1)) for text in [*same, other])
    assert len(set(votes)) == 1
    assert last not in votes
    assert vote(reward, rewards.Sample({}, "", True, 1)) is None


def test_the_interval_is_scipys():
    values = np.random.default_rng(1).beta(0.5, 2, 200)
    theirs = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=2)
    assert bootstrap_interval(values) == pytest.approx(theirs.confidence_interval, abs=3e-3)


@pytest.mark.parametrize(("right", "count"), [(0, 2), (40, 40)])
def test_prompts_that_all_score_alike_do_not_give_certainty(right, count):
    theirs = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    assert bootstrap_interval(np.full(count, right / count)) == pytest.approx(theirs, abs=1e-4)
    assert np.isnan(bootstrap_interval(np.full(count, 7.0), is_share=False)).all()
    assert np.isnan(tally.interval(np.full(2001, right / count))).all()
