import jax
import numpy as np
import pytest
from scipy import stats

from rlx import losses
from rlx.config import Component
from rlx.data.comparisons import Example
from rlx.data.solutions import labels_of
from rlx.data.stacking import stack_labels
from rlx.models import heads
from rlx.verdicts import Features, Verdict


def loss(fn, rewards, labels=None, columns=None, extras=None, **options):
    """Of one solution, with two more places that hold nonsense."""

    def padded(values, filler):
        return np.float32([[*values, filler, filler]])

    given = labels_of({"steps": ["x"] * len(rewards), "labels": labels}, False)
    columns = {
        n: padded(x, 0) if np.ndim(x) else np.float32([x]) for n, x in (columns or {}).items()
    }
    features = Features(padded([1] * len(rewards), 0), None, columns=columns)
    extras = {name: padded(values, 3) for name, values in (extras or {}).items()}

    def of(rewards):
        verdict = Verdict(rewards, extras=extras, features=features)
        stacked = stack_labels([Example(labels=given)], rewards.shape[1])
        return losses.evaluate(
            {"": Component(fn, options)}, verdict, stacked, np.ones((1, 1, 1), bool)
        )[0]

    value, gradient = jax.jit(jax.value_and_grad(of))(padded(rewards, 50))
    assert np.isfinite(gradient).all() and not gradient[0, -2:].any()
    return float(value)


def logits(*chances):
    return [np.log(p / (1 - p)) for p in chances]


def test_cross_entropy():
    rewards = logits(0.9, 0.8, 0.3, 0.1)
    assert loss(losses.step_cross_entropy, rewards, [1, 1, 0, None]) == pytest.approx(0.2284, 1e-3)
    balanced = loss(losses.step_cross_entropy, rewards, [1, 1, 0, None], balanced=True)
    assert balanced == pytest.approx(-np.log(0.9 * 0.8) / 4 - np.log(0.7) / 2, 1e-4)
    soft = loss(losses.step_cross_entropy, logits(0.8), [0.25])
    assert soft == pytest.approx(-0.25 * np.log(0.8) - 0.75 * np.log(0.2), 1e-4)


@pytest.mark.parametrize(
    ("q", "labels", "expected"),
    [
        ([1, 2, -3], [1, 1, 0], 0.9339),
        ([1, -3, 9, 2], [1, 0, None, 1], 0.9339),
        ([-3], [0], 1.3133),
        ([1], [1], np.log1p(np.exp(-1))),
    ],
)
def test_q_ranking(q, labels, expected):
    assert loss(losses.q_ranking, q, labels) == pytest.approx(expected, abs=1e-4)


def test_beta_binomial():
    counts, extras = {"successes": [6, 0], "trials": [8, 0]}, {"concentration": [4, 4]}
    found = loss(losses.beta_binomial, [0, 1], None, counts, extras)
    assert found == pytest.approx(2.0614 + 0.05, abs=1e-4)
    counts, extras = {"successes": [0, 5], "trials": [3, 5]}, {"concentration": [0.5, 20]}
    expected = -stats.betabinom.logpmf([0, 5], [3, 5], [0.05, 14], [0.45, 6]).mean()
    found = loss(losses.beta_binomial, logits(0.1, 0.7), None, counts, extras, modesty=0.0)
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_beta_head_starts_at_its_concentration():
    features, head = Features(np.ones((1, 1)), np.zeros((1, 1, 4))), Component(heads.beta)
    verdict = heads.apply(head, heads.initialize(head, features, jax.random.key(0)), features)
    assert np.sqrt(verdict.variance).item() == pytest.approx(0.2236, abs=1e-4)


def test_an_outcome_trains_the_sum_of_the_steps():
    found = loss(losses.outcome_cross_entropy, [-0.05, 0.25], None, {"final_answer_correct": 1})
    assert found == pytest.approx(0.5981, abs=1e-4)
