"""Worked examples of credit for steps, through each experiment's own chain."""

import types

import numpy as np
import pytest
from rlx.experiments.process import dash, prime, prm_aggregation, reward_sql
from rlx.experiments.process.dash import second_thoughts

from rlx import recipes, rewards, testbed
from rlx.config import Component, parse
from rlx.data.replies import split_steps
from rlx.testbed import tables
from tests.credit.cases import chain_of, channel, group, items, run, tokens, total

NAN = np.nan


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4)


def arm_chain(experiment, arm):
    return parse(dict[str, Component], recipes.load_sweep(experiment).arms[arm].credit)


def stepped(marks, sizes, **fields):
    """One group, whose samples' steps have so many tokens."""
    lengths = [sum(own) for own in sizes]
    ids = [np.repeat(np.arange(len(own)), own) for own in sizes]
    steps = np.int32([[np.pad(own, (0, max(lengths) - len(own))) for own in ids]])
    return group(marks, lengths, steps=steps, **fields)


@pytest.mark.parametrize(
    ("arm", "paid"),
    [
        ("plain_sum", [0.9, 0.3, 0.8, 0.6]),
        ("clip", [0, -0.2, 0, 0]),
        ("delta", [0.6, -0.5, 0.8, 0]),
        ("clip_delta", [0.2, -0.2, 0, 0]),
    ],
)
def test_clip_and_delta_pay_each_step(arm, paid):
    chances = [[0.9, 0.3, 0.8, 0.6], [0.1, 0.3, NAN, NAN]]  # Their mean is 0.5.
    scores = {"correct": channel([[1, 0]]), "prm": items([chances])}
    found = total(
        arm_chain("clip_delta", arm), scores, stepped([1, 0], [[1] * 4, [1] * 2]), "combine_steps"
    )
    close(found[0], np.add(paid, [0, 0, 0, 1]))


@pytest.mark.parametrize(
    ("arm", "gain"), [("plain_sum", 1.8), ("clip", 0), ("delta", 0), ("clip_delta", 0)]
)
def test_only_the_plain_sum_pays_for_two_harmless_steps(arm, gain):
    chances = [[0.6, 0.9, 0.9, 0.9], [0.6, 0.9, NAN, NAN]]
    scores = {"correct": channel([[1, 1]]), "prm": items([chances])}
    rollouts, chain = stepped([1, 1], [[1] * 4, [1] * 2]), arm_chain("clip_delta", arm)
    close(total(chain, scores, rollouts, "on_steps")[:, 0], [gain, -gain])


def test_delta_alone_still_favours_a_step_over_the_answer_where_replies_part():
    scores = {"correct": channel([[1, 1]]), "prm": items([[[0.9, 0.9, 0.9], [0.9, 0.9, NAN]]])}
    rollouts = stepped([1, 1], [[1] * 3, [1] * 2])
    close(total(arm_chain("clip_delta", "delta"), scores, rollouts, "on_steps")[:, 1], [0.9, -0.9])
    close(total(chain_of("clip_delta"), scores, rollouts, "on_steps"), 0)


def test_prime():
    # The second group's return of 10 is the batch's largest, and is not its largest reward.
    implicit = tokens([[[2, 4], [-1, -3]], [[-5, -5], [0, 0]]])
    marks = [[1, 0], [1, 0]]
    batch = {"correct": channel(marks), "implicit": implicit}, group(marks, 2)
    chain = chain_of("prime")
    close(total(chain, *batch, through="combine"), [[2, 1.7], [-2, -1.7]])
    both = np.array([[2, 1.7], [-2, -1.7], [0, 0.5], [0, -0.5]])
    close(total(chain, *batch), both[:2] / both.std(ddof=1))


def test_prime_is_rloo_until_its_reward_model_has_moved():
    marks, rollouts = {"correct": channel([[1, 0, 0]])}, group([1, 0, 0], [2, 1, 2])
    found = total(chain_of("prime"), marks | {"implicit": tokens(np.zeros((1, 3, 2)))}, rollouts)
    close(found, total(arm_chain("prime", "rloo"), marks, rollouts))
    assert found[0, 0] > 0


def test_primes_filter_keeps_both_ends_of_its_range():
    marks = [*(np.arange(10) < right for right in (1, 2, 8, 9)), [1, 0, *[NAN] * 8], [NAN] * 10]
    assert prime.middling(channel(marks), {}).tolist() == [False, True, True, False, True, False]


def test_treerpo():
    marks = [1, 1, 1, 0, 0, 0]
    rollouts = group(marks, 2, inherited=np.int32([[0, 1] * 3]))
    found = total(chain_of("treerpo"), {"correct": channel([marks])}, rollouts)
    close(found, [[2, 0], [2, 0], [0, 2], [0, -2], [-2, 0], [-2, 0]])
    near = total(chain_of("treerpo"), {"correct": channel([[0.49] * 2 + [0.51] * 4])}, rollouts)
    assert not near.any()


@pytest.mark.parametrize(
    ("arm", "reward"),
    [("mean", 0.7333), ("product", 0.36), ("min", 0.5), ("max", 0.9), ("outcome_model", 0.8)],
)
def test_prm_aggregation(arm, reward):
    config = recipes.load_sweep("prm_aggregation").arms[arm]
    assert [name for name, own in config.rewards.items() if own.weight] == ["prm"]
    old = np.float32([[[1, 1], [0, 0], [0, 0]]])
    rollouts = group([0, 0, 0], 2, old_logprobs=old, reference_logprobs=0 * old)
    scores = {"prm": items([[[0.9, 0.5, 0.8], [0.4, NAN, NAN], [NAN] * 3]])}
    paid = np.array([reward - 0.05 * 2, 0.4, 0])
    found = total(arm_chain("prm_aggregation", arm), scores, rollouts)
    close(found, (paid - paid.mean()) / (paid.std(ddof=1) + 1e-4))


def test_the_outcome_model_sees_no_step_label():
    row = {"steps": ["1;", "9;", "=3"], "digits": "12", "answer": "3"}  # Right by luck.
    (labelled,) = testbed.truly_labelled([row])
    assert labelled["labels"] == [1, 0, 0]
    assert next(prm_aggregation.outcomes_only([labelled]))["labels"] == [None, None, True]


def test_accuracy_by_difficulty():
    def measure(*rows):
        samples = {b: [types.SimpleNamespace(row=row)] for b, row in enumerate(rows)}
        graded, correct = types.SimpleNamespace(samples=samples), np.tri(3, 4, dtype=bool)
        return prm_aggregation.by_difficulty(types.SimpleNamespace(graded=graded, correct=correct))

    found = measure(*({"difficulty": level} for level in (5, 4, 3)))
    assert found == {"accuracy_easiest": 0.75, "accuracy_hardest": 0.25}
    assert measure({}, {}, {}) == {}


def test_dash_shapes_each_segment():
    signs = items([[[1, -1, 0], [-1, 1, NAN], [1, -1, -1]]], weight=None)
    rollouts = stepped([0, 1, 0], [[2, 3, 1], [3, 2], [1, 1, 2]])
    scores = {"total": channel([[-0.5, 2, 0]]), "segments": signs}
    found = total([dash.by_segment], scores, rollouts)
    close(found, [[0.5, 0.5, -0.5, -0.75, -1, -0.5], [-2, -2, -2, 2, 2, 0], [0] * 6])


def test_dash_pays_a_drifted_reply_more_the_shorter_its_tail():
    signs = items([[[1, -1], [1, -1], [-1, -1], [1, 1]]], weight=None)
    marks = [0, 0, 0, 1]
    rollouts = stepped(marks, [[3, 1], [1, 3], [2, 2], [2, 2]])
    batch = {"correct": channel([marks]), "segments": signs}, rollouts
    paid = np.array([0.375, 0.125, 0, 1])
    close(total(chain_of("dash"), *batch, through="combine"), paid)
    size = abs(paid - paid.mean()) / (paid.std(ddof=1) + 1e-4)
    close(total(chain_of("dash"), *batch)[:, -1], size * [-1, -2, -1, 1])


def test_dash_reads_every_answer_and_counts_the_last():
    text = "So \\boxed{1,200}. No, \\boxed{7}, or\n#### 1200\nDone."
    assert dash.segments(split_steps(text, dash.ANSWER), "1200") == [1, -1, 1, 0]
    assert [dash.last_answer(text, answer) for answer in ("1200", "7")] == [1, 0]
    assert [dash.switches("####3 no ####4 no ####4.", "4", to=to) for to in (1, -1)] == [1, 0]
    assert dash.last_answer("4", "4") == 0


def test_second_thoughts_slip_and_doubt_as_often_as_asked():
    rows = second_thoughts(count=600, slips=0.25, doubts=0.5)
    signs = [dash.signs(row["completion"], max(row["prompt"])) for row in rows]
    shares = np.bincount(list(map(len, signs))) / len(rows)
    np.testing.assert_allclose(shares, [0, 0.5, 0.25, 0.25], atol=0.05)
    assert np.mean(np.concatenate(signs) < 0) == pytest.approx(0.25, abs=0.04)
    assert all(row["answer"] == max(row["prompt"]) for row in rows)
    assert not {r["prompt"] for r in rows} & {r["prompt"] for r in second_thoughts("held_out", 99)}


def test_reward_sql():
    scores = {"correct": channel([[1, 0]]), "prm": items([[[0.9, 0.7], [0.6, 0.2]]], weight=None)}
    rollouts, chain = stepped([1, 0], [[2, 1], [1, 2]]), chain_of("reward_sql")
    close(total(chain, scores, rollouts, "combine"), [1.8, 0.4])
    close(total(chain, scores, rollouts), [[0.6364, 0.6364, 0.4950], [-0.2828, -0.5657, -0.5657]])


def test_reward_sql_averages_equal_steps_and_keeps_the_sign_of_a_correct_reply():
    chances = items([[[0.2, 0.2, 0.8], [0.9, NAN, NAN]]], weight=None)
    batch = {"correct": channel([[1, 1]]), "prm": chances}, stepped([1, 1], [[1] * 3, [1]])
    close(total(chain_of("reward_sql"), *batch, through="combine"), [1.4, 1.9])
    found = run(chain_of("reward_sql"), *batch)[0]["total"].values[0, 0]
    close(found, -0.7069 * np.array([0.8, 0.8, 0.2]))


def test_a_chain_gives_the_rows_of_its_query_and_is_cut_after_each_expression():
    for row in reward_sql.as_chains(tables.questions(count=8, slips=0.0)):
        assert rewards.sql(row["completion"], row["query"], row["database"]) == 1
        assert len(split_steps(row["completion"], reward_sql.STEP_END)) == 2
    steps = ["with a as (select max(x), y from t),", "\nb AS (select 1)", " select * from b"]
    assert split_steps("".join(steps), reward_sql.STEP_END) == steps
