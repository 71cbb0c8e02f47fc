"""Worked examples, through each experiment's own credit chain."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rlx.experiments.advantages.thr import influence
from rlx.experiments.verifiers import armed

from rlx import credit
from rlx.config import Component
from tests.credit.cases import chain_of, channel, group, items, run, tokens, total


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance)


def binary(marks, lengths=None, **fields):
    return {"correct": channel([marks])}, group(marks, lengths, **fields)


def test_grpo_lead():
    chain = chain_of("grpo_lead", standardize={"eps": 1e-6})
    batch = binary([1, 1, 1, 0], [100, 200, 300, 50])
    close(total(chain, *batch, through="combine"), [1.0513, 1, 0.9512, -1])
    close(total(chain, *batch), [0.5225, 0.4738, 0.4275, -2.2371])
    assert not total(chain, *binary([0, 0, 0, 0], [100, 200, 300, 50])).any()
    assert (np.diff(total(chain, *binary([1, 1, 1, 1], [50, 100, 200, 300]))) < 0).all()
    close(total(chain, *binary([1, 0, 0, 0], [300, 1, 2, 3]), through="combine"), [1, -1, -1, -1])


@pytest.mark.parametrize(
    ("threshold", "marks", "expected"),
    [
        (0.5, [1, 1, 1, 0], [1, 0.875, 0.75, -0.0625]),
        (1.0, [1, 1, 1, 0], [1, 1, 1, 0]),
        (1.0, [1, 1, 1, 1], [1, 0.75, 0.5, 0.875]),
        (0.0, [0, 0, 0, 0], [0, 0, 0, 0]),
    ],
)
def test_asrr(threshold, marks, expected):
    chain = chain_of("asrr", excess_length_penalty={"threshold": threshold, "window": 2048.0})
    close(total(chain, *binary(marks, [500, 1524, 3000, 1012]), through="combine"), expected)


@pytest.mark.parametrize(("right", "price"), [(41, 0.0012), (21, 0.0008)])
def test_adaptive_length(right, price):
    chain = chain_of("adaptive_length", price={"accuracy": 0.62, "start": 1e-3, "rate": 1e-3})
    chain, batch = [chain["price"], chain["combine"]], binary(np.arange(50) < right, 300)
    scores, states = run(chain, *batch)
    close(scores["total"].values[0, 0], 0.7)
    close(total(chain, *batch, states=states)[0], 1 - 300 * price)


def test_the_price_of_a_token_stops_at_zero_and_recovers():
    chain = [Component(credit.adaptive_length_penalty, {"accuracy": 0.5, "rate": 1.0})]
    _, states = run(chain, *binary([0, 0], 10))
    scores, states = run(chain, *binary([1, 1], 10), states)
    close(scores["length_cost"].values, 0)
    close(run(chain, *binary([1, 1], 10), states)[0]["length_cost"].values, -5)


@pytest.mark.parametrize(
    ("average", "expected"),
    [(0.5, [1.1144, 1.1048, 1.0952, -1]), (1, [1.0856, 1.0952, 1.1048, -1])],
)
def test_deepcompress(average, expected):
    chain = list(chain_of("deepcompress", length_by_difficulty={"decay": 0.99}).values())[:-1]
    states = (np.float32(average), None, None, None)
    scores, after = run(chain, *binary([1, 1, 1, 0], [100, 200, 300, 400], max_tokens=500), states)
    close(scores["total"].values[0], expected)
    close(after[0], 0.99 * average + 0.01 * 0.75, 1e-6)
    close(total(chain, *binary([1, 1, 1, 0], 7, max_tokens=500)), [1.1, 1.1, 1.1, -1])


def test_a_sample_without_marks_is_not_spared_the_wrong_penalty_but_unscored():
    scores, rollouts = {"other": channel([[1, 1, 1]])}, group([1, 0, np.nan])
    found = run([credit.wrong_penalty, credit.combine], scores, rollouts)[0]["total"]
    assert (found.values.tolist(), found.valid.tolist()) == ([[1, 0, 0]], [[True, True, False]])


def test_gopo():
    def ranked(rewards):
        return total(chain_of("gopo"), {"r": channel([rewards])}, group([0] * len(rewards)))

    close(ranked([0.1, 9, 0.2, 0.3]), [-2, 2, -0.6667, 0.6667])
    close(ranked([1, 0, 0, 0]), [2, -2 / 3, -2 / 3, -2 / 3])
    close(ranked([5, np.nan, 3, 4]), [2, 0, -2, 0])
    assert not ranked([0.9] * 4).any() and not ranked([3, np.nan, np.nan, np.nan]).any()


def test_mo_grpo():
    scores, rollouts = {"a": channel([[0, 10, 20]]), "b": channel([[1, 0, 0]])}, group([0, 0, 0])
    chain = chain_of("mo_grpo", standardize={"eps": 1e-6})
    close(total(chain, scores, rollouts), [0.1547, -0.5773, 0.4227])
    heavy = scores | {"a": channel([[0, -10, -20]], weight=-20.0)}
    close(total(chain, heavy, rollouts), [0.1547, -0.5773, 0.4227])
    close(total(chain_of("grpo"), scores, rollouts), [-0.9820, -0.0351, 1.0171])
    close(total(chain, scores | {"b": channel([[4, 4, 4]])}, rollouts), [-1, 0, 1])
    close(total(chain, scores | {"b": channel([[np.nan, 1, 0]])}, rollouts), [-1, 0.7071, 0.2929])


def test_lens():
    def batch(marks):
        logprobs = np.log(np.float32([0.8, 0.4, 0.4, 0.2]))[None, :, None].repeat(3, 2)
        return binary(marks, [1, 2, 3, 2], logprobs=logprobs)

    chain = chain_of("lens")
    close(total(chain, *batch([0] * 4), through="combine"), [-0.25, -0.0833, -0.0833, -0.0357])
    close(total(chain, *batch([0] * 4)), [-0.0342, 0.0074, 0.0074, 0.0193])
    rewards = total(chain, *batch([1, 0, 0, 0]), through="combine")
    close(rewards, [1, -0.0357, -0.0357, -0.0167])
    close(
        total(chain, *batch([1, 0, 0, 0])), (rewards - rewards.mean()) / rewards.std(ddof=1), 1e-3
    )
    assert not total(chain, *batch([1] * 4)).any()


def test_thr():
    def to_logits(hidden):
        return jnp.log(jnp.where(hidden[:, 1:] == 1, jnp.array([0.8, 0.2]), 0.5))

    hidden, rollouts = np.float32([[[[1, 0]], [[1, 1]], [[-1, 0]]]]), group([1, 0, 0])
    effect, threshold = influence(
        to_logits, hidden, np.int32([[[0], [1], [1]]]), rollouts.mask, rollouts.correct
    )
    close(effect.ravel(), [0.5, 0.8, -0.5])
    assert threshold == 0
    scores = {"r": channel([[1, -1, -1]]), "influence": tokens(1 + 0.1 * np.sign(effect), None)}
    chain = chain_of("thr")
    close(total([chain["combine"], chain["multiply"]], scores, rollouts).ravel(), [1.1, -1.1, -0.9])


def test_thr_against_a_sum_over_all_pairs_of_tokens():
    rng, rollouts = np.random.default_rng(0), group([1, 0, 1, 1], [3, 4, 1, 2])
    hidden, head = np.float32(rng.normal(size=(1, 4, 4, 5))), np.float32(rng.normal(size=(5, 48)))
    effect, threshold = influence(
        lambda h: h @ head, hidden, rollouts.tokens, rollouts.mask, rollouts.correct
    )
    h, sizes = hidden[0], rollouts.lengths[0]
    e = np.eye(48)[rollouts.tokens[0]] - np.asarray(jax.nn.softmax(h @ head))

    def on(i, j, t):
        return np.mean([e[i, k] @ e[j, t] * h[i, k] @ h[j, t] for k in range(sizes[i])])

    right = [0, 2, 3]
    for j, t in np.argwhere(rollouts.mask[0]):
        close(effect[0, j, t], (1 if j in right else -1) * sum(on(i, j, t) for i in right))
    means = [
        np.mean([sum(on(i, j, t) for i in right if i != j) for t in range(sizes[j])]) for j in right
    ]
    close(threshold, np.mean(means))


def test_rere():
    chain, logprobs = chain_of("rere"), -np.float32([[[1], [2], [3], [4]]])
    found = total(chain, *binary([0, 1, 0, 0], logprobs=logprobs), through="combine")
    close(found, [-0.3904, 1, -0.1952, -0.1681])
    assert not total(chain, *binary([0] * 4, logprobs=logprobs), through="combine").any()


def test_rarity_weights():
    results = {"total": items([[[1, 1, 0]] * 3 + [[0, 0, 1]]])}
    close(total([credit.rarity_weighted], results, group([0] * 4)), [0.2231] * 3 + [0.6064])
    alike = {"total": items([[[1, 0, np.nan], [0, 1, np.nan]]])}
    close(total([credit.rarity_weighted], alike, group([0, 0])), np.exp(-1) / 2)


def test_the_contrasts_threshold_follows_recent_high_scores():
    def step(values, states=None, **options):
        chain = [Component(armed.adaptive_contrast, {"channel": "s", **options})]
        return run(chain, {"s": channel([values])}, group([0] * len(values)), states)

    scores, states = step([0.88, 0.9, 0.95])
    close(scores["s"].values[0], [0.31, 0.5, 0.9933])
    close(states[0].shift, 0)
    close(step([0.99, 0.99, 0.1], states)[1][0].shift, 0.01)
    close(step([0.1, 0.2, 0.3])[1][0].shift, 0)
    close(step([1, 1, 1], max_move=1.0)[1][0].shift, 0.095)
    # A batch larger than the history replaces it all, and its median is kept.
    close(step(np.linspace(0.6, 0.8, 5000), states, max_move=1.0)[1][0].shift, -0.2)
