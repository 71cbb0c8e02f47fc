import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.verdicts import METRICS, false_alarms, points
from rlx.evals.comparison import Estimate, estimate, judge, paired


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 8])
@pytest.mark.parametrize("metric", METRICS)
def test_identical_arms_are_rarely_called_different(metric, seeds):
    # 4000 repeats measure a rate of 5% to within 0.7%.
    assert (0.04 if metric == "normal" else 0) < false_alarms(metric, seeds, repeats=4000) < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(("arms", "grid"), [(5, 1), (2, 3)])
@pytest.mark.parametrize("metric", ["normal", "skewed", "accuracy"])
def test_more_arms_or_grid_points_give_luck_no_more_chances(metric, arms, grid):
    assert false_alarms(metric, 5, arms, grid, repeats=2000) < 0.06


@pytest.mark.parametrize("seeds", [3, 4])
def test_many_arms_whose_runs_either_work_or_collapse(seeds):
    assert false_alarms("collapsing", seeds, arms=5, repeats=1000) < 0.05


def test_tuning_the_method_alone_is_no_way_to_win():
    draws = np.random.default_rng(0).normal(size=(2000, 7, 5)).tolist()
    verdicts = [judge(points(*tuned), points(baseline))[1] for baseline, *tuned in draws]
    assert verdicts.count("supported") / 2000 < 0.03


def test_the_interval_covers_the_difference_between_the_truly_best_points():
    means = np.array([[1.0, 0.9, -2.0], [0.0, 0.4, 0.3]])[..., None]
    draws = (means + np.random.default_rng(0).normal(size=(1000, 2, 3, 5))).tolist()
    found = [judge(points(*method), points(*baseline))[0] for method, baseline in draws]
    assert np.mean([e.low <= 0.6 <= e.high for e in found]) > 0.95
    assert all(e.low <= e.mean <= e.high for e in found)


def test_a_real_effect_is_found_as_often_as_theory_says():
    draws = np.random.default_rng(0).normal(size=(2000, 2, 8)) + np.array([[2.0], [0.0]])
    verdicts = [judge(points(a), points(b))[1] for a, b in draws.tolist()]
    power = stats.nct.sf(stats.t.ppf(0.975, 7), 7, 2.0 / math.sqrt(2 / 8))
    assert verdicts.count("supported") / 2000 == pytest.approx(power, abs=0.02)


@pytest.mark.parametrize("seeds", [4, 5, 8, 30])
@pytest.mark.parametrize("claims", [1, 4])
def test_intervals_match_scipy(seeds, claims):
    a, b = np.random.default_rng(seeds).normal(size=(2, seeds))
    mean = estimate(a.tolist())
    assert (mean.low, mean.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    expected = stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / claims)
    for goal in ("max", "min"):
        found, _ = judge(points(a), points(b), goal, claims)
        assert (found.mean, found.low, found.high) == pytest.approx(((a - b).mean(), *expected))


def test_the_goal_decides_which_way_is_support():
    high, low = points([5.0, 6.1, 7.0]), points([1.0, 2.0, 3.1])
    assert [judge(high, low, goal)[1] for goal in ("max", "min")] == ["supported", "contradicted"]
    assert [judge(low, high, goal)[1] for goal in ("max", "min")] == ["contradicted", "supported"]


def test_two_seeds_decide_nothing():
    assert judge(points([100.0, 100.5]), points([0.0, 0.0])) == (Estimate(100.25), "inconclusive")


@pytest.mark.parametrize(("seeds", "verdict"), [(5, "inconclusive"), (6, "supported")])
def test_equal_differences_count_only_as_signs(seeds, verdict):
    baseline = np.arange(1, seeds + 1, dtype=np.float32) / 10
    method = baseline + np.float32(0.1)  # Equal but for rounding.
    assert judge(points(method.tolist()), points(baseline.tolist()))[1] == verdict
    assert (stats.binomtest(seeds, seeds).pvalue < 0.05) == (verdict == "supported")


def test_rounding_is_no_difference():
    assert judge(points([0.1 + 0.2] * 8), points([0.3] * 8)) == (Estimate(0, 0, 0), "inconclusive")


def test_pairs_are_matched_by_seed():
    assert paired({0: 1.0, 1: None, 2: 5.0, 3: 9.0}, {2: 1.0, 1: 7.0, 0: 0.0}).mean == 2.5


def test_an_arm_cannot_win_on_the_seeds_that_survived():
    survivors, low = points([5.0, 6.1, 7.0, None]), points([1.0, 2.0, 3.1, 2.0])
    assert judge(survivors, low)[0].low > 0
    assert judge(survivors, low)[1] == judge(low, survivors)[1] == "inconclusive"
    assert judge(points([9.0, 10.0, 11.1, 9.0]), survivors)[1] == "supported"


def test_a_grid_point_that_always_fails_is_left_out():
    failed = [None] * 4
    method, baseline = points(failed, [5.0, 6.1, 7.0, 6.0]), points(failed, [1.0, 2.0, 3.1, 2.0])
    assert judge(method, baseline)[1] == "supported"
    assert judge(method, points(failed))[1] == "inconclusive"
