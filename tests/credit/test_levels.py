import numpy as np
import pytest

from rlx import InputError, chain, credit, recipes, rewards, use, weighted
from rlx.config import Component
from rlx.jobs.base import parse_settings
from rlx.rewards import intrinsic
from tests.credit.cases import channel, group, items, run, tokens

NAN = np.nan
# Three steps, of which the second holds a token that the policy did not write.
ROLLOUTS = group(
    [1], 6, 7, steps=np.int32([[[0, 0, 1, 1, 1, 2, 0]]]), mask=np.bool_([[[1, 1, 1, 1, 0, 1, 0]]])
)


def first(fn, given, rollouts=ROLLOUTS, **options):
    return run([Component(fn, options)], {"r": given}, rollouts)[0]["r"]


@pytest.mark.parametrize(
    ("how", "expected"),
    {
        "sum": [4, 6, 7],
        "mean": [2, 3, 7],
        "min": [1, 2, 7],
        "max": [3, 4, 7],
        "last": [1, 4, 7],
    }.items(),
)
def test_tokens_become_steps(how, expected):
    found = first(credit.by_step, tokens([[[3, 1, 2, 4, 99, 7, 99]]]), how=how)
    assert found.values[found.listed].tolist() == expected


@pytest.mark.parametrize(
    ("where", "expected"), {"all": [5, 5, 6, 6, 0, 0, 0], "last": [0, 5, 0, 6, 0, 0, 0]}.items()
)
def test_items_go_on_their_steps(where, expected):
    for given in ([5, 6], [5, 6, NAN, 8]):
        assert (
            first(credit.on_steps, items([[given]]), tokens=where).values.ravel().tolist()
            == expected
        )


@pytest.mark.parametrize(
    ("how", "expected"),
    {"sum": 210, "mean": 10.5, "min": 1, "max": 20, "last": 1, "lowest_tenth": 1.5}.items(),
)
def test_items_become_one_value_or_zero(how, expected):
    given = items([[[*range(20, 0, -1), NAN], [NAN] * 21]])
    assert first(credit.reduce, given, group([1, 1]), how=how).values.tolist() == [[expected, 0]]


def test_a_watched_channel_is_in_no_sum_and_passes_unchanged():
    scores = {"r": channel([[1, 0]]), "w": tokens([[[2, 3], [NAN, NAN]]], None)}
    scores["w"] = scores["w"].replace(valid=np.bool_([[1, 0]]))
    steps, rollouts = [credit.combine, credit.center], group([1, 0], 2)
    assert run(steps, scores, rollouts)[0]["total"].values.tolist() == [[0.5, -0.5]]
    found = run([*steps, Component(credit.multiply, {"by": "w"})], scores, rollouts)[0]["total"]
    assert (found.values.tolist(), found.valid.tolist()) == ([[[1, 1.5], [0, 0]]], [[True, False]])


def test_statistics_among_the_correct_samples():
    given = channel([[1, 1 / 2, 1 / 4, 1]])
    found = first(credit.standardize, given, group([1, 1, 1, 0]), among="correct", eps=1e-6)
    np.testing.assert_allclose(found.values, [[1.0911, -0.2182, -0.8729, 0]], atol=1e-4)


def test_standardising_by_channel_and_then_by_batch():
    scores = {"a": channel([[1, 0], [1, 0]]), "b": channel([[1, 0], [0, 0]])}
    steps = [credit.standardize, credit.combine, credit.standardize_batch]
    found = run(steps, scores, group([[1, 0], [1, 0]]))[0]["total"].values
    np.testing.assert_allclose(found, [[1.0954, -1.0954], [0.5477, -0.5477]], atol=2e-4)


def test_a_gate_lets_a_lower_reward_count_only_above_a_threshold():
    scores = {"outcome": channel([[10, 0, -1]]), "steps": channel([[0.6, 0.6, 0.9]])}
    gate = Component(credit.gate, {"channels": ("steps",), "by": "outcome", "at_least": 0.0})
    found = run([gate, credit.combine], scores, group([1, 0, 0]))[0]["total"].values
    np.testing.assert_allclose(found, [[10.6, 0.6, -1]])


@rewards.stepwise
def each_step(steps):
    return [1.0] * len(steps)


def reads_total(scores, rollouts):
    return {"total": scores["total"]}


def drops_an_axis(scores, rollouts):
    return {name: c.replace(values=c.values.sum(0)) for name, c in scores.items()}


def uses_numpy(scores, rollouts):
    return {"total": scores["correct"].replace(values=np.median(scores["correct"].values))}


def gives_an_array(scores, rollouts):
    return scores["correct"].values


def mixes_levels(scores, rollouts):
    return {"total": scores["correct"].replace(values=scores["correct"].values + rollouts.logprobs)}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([credit.combine], r"credit.combine cannot.*'listed' has a value for each item.*on_steps"),
        ([credit.standardize], r"hands to the loss.*'listed' has a value for each item"),
        ([credit.on_steps, credit.ranks], r"credit.ranks .*'listed' .*each token.*credit.reduce"),
        ([use(credit.by_step, channels=["correct"])], r"credit.by_step .*'correct' .*each sample"),
        ([use(credit.gate, channels=["listd"])], r"credit.gate .*no channel 'listd'.*'listed'"),
        (
            [credit.reduce, credit.combine, use(credit.multiply, by="correct")],
            r"credit.multiply .*no channel 'correct' at that point.*total",
        ),
        ([credit.reduce, reads_total], r"credit.reads_total .*no channel 'total'"),
        ([credit.reduce, drops_an_axis], r"credit.drops_an_axis .*shape"),
        ([mixes_levels], r"credit.mixes_levels cannot work on the channels correct \(by sample\)"),
        ([reads_total], r"put credit.combine earlier.*test_levels.py:\d+"),
        ([uses_numpy], rf"use jax.numpy.*py:{uses_numpy.__code__.co_firstlineno + 1}\)"),
        ([gives_an_array], r"dict of Channels, as in .*replace.*test_levels.py:\d+"),
        ([credit.combine], r'reduce, how="min".*recipes.step_credit\(\)[^(]*$'),
        ([use(credit.gate)], r"credit.gate cannot be called .*'channels'"),
    ],
)
def test_a_chain_that_cannot_work_is_refused_by_name(members, message):
    config = recipes.load("tiny")
    watched = use(intrinsic.reasoning_tokens, weight=0.0)
    config.rewards = weighted(correct=rewards.math, listed=each_step, watched=watched)
    config.credit = chain(credit.on_steps, credit.combine)
    parse_settings(config)[1].check()
    config.credit = chain(*members)
    with pytest.raises(InputError, match=message):
        parse_settings(config)[1].check()


def test_the_decorator_of_a_transform_needs_its_parentheses():
    with pytest.raises(InputError, match=r"write @credit.transform\(\)"):
        credit.transform(reads_total)
