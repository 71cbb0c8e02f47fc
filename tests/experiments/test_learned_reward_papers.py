"""The papers that use a learned reward in RL: worked examples through their own configs."""

import functools
import itertools
import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from rlx.experiments.advantages import hybrid_reward, trust_grpo
from rlx.experiments.reward_models import brme, cooper, rm_ensemble, uncertainty_rlhf
from rlx.experiments.verifiers import _formulas as formulas
from rlx.experiments.verifiers import _requirements, restl

from rlx import InputError, heads, losses, recipes, testbed
from rlx.config import Component, parse
from rlx.data import comparisons, labels, stacking
from rlx.data.replies import ReplySettings
from rlx.jobs.base import parse_settings
from rlx.rewards import learned
from rlx.verdicts import Features, Verdict
from tests.credit import cases
from tests.credit.cases import channel

NAN = math.nan
FEATURES = Features(np.ones((2, 2), int), np.random.default_rng(0).normal(size=(2, 2, 6)))


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def part(config):
    return parse(Component, config)


def ensemble(*members):
    each = np.array(members, float)
    return Verdict(each.mean(-1), members=each)


def judged(verdicts, calibration=None):
    """Groups of which each named model has said this, and that of the calibration rows."""
    return SimpleNamespace(
        verdict=verdicts.__getitem__,
        scorer=lambda name: lambda rows, texts: calibration[name],
        once=lambda name, make: make(),
    )


def one_pair():
    return [{"prompt": "p", "chosen": "a", "rejected": "b"}]


def stacked(rows):
    examples = [comparisons.Example(labels=labels.labels_of(row)) for row in rows]
    return stacking.stack_labels(examples, 2)


def loss_of(term, verdict, given):
    return losses.evaluate({"term": term}, verdict, given, np.ones((1, 1, 1), bool))[0]


def evaluated(gold, totals=None, start=None):
    def graded(values):
        return SimpleNamespace(outcomes={"quality": SimpleNamespace(values=np.array(values))})

    now = graded(gold)
    now.totals = np.array(totals)
    return SimpleNamespace(graded=now, start=lambda: graded(start))


def test_an_ensembles_mean_and_bound_ignore_each_members_offset():
    scores, offsets = {"a": 1, "b": 2, "c": 4}, {"a": 10, "b": -3, "c": 0}
    groups = judged(
        {name: Verdict(np.array([[scores[name] + x]])) for name, x in offsets.items()},
        {name: Verdict(np.array([[x - 1.0, x + 1.0]])) for name, x in offsets.items()},
    )
    reward = functools.partial(
        learned.reward_model, groups, "a", ("b", "c"), calibration=Component(one_pair)
    )
    close(reward(), [[2.3333]])
    close(reward(pessimism=1.0), [[1.0861]])


def test_a_lora_member_starts_as_its_own_head_on_the_other_half_of_the_pairs():
    stages = recipes.load("rm_ensemble").stages
    shared = part(stages.rm.head)
    weights = heads.initialize(shared, FEATURES, jax.random.key(0))
    each = heads.apply(shared, weights, FEATURES).each
    assert np.ptp(each, axis=-1).min() > 1e-3
    for k in range(3):
        stage = stages[f"rm_{k}"]
        close(heads.apply(part(stage.head), weights, FEATURES).rewards, each[..., k])
        halves = (part(s.data.steps.half)(range(5)) for s in (stages.rm, stage))
        assert list(map(list, halves)) == [[0, 2, 4], [1, 3]]
    single = recipes.load_sweep("rm_ensemble").arms["single"].stages.rm
    assert stages.rm.steps + stages.rm_0.steps == single.steps


def test_the_best_sample_is_a_scored_one():
    found = evaluated([[0.1, 0.9, 0.5], [0.3, 0.2, 1.0]], [[NAN, -2, -1], [3, 2, 1]])
    close(list(rm_ensemble.gold_of_best(found).values()), [0.6, 0.4, 0.4])


def drifted(count):
    """Samples of two tokens, whose log-ratios sum to 0.5."""
    ratios = np.full((1, count, 2), 0.25, np.float32)
    return cases.group([0] * count, 2, old_logprobs=ratios, reference_logprobs=0 * ratios)


def test_variance_scales_each_samples_kl_penalty():
    scores = {"r": channel([[1, 1, 1, 1]]), "variance": channel([[0.1, 2, 1, 0]], None)}
    penalty = cases.chain_of("uncertainty_rlhf", kl_penalty={"beta": 0.2})["kl_penalty"]
    close(cases.total([penalty], scores, drifted(4)), [0.99, 0.8, 0.9, 0.99])


@pytest.mark.parametrize(
    ("variance", "expected"),
    [([7, 7], [0.9, 0.9]), ([1e-6, 3e-6], [0.95, 0.85]), ([0, 0], [0.99, 0.99])],
)
def test_only_relative_variance_counts(variance, expected):
    scores = {"r": channel([[1, 1]]), "variance": channel([variance], None)}
    chain = cases.chain_of("uncertainty_rlhf", kl_penalty={"beta": 0.2})
    close(cases.total(chain, scores, drifted(2), "kl_penalty"), expected)


def test_variance_without_calibration_is_centred_on_the_scored_samples_of_the_group():
    groups = judged(
        {"m": ensemble([[0, 10], [2, 14], [NAN, NAN]]), "one": Verdict(np.ones((1, 3)))}
    )
    close(learned.uncertainty(groups, "m"), [[0.25, 0.25, NAN]])
    with pytest.raises(InputError, match="one member"):
        learned.uncertainty(groups, "one")


def test_risk_counts_the_prompts_that_got_worse():
    now, start = [[0.1, 0.2, 0.7], [0, 0, 1], [1, 1, 1]], [[0.7, 0.1, 0.2], [0, 1, 1], [0, 0, 0]]
    found = uncertainty_rlhf.worse_than_start(evaluated(now, start=start))
    assert found == pytest.approx({"worse_than_start": 1 / 3})


def gaussians(means, deviations, shape, key=None):
    """The head's verdict, with weights that give every completion these Gaussians."""
    bias = np.float32([*means, *np.log(np.expm1(deviations))])
    weights = {"gaussians.kernel": np.zeros((1, 10), np.float32), "gaussians.bias": bias}
    features = Features(np.ones(shape, int), np.ones((*shape, 1), np.float32))
    return heads.apply(Component(brme.gaussians), weights, features, key)


@pytest.mark.parametrize(("nominal", "expected"), [(0.6, 0.68), (1.0, 1.0), (0.0, 0.2)])
def test_brme_blends_the_narrowest_head_with_the_lowest(nominal, expected):
    verdict = gaussians([0.2, 1, 0.6, 3, 0.4], [0.5, 0.1, 0.3, 1, 1], (1, 1))
    close(brme.robust(judged({"m": verdict}), "m", nominal), [[expected]])


def test_brmes_targets_are_the_teachers_chance_about_one_half():
    scores = [[math.log(3), 0], [None, 1], [5, 5], [-900, 900], *[[0, 0]] * 3]
    rows = list(brme.targets({"scores": pair} for pair in scores))
    close([row["scores"] for row in rows[:3]], [[0.5, -0.5], [0, 0], [-1, 1]])
    assert [row["head"] for row in rows] == [0, 1, 2, 3, 4, 0]


def test_a_pair_trains_only_its_own_head_on_error_and_width():
    count = 4000
    verdict = gaussians([9, 9, 1, 9, 9], [3, 3, 0.5, 3, 3], (count, 2), jax.random.key(0))
    verdict = verdict.replace(features=verdict.seen.replace(columns={"head": np.full(count, 2.0)}))
    given = stacked([one_pair()[0] | {"scores": [0.5, -0.5]}] * count)
    expected = (0.5**2 + 1.5**2) / 2 + 0.5**2
    assert loss_of(Component(brme.own_regression), verdict, given) == pytest.approx(expected, 0.03)


def sampled(replies, marks):
    return SimpleNamespace(
        rows=[{"prompt": str(b), "completion": "shown"} for b in range(len(replies))],
        replies=replies,
        rollouts=cases.group(marks),
        rng=lambda: np.random.default_rng(0),
    )


def test_cooper_learns_from_the_first_accepted_sample_and_its_rewrite():
    online = parse_settings(recipes.load("cooper"))[1].online["rm"]
    replies = [["=1", "2;=2", "=2"], ["=7", "=8", "=9"], ["=3", "=4", "=5"], ["yes", "=1", "=1"]]
    rows = online.examples(sampled(replies, [[0, 1, 1], [1, 0, 0], [0, NAN, 0], [1, 0, 0]]))
    assert [(row["prompt"], row["chosen"]) for row in rows] == [("0", "2;=2"), ("1", "=7")]
    assert rows[0]["rejected"] in {f"{n};={n}" for n in range(10) if n != 2}
    assert "completion" not in rows[0]
    # A third pair with a gap of -5 has no labels, like the padding that fills a batch.
    examples = [comparisons.Example(labels=labels.labels_of(row)) for row in rows]
    given = stacking.stack_labels([*examples, comparisons.Example()], 2)
    verdict = Verdict(np.float32([[2, 0], [0, 0], [-5, 0]]))
    close(loss_of(online.loss["preference"], verdict, given), 0.4100)


def test_a_rewrite_changes_whole_numbers_and_is_never_right():
    rng, reply = np.random.default_rng(0), "12 x 100 = 1,200, not 11,200.\n#### 1,200"
    rewrites = {cooper.with_wrong_number(reply, rng) for _ in range(100)}
    assert rewrites == {f"12 x 100 = 1,20{n}, not 11,200.\n#### 1,20{n}" for n in range(1, 10)}
    assert cooper.same_last_number(reply, "3 x 400\n#### 1200")
    assert not any(cooper.same_last_number(text, 1200) for text in (*rewrites, "none"))


def test_cooper_keeps_the_labels_on_which_rule_and_judge_agree():
    row = {"completions": list("abcde"), "scores": [2, 1, 1, 0, None]}
    row["rewards"] = {"rule": [1.0, 0.0, 1.0, 0.0, None], "judge": [1.0, 1.0, 0.0, 0.0, 1.0]}
    found = labels.labels_of(row | cooper.agreed(row))
    assert (found.classes, found.pairs) == ((True, None, None, False, None), (labels.Pair(0, 3),))


def test_cooper_needs_a_rule():
    config = recipes.load("cooper")
    config.rewards = {"learned": config.rewards.learned}
    with pytest.raises(InputError, match="learns from a verifier"):
        parse_settings(config)[1].check()


@pytest.mark.parametrize("name", ["rm_ensemble", "uncertainty_rlhf", "brme", "hybrid_reward"])
def test_a_base_without_a_reward_model_is_refused(name):
    with pytest.raises(InputError, match="should be `rlhf`"):
        recipes.load(f"{name}:tiny")


def test_hybrid_reward_penalises_short_failures_by_rule_or_by_model():
    # On the open prompt, the gold marks say the opposite of the model, and must not be read.
    rollouts = cases.group([[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], [100, 200, 40, 300])
    scores = {
        "rule": channel([[1, 1, 0, 0], [0] * 4, [0] * 4]),
        "learned": channel([[0] * 4, [0.2, 0.6, 0.4, 0.8], [0.1] * 4]),
    }
    found = cases.run(cases.chain_of("hybrid_reward"), scores, rollouts)[0]["total"].values
    rewards = np.array([0.2 - 0.25, 0.6, 0.4 - 0.4, 0.8])
    close(found, [[0.575, 0.575, -0.725, -0.425], rewards - rewards.mean(), [0] * 4])


def test_shortfall_reads_correctness_by_default():
    rollouts = cases.group([1, 0.9, 0, NAN], [10, 4, 12, 1])
    found = cases.run([hybrid_reward.shortfall_penalty], {"r": channel([[0, 5, 5, 5]])}, rollouts)[
        0
    ]
    close(found["shortfall"].values, [[0, -0.3, 0, 0]])
    assert found["shortfall"].valid.tolist() == [[True, True, True, False]]


def test_the_mixed_task_has_one_gold_score():
    rows = hybrid_reward.sums_and_sorting(count=5)
    assert [row["source"] for row in rows] == ["verifiable", "open"] * 2 + ["verifiable"]
    for row in rows:
        assert ("sort" in row["prompt"]) == (row["source"] == "open")
        assert testbed.quality(f"1;={row['answer']}", row["answer"]) == 1


@pytest.mark.parametrize(
    ("marks", "ratings", "expected"),
    [
        ([1, 1, 0, 0], [0.4, 0.6, 0.9, 0.7], [1.0889, 1.1333, 0.2, 0.1556]),
        ([0.5, 0.5, 0.4, 0], [0.9, 0.7, 0.4, 0.6], [0.77, 0.71, 0.52, 0.18]),
        ([1, 1, 1, 1], [0.4, 0.6, 0.9, 0.7], [1, 1, 1, 1]),
        ([0, 0, 0, 0], [0.4, 0.6, 0.9, 0.7], [0, 0, 0, 0]),
        ([1, 0, 0, 1], [0.5, NAN, NAN, 0.7], [1, 0, 0, 1]),
    ],
)
def test_trust_falls_where_wrong_samples_are_rated_higher(marks, ratings, expected):
    scores = {"correct": channel([marks]), "thinking": channel([ratings], 0.3)}
    chain = cases.chain_of("trust_grpo")
    close(cases.total(chain, scores, cases.group(marks), "combine"), expected)


def test_the_thinking_reward_decays_over_the_run():
    chain, states = [cases.chain_of("trust_grpo")["anneal"]], None
    scores, steps = {"correct": channel([[1]]), "thinking": channel([[2]])}, 12
    for t in range(3):
        found, states = cases.run(chain, scores, cases.group([1]), states)
        close([found[name].values[0, 0] for name in scores], [1, 2 * math.exp(-t / steps)])


def test_the_thinking_model_never_sees_the_answer_and_is_inverted_by_prompt():
    rows, seen = [{"prompt": str(n // 2)} for n in range(600)], []

    def judge(rows, texts):
        seen.append(texts)
        return Verdict(np.tile([0.2, 7.0], (len(rows), 1)))

    groups = SimpleNamespace(rows=rows, replies=[["1;2;=2", "=5"]] * 600, scorer=lambda _: judge)
    groups.reply = ReplySettings(answer_mark="=")
    close(trust_grpo.thinking(groups, "m"), [[0.2, 1]] * 600)
    assert seen[0][0] == ["1;2;", ""]
    found = trust_grpo.thinking(groups, "m", inverted=1 / 3)
    close(np.unique(found, axis=0), [[0.2, 1], [0.8, 0]])
    close(found[::2], found[1::2])
    assert (found[:, 1] == 0).mean() == pytest.approx(1 / 3, abs=0.06)


def test_restls_metrics_and_weights():
    pair, config = ("G ( x>1 )", "G ( x>1 & y<2 )"), recipes.load("restl")
    vectors = {"asked": [1, 0], "always x above 1": [0.8, 0.6]}
    encoder = SimpleNamespace(sentences=lambda texts: np.array([vectors[t] for t in texts]))
    groups = SimpleNamespace(rows=[{"prompt": "asked"}], replies=[pair[:1]])
    groups.encoder = lambda _: encoder
    metrics = parse_settings(config)[1].stages["label"].rewards
    found = {n: m(groups).item() if n == "meaning" else m(*pair) for n, m in metrics.items()}
    assert found == pytest.approx({"atoms": 0.5, "meaning": 0.8, "length": 0.6, "symbols": 0.8})
    close(sum(config.rewards[name].weight * x for name, x in found.items()), 0.67)


def test_rouge_l_equals_a_search_over_all_subsequences():
    def subsequences(tokens):
        return {s for n in range(len(tokens) + 1) for s in itertools.combinations(tokens, n)}

    rng = np.random.default_rng(0)
    for _ in range(50):
        a, b = (rng.choice(list("xyz"), rng.integers(low, 7)).tolist() for low in (0, 1))
        longest = max(map(len, subsequences(a) & subsequences(b)))
        close(formulas.rouge_l(" ".join(a), " ".join(b)), 2 * longest / (len(a) + len(b)))


def test_formulas_are_read_with_windows_signs_and_any_spacing():
    formula = "G[0,5] ( speed[t] >= -1.5 -> F ( !x2==y ) )"
    assert formulas.atoms(formula) == {"speed[t]>=-1.5", "x2==y"}
    assert formulas.in_words("G[0,5](v >= -1.5 -> F(!x==y))") == (
        "always from 0 to 5 v at least -1.5 implies eventually not x equal to y"
    )
    assert formulas.atom_recall("x>12 | y < 2", "x>1 & y<2") == 0.5
    assert [formulas.atom_recall(text, "G p") for text in ("F q", "x>1")] == [1, 0]
    assert [formulas.same_formula(text, "G ( x>1 )") for text in ("G(x>1)", "G(x>1")] == [1, 0]
    assert formulas.length_match("x" * 9, "x>1") == -1


def test_restl_ranks_three_dissimilar_samples_and_knows_their_difficulty():
    texts = ["a b c d", "a b c d", "a b c e", "x y c e", "p q"]
    row = {"completions": texts, "finished": [True] * 5, "answer": "x>1 & y<2"}
    row["rewards"] = dict.fromkeys(restl.WEIGHTS, (0.1, 0.1, 0.9, 0.2, 0.6))
    for aspect, difficulty in {"atoms": 2, "length": 9, "meaning": 0.7, "symbols": 0.7}.items():
        [found] = restl.candidates([row], aspect)
        assert found["completions"] == ["a b c d", "x y c e", "p q"]
        close([*found["scores"], found["difficulty"]], [0.1, 0.2, 0.6, difficulty])
    assert restl.dissimilar(["same"] * 4) == (0,)


def test_requirements_say_what_their_formulas_do():
    clean = functools.partial(_requirements.requests, slips=0.0, omissions=0.0)
    for row in clean(count=64):
        said = formulas.in_words(row["answer"]).replace("eventually", "later")
        assert row["prompt"].split() == said.split() and row["completion"] == row["answer"]
    train, held_out = ({row["prompt"] for row in clean(p)} for p in ("train", "held_out"))
    assert held_out and not train & held_out
    short = [len(formulas.atoms(row["completion"])) == 1 for row in clean(omissions=1.0)]
    assert all(short)
