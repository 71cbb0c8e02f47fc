"""Batch rewards against worked examples, and against transformers on one sequence at a time."""

import jax
import numpy as np
import pytest
import torch
from rlx.experiments.intrinsic.progress_advantage import blame
from scipy.spatial.distance import jensenshannon

from rlx import InputError, RunError, rewards
from rlx.config import Component
from rlx.credit.levels import per_step, reduced
from rlx.data.replies import ReplySettings
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader, hidden_state
from rlx.rewards import intrinsic
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.intrinsic import answers, internals, probes
from tests import toys
from tests.credit import cases
from tests.rewards.bench import ROWS, close, make_bench

CONTINUED = []


@pytest.fixture
def bench(toy_config, toy_model):
    return make_bench(toy_config, toy_model)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    toys.save_model(folder := tmp_path_factory.mktemp("teacher"), seed=1)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("mesh", "row_tokens"), [((1, 1, 1), 8), ((2, 2, 2), 64)])
def test_one_call_reads_what_pytorch_does_with_each_prompt_once(toy_model, mesh, row_tokens):
    rollouts = toys.random_rollouts([5, 17, 1], [[3, 12, 1], [12, 2, 9], [6, 6, 11]])
    compute = ComputeSettings(row_tokens=row_tokens, logit_chunk=16)
    blueprint, variables = toys.load(toy_model, mesh, compute)
    reader = Reader(blueprint, compute, variables, temperature=0.8)
    expected = toys.torch_logprobs(toys.torch_model(toy_model), rollouts, 0.8).detach()
    close(reader.read(rollouts), expected)
    assert reader.meter._fill["padding_share"][0] == 23 + rollouts.lengths.sum()
    logits = reader.with_head(lambda head, h: head(h), reader.read(rollouts, hidden_state))
    chosen = np.take_along_axis(jax.nn.log_softmax(logits), rollouts.tokens[..., None], -1)
    close(chosen[..., 0] * rollouts.mask, expected)


def test_the_reference_answer_is_scored_after_the_samples_own_reasoning(bench):
    def expected(b, text):
        answer = bench.ids(["7", "42"][b])
        return bench.logprobs(b, bench.ids(text.partition("=")[0] + "=", False) + answer)[
            -len(answer) :
        ].sum()

    close(bench.grade(intrinsic.answer_logprob).values, bench.each(expected))
    assert bench.grade(intrinsic.reasoning_tokens).values.tolist() == [[6, 4, 2], [4, 1, 6]]


def test_a_token_that_runs_past_the_mark_is_cut(bench):
    bench.grade(intrinsic.reasoning_tokens)
    groups = type("Groups", (), {"chat": bench.chat, "reply": type("R", (), {"answer_mark": "a"})})
    assert answers._reasoning(groups, bench.ids("xabc")) == (bench.ids("xa", False), 2)


def test_the_forms_of_an_answers_probability():
    logprobs, mask = np.log([[[0.5, 0.2], [0.3, 1]]]), np.bool_([[[1, 1], [1, 0]]])
    forms = {"sum": -2.3026, "mean": -1.1513, "probability": 0.1, "mean_probability": 0.35}
    for form, expected in (forms | {"group_gain": np.log(0.2 / 0.3)}).items():
        close(answers.in_form(logprobs, mask, form)[0, 0], expected)
    long = np.full((1, 1, 200), np.log(0.5))
    assert 1e-61 < answers.in_form(long, long < 0, "probability").item() < 1e-60


def test_stable_rank(bench):
    close(internals.rank_of(np.diag([3.0, 4])), 1.5625)
    close([internals.rank_of(np.float32(x)) for x in ([[1, 2], [2, 4]], np.zeros((0, 2)))], [1, 0])

    def expected(b, text):
        squares = torch.linalg.svdvals(bench.run(b, bench.ids(text))[1]) ** 2
        return squares.sum() / squares[0]

    close(bench.grade(intrinsic.stable_rank).values, bench.each(expected))


def test_entropy_trend(bench):
    close(trend := internals.trend(np.array([0.8, 0.5, 0.6, 0.2]), 0.99, 0.4, 0.8), 0.3572)
    scores = {"correct": cases.channel([[1, 0]]), "trend": cases.channel([[trend] * 2], 0.005)}
    close(cases.total(cases.chain_of("etr"), scores, cases.group([1, 0]), "combine"), [1.0018, -1])

    def expected(b, text):
        p = bench.run(b, bench.ids(text))[0].softmax(-1).topk(5).values
        entropy = (-(p * p.log()).sum(-1) / np.log(5)).numpy()
        steps = np.split(entropy, [i + 1 for i, letter in enumerate(text) if letter == "+"])
        return internals.trend(np.array([step.mean() for step in steps]), 0.99, 0.4, 0.8)

    close(bench.grade(intrinsic.entropy_trend).values, bench.each(expected))


def test_a_discounted_likelihood_under_an_instruction(bench):
    def expected(b, text):
        prompt = bench.chat.encode(f"be\n\n{ROWS[b]['prompt']}")
        logprobs = bench.logprobs(b, bench.ids(text), prompt=prompt)
        return np.average(logprobs, weights=[1, 0.5, *[0.3] * 6][: len(logprobs)])

    options = {"discount": 0.5, "floor": 0.3, "average": True, "instruction": "be"}
    close(bench.grade(intrinsic.log_likelihood, **options).values, bench.each(expected))


def test_progress_in_the_worked_example():
    steps, mask = np.int32([[[0, 0, 1]]]), np.ones((1, 1, 3), bool)
    policy, reference = (
        per_step(np.float32([[x]]), mask, steps, "mean")[0][0, 0, :2]
        for x in ([-0.1, -0.3, -2], [-0.5, -0.7, -1])
    )
    close(found := policy - reference, [0.4, -1])
    close(reduced(found[None, None], mask[..., :2], "mean"), -0.3)
    assert blame(np.append(found, np.nan)) == 1


def test_progress_reduces_each_models_steps_before_it_subtracts(bench, teacher):
    found = bench.grade(intrinsic.progress, reference=teacher, within="min")
    own = bench.logprobs(0, tokens := bench.ids("x+y+z=7"))
    other = bench.logprobs(0, tokens, model=toys.torch_model(teacher))
    steps = (slice(2), slice(2, 4), slice(4, None))
    close(found.parts[0, 0, :3], [own[step].min() - other[step].min() for step in steps])
    close(found.values[0, 0], found.parts[0, 0, :3].mean())
    worst = bench.grade(intrinsic.overall_progress, reference=teacher, within="min", across="min")
    close(worst.values, np.nanmin(found.parts, -1))
    assert (~np.isnan(found.parts)).sum(-1).tolist() == [[3, 2, 1], [2, 1, 3]]


def test_order_sensitivity(bench):
    close(probes.jensen_shannon(np.array(0.9), np.array([0.5, 0.1])).mean(), 0.2349)
    found = bench.grade(intrinsic.order_sensitivity).values
    tokens = (bench.ids(text) for text in ("d+e=42", "e+d=42"))
    p, q = (np.exp(bench.logprobs(1, each)[-3:].sum(dtype=float)) for each in tokens)
    np.testing.assert_allclose(found[1, 0], jensenshannon([p, 1 - p], [q, 1 - q]) ** 2, rtol=1e-2)
    # Equal steps, one step, or no answer.
    assert (found > 0).tolist() == [[True, False, False], [True, False, False]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Step 1: a\n\nStep 2: b ", ["a\n\nb ", "b\n\na "]),
        ("One. Two!", ["One. Two!", "Two! One."]),
        ("1. same\n2. same\n", []),
        ("", []),
    ],
)
def test_shuffles_keep_steps_whole_and_separators_in_place(text, expected):
    assert probes.shuffles(text, "\n", 1, True, np.random.default_rng(0)) == expected


def test_self_consistency_counts_distinct_answers_and_never_keeps_the_samples_own(
    bench, monkeypatch
):
    def continue_from(self, kept, count):
        assert (kept.tolist(), count) == ([[6, 4, 1], [4, 1, 4]], 4)
        return [[["x=A", "y= A", "=A", "=A"], ["=A", "=B", "=A", "=C"], ["=A", "", "x", "=A"]]] * 2

    monkeypatch.setattr(Groups, "continue_from", continue_from)
    close(1 + 0.5 + 0.3 * bench.grade(intrinsic.self_consistency).values[0], [2.7, 2.1, 2.4])


@batch_reward("item")
def some_items(groups):
    return np.array([[[1, 2], [3, np.nan], [np.nan, np.inf]]] * 2)


def test_a_sample_without_any_item_is_unscored(bench):
    np.testing.assert_array_equal(bench.grade(some_items).values[0], [1.5, 3, np.nan])


@batch_reward()
def spy(groups):
    CONTINUED[:] = groups.continue_from(np.array([[2, 0, 1], [3, 1, 99]]), 2)
    return np.zeros((2, 3))


@pytest.mark.slow
def test_continuations_begin_with_the_sample_and_follow_the_policy(bench):
    bench.config.sampling.top_k = 1
    bench.grade(spy)
    for (b, g), start in zip(np.ndindex(2, 3), ["x+", "", "q", "d+e", "=", "f+g+h"], strict=True):
        tokens = bench.ids(start, False)
        while len(tokens) < 8 and not {0, 1} & set(tokens):
            tokens.append(int(bench.run(b, [*tokens, 0])[0][-1].argmax()))
        assert CONTINUED[b][g] == [bench.chat.decode(tokens)] * 2


@batch_reward("token")
def misshapen(groups):
    return np.zeros((2, 3))


@batch_reward()
def undeclared(groups):
    return groups.model("elsewhere")


@pytest.mark.parametrize(
    ("reward", "options", "error", "message"),
    [
        (misshapen, {}, RunError, r"'r' is declared to give a value for each token.*\[2, 3\]"),
        (undeclared, {}, InputError, "'r': The model 'elsewhere' should come from an option"),
        (
            intrinsic.stable_rank,
            {"model": "untrained:tiny"},
            InputError,
            "its tokenizer is another",
        ),
        (intrinsic.answer_logprob, {"column": "anser"}, InputError, "rewards.r needs.*'answer'"),
    ],
)
def test_mistakes_are_named(bench, reward, options, error, message):
    with pytest.raises(error, match=message):
        bench.grade(reward, **options)


def test_a_batch_reward_is_refused_where_there_is_no_policy():
    with pytest.raises(InputError, match="is a batch reward"):
        rewards.Grader({"r": Component(intrinsic.stable_rank)}, workers=0)


@pytest.mark.parametrize(
    ("pieces", "steps", "ids"),
    [
        (["\n", "a", "\n", "\nb", "\n", ""], ["\na\n\n", "b\n"], [0, 0, 0, 1, 1, 1]),
        (["a", "aaa\nb", "b\nccc"], ["aaaa\nbb\n", "ccc"], [0, 0, 1]),
        ([" ", ""], [" "], [0, 0]),
        ([""], [""], [0]),
    ],
)
def test_a_token_is_in_the_step_that_holds_its_middle(pieces, steps, ids):
    assert ReplySettings().cut("".join(pieces), pieces) == (steps, ids)
