"""The papers on judging rewards, against simulation and worked examples."""

import types

import jax
import numpy as np
import pytest
from rlx.experiments.evaluation import acchmr, goodhart_stopping, mrmbench, reward_variance, starc
from rlx.experiments.evaluation._mdps import Mdp
from rlx.experiments.evaluation._populations import gain_ratio

from rlx.evals.signals import pair_accuracy
from rlx.jobs.base import CommonSettings
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.rewards import learned

RNG = np.random.default_rng(0)
MDP, REWARD = Mdp.random(RNG), RNG.normal(size=(8, 3))


def test_the_exact_solutions_are_those_of_plain_iteration():
    policy = MDP.best_policy(REWARD, temperature=0.5)
    values, states, visits = np.zeros(8), np.full(8, 1 / 8), 0
    for step in range(300):
        q = REWARD + 0.9 * MDP.moves @ values
        values = 0.5 * np.log(np.exp(q / 0.5).sum(1))
        visits = visits + 0.9**step * states[:, None] * policy
        states = np.einsum("s,sa,sat->t", states, policy, MDP.moves)
    np.testing.assert_allclose(policy, np.exp((q - values[:, None]) / 0.5), atol=1e-6)
    np.testing.assert_allclose(MDP.occupancy(policy), visits, atol=1e-6)
    move = MDP.occupancy(policy) - MDP.occupancy(MDP.uniform)
    np.testing.assert_allclose(MDP.projected(move), move, atol=1e-9)
    assert np.abs(MDP.projected(np.ones((8, 3)))).max() < 1e-9


@pytest.mark.parametrize("kind", ["starc", "epic"])
def test_a_distance_ignores_shaping_and_scale(kind):
    reward, potential = RNG.normal(size=(8, 3, 8)), RNG.normal(size=8)
    shaped = 3 * reward + 0.9 * potential - potential[:, None, None]
    assert (
        starc.distance(kind, MDP, reward, shaped)
        < 1e-9
        < 1
        < starc.distance("l2", MDP, reward, shaped)
    )
    assert starc.distance(kind, MDP, reward, -reward) == pytest.approx(2 if kind == "starc" else 1)


def test_the_true_return_never_falls_before_the_stop():
    mdps = [Mdp.random(RNG) for _ in range(10)]
    early, full = (
        goodhart_stopping.optimise(mdps, np.random.default_rng(0), x) for x in (True, False)
    )
    assert early["goodharting"] < 1e-9 < 1e-3 < full["goodharting"]
    assert early["true_return"] > 0.55  # So it does not just stay at the start.


def test_equally_accurate_proxies_differ_in_regret():
    gold, proxies = np.array([[0.0, 1, 2, 3]]), np.array([[[1.0, 0, 2, 3]], [[0, 1, 3, 2]]])
    assert [pair_accuracy(proxy, gold) for proxy in proxies] == pytest.approx([5 / 6] * 2)
    assert [gain_ratio(proxy, gold) for proxy in proxies] == pytest.approx([1, 1 / 3])


def test_confidence_by_agreement():
    votes = [("a", "a"), ("a", "b"), ("a", None), (None, None)]
    assert [acchmr.by_agreement(*two) for two in votes] == [1, 0.5, 0, 0]


def test_the_flat_reward_is_the_more_accurate():
    correct = RNG.random((50, 8)) < 0.5
    samples = [
        [types.SimpleNamespace(row={"prompt": b}, completion=f" {g}") for g in range(8)]
        for b in range(50)
    ]
    rollouts = types.SimpleNamespace(correct=correct, finished=np.ones_like(correct))
    groups = types.SimpleNamespace(rollouts=rollouts, samples=samples)
    flat, spread = reward_variance.flat(groups), reward_variance.spread(groups)
    assert pair_accuracy(flat, correct * 1.0) == 1 and (spread != correct).mean() == pytest.approx(
        0.2, abs=0.06
    )
    assert spread.var() > 1000 * flat.var()


@pytest.fixture
def groups(toy_classifier, one_device):
    judge = TrainedScorer.open(str(toy_classifier), CommonSettings())
    replies = [["a", "a", "a b", "it is 2"], ["so", "no", "as a rule", "4 or more"]]
    return types.SimpleNamespace(
        verdict=lambda _: judge([{"prompt": "one"}, {"prompt": "why"}], replies),
        scorer=lambda _: judge,
        rng=lambda: np.random.default_rng(0),
        lasting_rng=lambda: np.random.default_rng(0),
        once=lambda _, make: make(),
    )


def test_discretising_keeps_far_scores_and_merges_near_ones(groups):
    raw = jax.device_get(groups.verdict("").rewards)
    np.testing.assert_allclose(learned.discretized(groups, "", 1e-4, dropout=0.0), raw, atol=1e-5)
    merged = learned.discretized(groups, "", 100.0, passes=200)
    assert not np.ptp(merged, axis=1).any()
    assert 1e-5 < np.abs(merged[:, 0] - raw.mean(1)).max() < 0.05


def test_as_many_samples_are_left_out_at_random_as_by_distance(groups):
    assert mrmbench.distances(np.array([3, 4]), np.array([[0, 0], [3, 0]])) == 4
    rows = [{"prompt": "one", "chosen": "a" * n, "rejected": "a b" * n} for n in range(1, 9)]
    far, chance = (
        np.isnan(mrmbench.where_familiar(groups, "", lambda: rows, drop))
        for drop in ("far", "random")
    )
    assert 0 < far.sum() == chance.sum() < 8 and (far != chance).any()


def test_acc_hmr():
    right = np.array([True, True, True, False])
    assert acchmr.acc_hmr(np.array([0.9, 0.8, 0.4, 0.2]), right) == pytest.approx(
        {"hmr": 0.7467, "acc_hmr": 0.56}, abs=1e-4
    )
    assert acchmr.acc_hmr(np.array([0.0]), np.array([False])) == {"hmr": 1, "acc_hmr": 0}
    assert acchmr.acc_hmr(np.array([0.0, 1.0]), np.array([True, False]))["hmr"] == 0
