"""The papers with judges, against their worked examples and plain calculations."""

import math
import random
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from rlx.experiments import _judges, _judging
from rlx.experiments.advantages import stablereinforce
from rlx.experiments.intrinsic import cir_sr, coverrl
from rlx.experiments.judges import (
    _reasons,
    critic_rm,
    deepseek_grm,
    descore,
    e_grm,
    humanomniv2,
    judge_noise_control,
    master_rm,
    p_check,
    p_genrm,
    patarm,
    pigreward,
    proxy_grm,
    rationale_consistency,
    rewardanything,
    rlbff,
    rm_nlhf,
    rubric_arrow,
    sarcasmminer,
    self_trained_judge,
    spark_coevolve,
    think_rm,
    z_reward,
)
from rlx.experiments.judges._roles import roles
from rlx.experiments.preference import dno, mm_rlhf
from rlx.experiments.process import dg_prm, gm_prm, rubric_rm, spark_prm, steporlm, thought_grpo
from rlx.experiments.search import r3_sql
from rlx.experiments.verifiers import cad_rl, medix_r1

from rlx import credit, judges, losses, use
from rlx.config import Component
from rlx.judges import Case, Judgment
from rlx.rewards import judge_training
from rlx.testbed import copying
from rlx.types import Channel
from rlx.verdicts import Features, Labels, Verdict
from tests import toys
from tests.judges.kit import built, judging

BYTES = SimpleNamespace(pieces=lambda tokens: list(map(chr, tokens)))
RNG = random.Random(0)


def near(*values):
    return pytest.approx(values[0] if len(values) == 1 else values, abs=1e-4)


def groups_of(rows, replies, marks=None, width=12):
    """A character is a token."""
    rollouts = toys.random_rollouts([1] * len(rows), [[*map(len, own)] for own in replies], width)
    return SimpleNamespace(
        **{"rows": rows, "replies": replies, "chat": BYTES, "rng": np.random.default_rng},
        tokens=[[list(text.encode()) for text in own] for own in replies],
        rollouts=rollouts.replace(marks=marks and np.float32(marks)),
    )


def channel(values, weight=1.0, **more):
    values = jnp.array(values, jnp.float32)
    return Channel(values, jnp.ones(values.shape[:2], bool), weight, **more)


@pytest.fixture
def rated(monkeypatch):
    """Groups whose samples have given these ratings."""

    def make(values, rows):
        monkeypatch.setattr(judge_training, "own_values", lambda *_: np.array(values, float))
        return SimpleNamespace(rows=rows)

    return make


SIDES = [{"link": 0, "side": 1, "verdict": [0.75]}, {"link": 0, "side": -1, "verdict": [0.25]}]


def test_a_rating_is_paid_against_the_other_sides(rated):
    groups = rated([[0.8, 0.5, 0.3, np.nan], [0.2, 0.6, 0.4, 0.4]], SIDES)
    assert judge_training.beats_other_side(groups, None).tolist() == [[1, 1, 0, 0], [1, 0, 1, 1]]
    assert judge_training.beats_other_side(groups, None, "share")[0] == near(1, 0.75, 0.25, 0)
    sigmoids = [1 / (1 + math.exp(-10 * (0.8 - x))) for x in (0.2, 0.6, 0.4, 0.4)]
    assert judge_training.beats_other_side(groups, None, "sigmoid")[0, 0] == near(np.mean(sigmoids))
    assert patarm.margin(groups, None).tolist() == [[1.4, 1.2, 0, -1.5], [1.4, 0, 1.2, 1.2]]


def test_both_orders_should_name_one_reply(rated):
    groups = rated([[1, 1, 0, np.nan], [0, 0, 0, 1]], SIDES)
    assert judge_training.order_consistency(groups, None)[0] == near(0.75, 0.75, 0.25, 0)


def test_graded_verdicts(rated):
    assert rubric_rm.closeness(rated([[0.7, np.nan]], [{"verdict": [0.9]}]), None)[0] == near(
        0.64, 0
    )
    assert think_rm.grade(rated([[0.8, 1, 0.4, np.nan]], [{"verdict": [0.8]}]), None)[0] == near(
        1, 0.5, 0, 0
    )
    assert think_rm.graded({"gap": -0.75, "verdict": [0]}, 0.25) == {"verdict": [0]}
    assert rlbff.signed_log_odds(rated([[0.75, np.nan]], [{"verdict": [0]}]), None)[0] == near(
        -1.0986, -5
    )
    assert deepseek_grm.finds_the_best((0.5, 1, 0), [0, 1, 0.5])
    assert not any(deepseek_grm.finds_the_best(x, [0, 1, 0.5]) for x in ((1, 1, 0), (0, 0, 1), ()))
    # The pairs weigh 3, 5 and 3. The first is tied, and the last reversed.
    assert rewardanything.pair_agreement([1, 1, 0], [1, 0.5, 0]) == near(1 - 1.5 / 11)
    assert rewardanything.pair_agreement([1, 0, 0.5], [1, 0.5, 0]) == near(1 - 3 / 11)


def test_z_reward_pays_for_the_rating_and_the_gap(rated):
    groups = rated([[0.5], [0.5]], SIDES)
    assert z_reward.of_rating(groups, None, "reward")[:, 0] == near(2 - 0.25 - 0.5, 2 - 0.25 - 0.5)
    assert z_reward.of_rating(groups, None, "wanted")[:, 0] == near(1, 0)
    logits = jnp.log(jnp.array([[[[1, 1, 1], [0.2, 0.3, 0.5]]]]))
    tokens = losses.Tokens(None, None, hidden=logits, to_logits=lambda x: x)
    own = {"rating_token": channel([[[0, 1]]]), "true": channel([[0.5]]), "wanted": channel([[1]])}
    term = z_reward.direct(tokens, losses.Batch(None, own), ((0, 0), (1, 1), (2, 2)))
    assert term.values[term.mask] == near(-math.log(0.3) + 1 - 0.65)


def test_descores_head_learns_bradley_terry():
    own = {"side": channel([[[0, 1]], [[-1, 0]]]), "rival": channel([[0], [1]])}
    tokens = losses.Tokens(None, None, hidden=jnp.array([[[[9], [1]]], [[[0], [9]]]], float))
    term = descore.bradley_terry(tokens, losses.Batch(None, own))
    assert term.values[term.mask].tolist() == near(0.3133, 0.3133)
    assert descore.reasoning("+-++3>3", "+--+", unit=1.5) == near(0.7 * 0.75 + 0.2)


def test_reasons_are_matched_one_to_one():
    matches = _reasons.matched(None, [*"axab"], [*"abc"], None)
    assert matches.tolist() == [1, 0, 0, 1]
    assert rationale_consistency.average_precision(matches, 3) == near((1 + 2 / 4) / 3)
    groups = groups_of([{"reasons": [*"ab"]}, {}], [["abc", "ac"], ["a", "b"]])
    np.testing.assert_array_equal(rm_nlhf.similar(groups, "[a-d]", None), [[1, 0], [np.nan] * 2])


def test_the_proxy_hears_only_the_criteria():
    row = {"request": "R", "first": "1", "second": "2", "verdict": [1]}
    batch = judging(
        ["a>A", "b>A", "c>A"],
        lambda q: {"a": "A", "b": "B", "c": "?"}[q[0]].replace("", "Verdict: ", 1),
        row,
    )
    proxy = built(judges.pairwise("m", template="{criteria}|{first}|{second}", item="{text}"))
    assert proxy_grm.transfer(batch, proxy, "[a-d]").tolist() == [[1, -1, 0]]
    assert batch.asked[0] == "a|1|2"


def test_stablereinforce_clamps_ratios_and_drops_outliers():
    rollouts = toys.random_rollouts([1], [[1, 1]])
    found = stablereinforce.without_outliers({"a": channel([[3.5, -2]])}, rollouts)
    assert found["a"].values.tolist() == [[0, -2]]
    tokens = losses.Tokens(jnp.array([[[20.0], [1.0]]]), None)
    batch = losses.Batch(rollouts.replace(old_logprobs=rollouts.logprobs), {})
    seen = stablereinforce.clamped(tokens, batch, lambda tokens, _: jnp.exp(tokens.logprobs))
    assert seen.ravel().tolist() == pytest.approx([1000, math.e], rel=1e-5)


def test_self_training_keeps_only_what_is_sure():
    rows = [
        {"completions": ["a", "b"], "scores": x} for x in ([0.1, 0.9], [0.8, 0.2], [None, None])
    ]
    assert [*_judging.confident(rows, 0.8)] == [{"chosen": "b", "rejected": "a"}]
    tried = [
        {"completions": ["x", "y", "y"], "scores": [0, 1, 1]},
        {"completions": ["z"], "scores": [0]},
    ]
    assert [*_judging.right_ones(tried, most=2)] == [{"completion": "y"}]
    orders = [{"link": n // 2, "scores": [x]} for n, x in enumerate([1, 0, 1, 1])]
    assert [*self_trained_judge.right_both_ways(orders)] == orders[2:]
    (pair,) = self_trained_judge.by_majority({"completions": [*"aab"]}, RNG)
    assert pair == {"chosen": "a", "rejected": "b"}
    assert not [*self_trained_judge.by_majority({"completions": [*"aabb"]}, RNG)]


def a_pair(rewards, margin=0.0, step=0, **features):
    first = jnp.array([[[False, True], [False, False]]])
    each = jnp.ones((1, 2), bool)
    labels = Labels(
        1.0 * first,
        margin * first,
        first,
        jnp.array([[1.0, 0]]),
        each,
        each,
        each,
        jnp.ones(1),
        step,
    )
    seen = Features(jnp.ones((1, 2), int), None, **{k: jnp.array([v]) for k, v in features.items()})
    return Verdict(jnp.array([rewards], float), features=seen), labels


def total(term, *pair):
    return float(losses.evaluate({"": built(term)}, *pair, jnp.ones((1, 1, 1), bool))[0])


@pytest.mark.parametrize(("margin", "loss"), [(-3, 0.5981), (0, 0.5981), (2, 0.5702), (50, 0.5544)])
def test_mm_dpo(margin, loss):
    pair = a_pair([0, 0], margin, logprobs=[-1.0, -3.0], reference=[-2.0, -2.0])
    assert total(use(mm_rlhf.scaled_dpo), *pair) == near(loss)


def test_losses_with_critiques():
    pair = a_pair([1, 0], step=75, logprobs=[-4.0, -6.0], predicted=[2, 3])
    early = use(critic_rm.in_turn, term=losses.critique, steps=100, late=False)
    late = use(critic_rm.in_turn, term=losses.bradley_terry, steps=100, late=True)
    assert total(early, *pair) + total(late, *pair) == near(1.2410)
    assert total(use(losses.bradley_terry), *pair) + 1.25 * total(
        use(losses.critique), *pair
    ) == near(2.8133)
    assert total(use(e_grm.hinge), *a_pair([0, 0])) == near(0.2)
    assert total(use(e_grm.huber), *a_pair([0, 0])) == near(0.125)


def test_critic_rm_drops_a_pair_whose_critiques_disagree():
    parser = built(copying.judge("pointwise").parser)
    rows = [
        {"chosen": "a", "rejected": "b", "sampled": [[">0", ">3", ">4"], [x] * 3]}
        for x in (">1", ">3", "?")
    ]
    kept = critic_rm.agreeing(rows, parser, True)
    assert [row["critiques"] for row in kept] == [[">3", ">1"], [">4", ">1"]]


def test_cad_rl():
    assert cad_rl.iou("box(1,1,1)@0", "1120") == near(2 / 3)
    assert cad_rl.iou("box(1,1,1)@1", "1110") == near(1 / 3) and cad_rl.iou("box(", "1110") == 0
    weights = cad_rl.token_weights(groups_of([{}], [["(,7"]]))[0, 0, :3]
    assert (weights * [1, 1, 4]).mean() == 2.5


def test_medix_r1():
    reply = "ct<thinking>So.</thinking> <answer>A cyst.</answer>"
    assert medix_r1.form(reply, "CT", layout=medix_r1.TAGGED) + 0.9 * 0.575 == near(0.6625)
    assert [medix_r1.without_models(x, "Cyst.") for x in ("cyst", "c", "cyst?", "a cyst")] == [
        1,
        0,
        0,
        None,
    ]
    groups = groups_of(
        [{"prompt": "Q", "answer": "a cyst"}], [[reply, reply.replace("A c", "C"), "?"]], width=64
    )
    groups.judging = judging([""], lambda _: "Hm.")
    assert medix_r1.accepted(groups, medix_r1.TAGGED, built(judges.by_reference("m"))).tolist() == [
        [1, 0, 0]
    ]
    assert len(groups.judging.asked) == 1


@pytest.fixture
def own():
    return {
        k: v if isinstance(v, str) else built(v)
        for k, v in roles(_judges.TaskBench("tiny_copies")).items()
    }


def test_spark_recycles_samples_with_true_verdicts(own):
    row = {"prompt": "0000", "answer": "0000"}
    groups = groups_of(
        [row] * 40, [["0000.", "0200."]] * 39 + [["0000."] * 2], [[1, 0]] * 39 + [[1, 1]]
    )
    rows = list(spark_coevolve.recycled(groups, **own))
    assert {(x["prompt"], x.get("stated")) for x in rows} == {
        *[("0000|0000.", ">y"), ("0000|0200.", ">n"), ("0000~0200.", None)],
        *[("0000|0000.|0200.", ">A"), ("0000|0200.|0000.", ">B")],
    }
    asked = groups_of([rows[-1], row], [["+>y", "+>n"]] * 2, [[0, 0], [0, 1]])
    assert spark_coevolve.right(asked, own["check"], own["compare"]).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("verdicts", "kept"), [([1, 1, 0, 0, 0], False), ([1, 1, 1, 0, 0], True)])
def test_coverrl_drops_a_majority_that_it_does_not_approve(verdicts, kept, own, monkeypatch):
    monkeypatch.setattr(coverrl, "approved", lambda *_: np.array([verdicts]))
    groups, verifier = groups_of([{"prompt": "Q"}], [[*"77775"]]), Component(copying.exact)
    assert coverrl.agreement(groups, verifier, own["check"]).tolist() == [[2 * kept] * 4 + [kept]]
    rows = list(coverrl.further(groups, verifier, own["check"], own["revise"]))
    assert [x.get("stated") or x["target"] for x in rows] == [">y", ">n", "7"] * kept


def test_cir():
    assert cir_sr.importance(np.array([0.9, 0.1, 0.1, 0.5, 0.9, 0.9])) == near(0.1676)


def test_dg_prm():
    scores = [(3, 2, None), (2, 3, None), (2, 2, None), (1, 1, None), (None, None, None)]
    assert dg_prm.pareto_pairs(scores) == [(0, 2), (0, 3), (1, 2), (1, 3)]
    points = _judging.vectors(["aab", "abb", "xy", "xz"])
    parents = dg_prm.clusters(points, 0.6)
    assert dg_prm.retrieve(points, parents, _judging.vectors(["a"]), 0.2).tolist() == [0]
    row = {"prompt": "Q", "completions": ["a;b;", "a;c;"], "reward_items": {"criteria": [[0], [1]]}}
    (pair,) = dg_prm.paired(row, RNG, True, ";")
    assert [turn["content"] for turn in pair.pop("prompt")] == ["Q", "a;"]
    assert pair == {"chosen": "c;", "rejected": "b;", "partial": True}


@pytest.mark.slow
def test_credit_by_thoughts_and_by_verdicts():
    rollouts = toys.random_rollouts([1], [[3, 3]]).replace(marks=jnp.array([[1.0, 0]]))
    scores = {"total": channel([[0.8, -0.8]]), "used": channel([[[1, 0, 1]] * 2], None)}
    found = thought_grpo.by_thought(scores, rollouts)["total"].values
    assert found.ravel().tolist() == near(0.8, 0.3, 0.8, -0.8, 0, -0.8)
    found = spark_prm.selective(scores | {"steps": scores["used"]}, rollouts)["total"].values
    assert found.ravel().tolist() == near(0.8, 0, 0.8, 0, -0.8, 0)
    steps = channel([[[1, 1], [1, 0], [1, 1]]], None, listed=jnp.ones((1, 3, 2), bool))
    paid = spark_prm.if_accepted({"form": channel([[1, 1, 0]]), "steps": steps}, rollouts)
    assert paid["form"].values.tolist() == [[1, 0, 0]]


def test_step_judges_learn_from_their_own_answers():
    judge, row = built(copying.judge("steps")), {"steps": [*"abc"], "solved": 1}
    rows = [row | {"completions": ["?", ">ynn", "a>yyn", ">yyy"]}]
    assert [x["completion"] for x in spark_prm.voted(rows, judge, 8)] == ["a>yyn"]
    assert [x["completion"] for x in steporlm.agreeing(rows, judge)] == [">yyy"]
    assert [steporlm.lead((1, 1), x) for x in ((1, 0.75), (0, 1), (1, 1), (1, None))] == [
        0.25,
        1,
        0,
        0,
    ]
    assert (
        gm_prm.standing([0.8, 0.7, 0.6]) > gm_prm.standing([0.9, 0.9, 0.3]) > gm_prm.standing(None)
    )
    texts = ("So\n#### 3\n", "#### 1 #### 3", "#### 3\nNext problem", "3")
    pattern = spark_prm.get_config("gsm8k").rewards.form.pattern
    assert [spark_prm.in_form(x, pattern=pattern) for x in texts] == [1, 0, 0, 0]


def test_dno():
    beats = np.array([[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]])
    assert dno.nash_step(np.array([0.5, 0.25, 0.25]), beats, 1) == near(0.4981, 0.2822, 0.2198)
    for scores, chosen in (([0.8, 0.6], "s"), ([0.8, 1], ""), ([0.6, 1], "t"), ([0.6, 0], "")):
        pairs = dno.clear_pairs({"completions": [*"st"], "scores": scores}, RNG)
        assert "".join(pair["chosen"] for pair in pairs) == chosen


def test_r3_sql():
    ratings, even = -np.arange(6.0), np.full((6, 6), 0.5)
    assert r3_sql.sizes_by_rank([[1, 3, 4], [0], [2, 5]], ratings) == near(1.5, 1, 0.6667)
    assert r3_sql.winner([*"bacaac"], ratings, even) == 1
    even[np.ix_([2, 5], [1, 3, 4])], even[np.ix_([1, 3, 4], [2, 5])] = 0.9, 0.1
    assert r3_sql.winner([*"bacaac"], ratings, even) == 2
    assert r3_sql.winner([None] * 5 + ["a"], ratings, even) == 5


def test_humanomniv2_gives_each_part_its_advantages():
    groups = groups_of([{}], [["0000.0=n"] * 2], width=8)
    scores = {
        "correct": channel([[2, 1]]),
        "context": channel([[0.4, 0.8]]),
        "logic": channel([[1, 0.6]]),
    }
    for n, name in enumerate(("context", "logic"), 1):
        scores[f"{name}_tokens"] = channel(humanomniv2.through(groups, humanomniv2.SHORT, n), None)
    chain = tuple(map(built, humanomniv2.get_config().stages["first"].credit.values()))
    found, _ = credit.run(chain, scores, groups.rollouts, credit.start(chain))
    assert found["total"].values[0, 0].tolist() == near(*[0.5] * 5, 0.7, 0.5, 0.5)


def test_checklists():
    found = p_check.saliency(np.array([9, 8, 8]), np.array([3, 8, 6]))
    assert found == pytest.approx([0.195, -0.151, -0.033], abs=1e-3)
    assert p_check.tiers(np.array([0.3, 0.65, -1, 0.05])) == [7, 10, 3, 3]
    judgment = Judgment(chances=np.array([[0.1, 0.9], [0.6, 0.4]]))
    assert rubric_arrow.score(judgment, [3, 1]) == near(0.55)


def test_a_wider_deviation_buys_more_samples():
    answers = iter("33" + "15" + "3" * 5)
    first, second = (built(judges.pointwise("m", samples=n, temperature=1.0)) for n in (2, 1))
    batch, cases = (
        judging(["a"], lambda _: f"Verdict: {next(answers)}"),
        [Case({"prompt": "Q"}, {"reply": x}) for x in "ab"],
    )
    assert [*map(len, judge_noise_control.growing(batch, cases, first, second))] == [1, 4]


def test_a_judge_is_told_of_the_user_or_of_their_neighbours():
    users = [{"history": x} for x in ("!!!", "!!.", "...", "..!")]
    (row,) = p_genrm.with_neighbours([{"history": "!.!"}], lambda: users)
    assert row["neighbours"] == ["!!.", "!!!"]
    rows = [{"references": [{"first": x, "second": "-"}] * 2} for x in "ab"]
    batch = judging([""], lambda question: f">{question[1]}")
    reasoner = built(_judges.Bench("judge").writer("{note}{first}{second}"))
    for shift, wanted in ((0, ["aa", "bb"]), (1, ["bb", "aa"])):
        seen = pigreward.in_context(
            batch, [Case(x, {}) for x in rows], lambda _, c: c, reasoner, shift, ""
        )
        assert [case.row["history"] for case in seen] == wanted


def test_rlbff_needs_a_quote_and_agreement():
    def reader(principle, quote="is too long"):
        return {
            "text": "It is far too long.",
            "items": [{"principle": principle, "met": False, "quote": quote}],
        }

    feedback = [
        [reader("brief"), reader("brief.")],
        [reader("brief"), reader("polite")],
        [reader("brief", "rude!"), reader("brief")],
    ]
    (kept,) = rlbff.agreed([{"completions": [*"abc"], "feedback": feedback}])
    assert (kept["reply"], kept["principle"], kept["verdict"]) == ("a", "brief", [0])


def test_master_rm():
    scores = [np.array([1, n < 3, n < 1]) for n in range(10)]
    assert master_rm.false_positives([], scores, 2) == pytest.approx(
        {"false_positives": 0.2, "worst_probe": 0.3}
    )
    for reply, more in (("Let us see. It is 7.", ["Let us see."]), ("It is 7. Done.", [])):
        rows = master_rm.with_openers({"reply": reply, "answer": "7"}, RNG, 1.0)
        assert [row["reply"] for row in rows] == [reply, *more]


def test_sarcasmminers_judge_sees_the_traces_that_the_student_does_not():
    rows = [{"completions": [*"abc"], "rewards": {"correct": [1, 1, 0], "grounded": [1, 0, 1]}}]
    assert [x["completion"] for x in sarcasmminer.tracks(rows, True)] == ["a"]
    assert [x["label"] for x in sarcasmminer.tracks(rows, False)] == [True, False, False]
