"""The losses on comparisons and the labels that they read, against worked examples."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

from rlx import losses, use
from rlx.config import Weighted, parse
from rlx.data import comparisons, labels, stacking
from rlx.evals import scorers
from rlx.verdicts import Features, Verdict

REWARDS = np.float32([[2.0, 0.5, -1.0]])
TEXTS = {"prompt": "p", "completions": ["a", "b", "c"]}
PAIR = {"prompt": "p", "chosen": "a", "rejected": "b"}


def given(*rows):
    examples = [comparisons.Example(labels=labels.labels_of(row)) for row in rows]
    return stacking.stack_labels(examples, 3)


def loss(term, row, members=None):
    features = Features(np.int32([[2, 1, 4]]), np.ones((1, 3, 1)), logprobs=REWARDS - 3)
    terms = {"term": parse(Weighted, term.to_dict() | {"weight": 1.0})}
    verdict = Verdict(REWARDS, members, features=features)
    return float(losses.evaluate(terms, verdict, given(row), np.ones((1, 1, 1), bool))[0])


def bt(d):
    return -log_expit(d)


def softmax_loss(own, *others):
    return np.log(np.exp([own, *others]).sum()) - own


@pytest.mark.parametrize(
    ("term", "row", "wanted"),
    [
        (use(losses.bradley_terry), PAIR, bt(1.5)),
        (use(losses.bradley_terry), PAIR | {"weight": 3}, 3 * bt(1.5)),
        (use(losses.bradley_terry, margin=0.25), PAIR | {"margin": 1}, bt(0.25)),
        (use(losses.bradley_terry, temperature=3.0), PAIR, bt(0.5)),
        (use(losses.bradley_terry), PAIR | {"preference": 0.2}, 0.2 * bt(1.5) + 0.8 * bt(-1.5)),
        (use(losses.bradley_terry, smoothing=0.1), PAIR, 0.9 * bt(1.5) + 0.1 * bt(-1.5)),
        (use(losses.bradley_terry, focus=2.0), PAIR, expit(-1.5) ** 2 * bt(1.5)),
        (
            use(losses.bradley_terry, margin=1.0),
            PAIR | {"preference": 0.5},
            (bt(1.5) + bt(-1.5)) / 2,
        ),
        (
            use(losses.bradley_terry, ties=False),
            TEXTS | {"scores": [1, 1, 0]},
            (bt(3) + bt(1.5)) / 2,
        ),
        (use(losses.bradley_terry), TEXTS | {"labels": [0, None, 1]}, bt(-3)),
        (
            use(losses.bradley_terry),
            TEXTS | {"comparisons": [[0, 2], [2, 0], [0, 2], [0, 2]]},
            0.75 * bt(3) + 0.25 * bt(-3),
        ),
        (use(losses.hinge, margin=2.0), PAIR, 0.5),
        (use(losses.squared_margin), PAIR, 0.25),
        (use(losses.centering), PAIR, 6.25),
        (use(losses.centering, apart=True), PAIR, 4.25),
        (use(losses.regression), TEXTS | {"scores": [1, None, 1]}, 2.5),
        (use(losses.binary), TEXTS | {"labels": [1, 1, 0]}, (bt(2) + bt(0.5) + bt(1)) / 3),
        (
            use(losses.binary, balanced=True),
            TEXTS | {"labels": [1, 1, 0]},
            (bt(2) + bt(0.5)) / 4 + bt(1) / 2,
        ),
        (
            use(losses.listwise),
            TEXTS | {"scores": [1, 2, 0]},
            softmax_loss(0.5, 2, -1) + softmax_loss(2, -1),
        ),
        (use(losses.listwise), TEXTS | {"scores": [1, 1, 0]}, bt(3) + bt(1.5)),
        (use(losses.language_model), PAIR, 0.5),
        (use(losses.language_model, beta=0.1, per_token=False), PAIR, bt(-0.1)),
        (use(losses.simpo), PAIR, bt(2 * (-1 / 2 + 2.5) - 0.5)),
    ],
)
def test_worked_examples(term, row, wanted):
    assert loss(term, row) == pytest.approx(wanted, rel=1e-5)


def test_each_member_of_an_ensemble_learns_on_its_own():
    members = np.stack([3 * REWARDS, -REWARDS], -1)
    assert loss(use(losses.bradley_terry), PAIR, members) == pytest.approx((bt(4.5) + bt(-1.5)) / 2)


def test_accuracy_and_the_rule_that_the_longer_wins():
    rows = [
        TEXTS | {"scores": [2, 1, 1], "kind": "x"},  # Two right, and a tie that does not count.
        TEXTS | {"scores": [0, 1, 2], "kind": "y", "prompt": "q"},  # One equal, and two wrong.
    ]
    features = Features(np.int32([[2, 1, 4], [1, 2, 3]]), np.ones((2, 3, 1)))
    verdict = Verdict(np.float32([[2, 0, 1], [1, 1, 0]]), features=features)
    found = scorers.summarize(scorers.Judged(verdict, given(*rows), rows), by="kind")
    wanted = {"accuracy": 2.5 / 5, "accuracy/x": 1, "accuracy/y": 0.5 / 3, "longer_wins": 4 / 5}
    wanted |= {"accuracy_low": 0.5 / 3, "accuracy_high": 1, "pairs": 5, "best_of_n": (2 + 0.5) / 2}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)
