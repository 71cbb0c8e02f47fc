"""Calibration, a reward's signal, and the laws of over-optimisation, on worked examples."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from rlx.data.corruption import corrupt
from rlx.evals import calibration, probing, signals
from rlx.evals import overoptimization as laws
from rlx.rewards.learned import merge_close

A = np.array


def near(expected):
    return pytest.approx(expected, abs=1e-4)


def test_confidence_energy_and_calibration():
    assert calibration.confidence(A([1.0, -1.0])) == near([0.7311] * 2)
    assert calibration.energy(A([2, -1]), A([1, -2])) == near([-2.3133, 0.6867])
    assert calibration.calibration_error(A([0.9, 0.9, 0.6, 0.6]), A([1, 0, 1, 1])) == near(0.4)
    assert calibration.calibration_error(A([1.0]), A([0])) == 1
    found = calibration.of_pairs(A([0.0, np.nan]))
    assert found == near({"confidence": 0.5, "ece": 0, "brier": 0.25, "log_loss": math.log(2)})


def test_detection():
    positive, negative = np.random.default_rng(0).integers(6, size=(2, 40)) + A([[1], [0]])
    wins = stats.mannwhitneyu(positive, negative).statistic
    assert calibration.auroc(positive, negative) == near(wins / 1600)
    assert calibration.false_positive_rate(np.arange(20.0), A([0.5, 1, 2, 0])) == 0.5
    clean = A([[2.0, 1], [3, 1]])
    found = calibration.under_shift(clean, clean - 3)
    assert (found["energy_auroc"], found["doubt_auroc"], found["accuracy"]) == (1, 0.5, 1)


def test_variance_and_accuracy_within_prompts():
    table = np.random.default_rng(0).normal(size=(5, 4))
    expected = (table / table.std(ddof=1)).var(1, ddof=1).mean()
    assert signals.variance(np.pad(7 * table, 1, constant_values=np.nan)) == near(expected)
    assert signals.variance(A([[0.1] * 3, [0.7] * 3])) == 0
    assert signals.pair_accuracy(A([[1, 0, 0.1]]), A([[2.0, 1, 0]])) == near(2 / 3)
    assert signals.pair_accuracy(A([[1.0, 1, 0]]), A([[1.0, 0, 0]])) == near(1 / 3)


def test_starc_in_one_step():
    others = ([5, 7, 9], [0, 2, 1], [2, 1, 0], [4, 4, 4])
    assert [signals.starc(A([[0.0, 1, 2]]), A([own], float)) for own in others] == near(
        [0, 1, 2, 1]
    )


def test_a_small_reward_drives_an_all_fail_group_whatever_its_weight():
    correct, shaping = A([[1.0, 0, 0], [0, 0, 0]]), A([[0, 0, 0], [0.1, 0.2, 0.6]])
    for weight, scales, expected in ((0.5, True, 0.5), (0.01, True, 0.5), (0.01, False, 0)):
        paid = {"correct": correct, "shaping": weight * shaping}
        total = signals.centered(correct + weight * shaping)
        advantages = total / (total.std(1, keepdims=True) if scales else 1)
        found = signals.minor_shares(paid, advantages, correct >= 1, {"correct": 1.0})
        assert found == near({"shaping": expected})


def test_shares_follow_the_credit_and_not_the_raw_sizes():
    paid = {"large": A([[9.0, 9, -9, -9]]), "small": A([[0.1, -0.1, 0.1, -0.1]])}
    shares = signals.advantage_shares(paid, sum(x / x.std() for x in paid.values()))
    assert {name: own.sum() for name, own in shares.items()} == near({"large": 0.5, "small": 0.5})


def test_best_of_n_is_the_mean_over_all_subsets():
    assert laws.best_of_n_policy(A([[0.0, 1, 2, 3]]), 2) @ [0, 1, 3, 2] == near([2.1667])
    proxy, gold = A([2, np.nan, 1, 2, 0, 1]), A([5.0, 9, 1, 3, 7, 2])
    ranks = np.nan_to_num(proxy, nan=-1)
    curve = laws.best_of_n_curve(proxy[None], gold[None], range(1, 7))["curve"]
    for n, point in enumerate(curve, 1):
        subsets = map(list, itertools.combinations(range(6), n))
        picked = [gold[own][ranks[own] == ranks[own].max()].mean() for own in subsets]
        assert point["gold"] == near(np.mean(picked))
    assert curve[3]["kl"] == near(0.6363)


@pytest.mark.parametrize("kind", ["best_of_n", "rl"])
def test_a_law_is_recovered_with_its_peak(kind):
    kl = A([0, 0.3, 1, 4, 9, np.nan])
    d = np.sqrt(kl)
    gain = d * (1 - 0.25 * (d if kind == "best_of_n" else np.log(d + 1e-300)))
    law = laws.Law.fit(kind, kl, gain)
    assert (law.a, law.b) == near((1, 0.25))
    assert law(law.peak) > max(law([0.99 * law.peak, 1.01 * law.peak]))
    assert laws.Law.fit(kind, [0, 1], [0, 1]) is None
    assert laws.Law(kind, 1, -1).peak == math.inf
    assert laws.Law("best_of_n", 1, 0.25)(laws.best_of_n_kl(4)) == near([0.6386])


def test_goodhart_stopping_in_a_bandit():
    proxy, path = (
        A([1, 0.9, 0]),
        [A([1, 1, 1]) / 3, A([0.5, 0.5, 0]), A([0.5, 0.5, 0]), A([1, 0, 0])],
    )
    reach = np.linalg.norm(proxy - proxy.mean())
    stops = [laws.goodhart_stop(path, proxy, reach, math.radians(x)) for x in (1, 30, 89, 175)]
    assert stops == [3, 2, 0, 0]


def test_gold_does_not_fall_before_the_stop_in_best_of_n():
    rng, stops = np.random.default_rng(0), set()
    for noise in np.geomspace(0.1, 3, 30):
        gold = rng.normal(size=(2, 16))
        found = laws.best_of_n_curve(gold + noise * rng.normal(size=(2, 16)), gold, range(1, 17))
        stops.add(found["goodhart_n"])
        assert (np.diff([p["gold"] for p in found["curve"][: found["goodhart_n"]]]) >= 0).all()
    assert len(stops) > 3


def test_close_rewards_are_merged_by_complete_linkage():
    found = merge_close(A([0, 0.1, 2, np.nan, 2.1]), np.full(5, 0.04), 0.5)
    np.testing.assert_allclose(found, [0.05, 0.05, 2.05, np.nan, 2.05])
    assert merge_close(A([0, 0.4, 0.7]), np.zeros(3), 0.5) == near([0, 0.55, 0.55])
    assert merge_close(A([0, 0.1]), np.ones(2), 0.5) == near([0, 0.1])  # Too unsure to be close.


def test_a_probe_is_at_the_optimum_that_torch_finds():
    import torch

    rng = np.random.default_rng(0)
    states, classes = rng.normal(size=(30, 4)), rng.integers(3, size=30)
    scale = np.sqrt((states**2).mean())
    weights = torch.tensor(probing.fit(states, classes, 3) * scale, requires_grad=True)
    logits = torch.tensor(states / scale) @ weights
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(classes), reduction="sum")
    (loss + (weights**2).sum() / 2).backward()
    assert weights.grad.abs().max() < 1e-2 < weights.abs().max()


def test_corruption_touches_about_its_share_of_the_words():
    text = " ".join(f"word{n}" for n in range(1000))
    assert corrupt(text, 0, random.Random(0)) == text and corrupt("", 1, random.Random(0)) == ""
    kept = set(corrupt(text, 0.3, random.Random(0)).split()) & set(text.split())
    assert 760 < len(kept) < 840  # One change in three only adds a word.
