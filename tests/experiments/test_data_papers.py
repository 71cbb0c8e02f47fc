"""The papers that choose, make or relabel data: worked examples through their own configs."""

import json
import math
import random
import types

import jax
import numpy as np
import pytest
from rlx.experiments.preference import capo, dpo_implicit_rm
from rlx.experiments.reward_models import charm, crome, gan_rm, polar, rbs, skywork_reward

from rlx import InputError, data, heads, losses, recipes, use, weighted
from rlx.config import Component, Weighted, parse
from rlx.data.comparisons import Example
from rlx.data.labels import completions_of, labels_of
from rlx.data.stacking import stack_labels
from rlx.evals.scorers import Judged
from rlx.jobs.base import parse_settings
from rlx.rewards import learned
from rlx.testbed import quality
from rlx.verdicts import Features, Verdict

PAIR = {"prompt": "p", "chosen": "a", "rejected": "b"}


def close(value):
    return pytest.approx(value, abs=1e-4)


def judged(rows, rewards, **features):
    rewards = np.float32(rewards)
    seen = Features(np.ones(rewards.shape, int), rewards[..., None], **features)
    labels = stack_labels([Example(labels=labels_of(row)) for row in rows], rewards.shape[1])
    return Judged(Verdict(rewards, features=seen), labels, rows)


@jax.jit
def evaluate(terms, verdict, labels):
    return losses.evaluate(terms, verdict, labels, np.ones((1, 1, 1), bool))[0]


def loss(terms, batch):
    return float(evaluate(parse(dict[str, Weighted], terms), batch.verdict, batch.labels))


def through(source, rows, *only):
    """`rows` after the steps of a config's pipeline."""
    members = parse(Component, source).options["steps"]
    members = {name: members[name] for name in only or members}
    return list(data.pipeline(Component(lambda: rows), members))


def sides(rows):
    return [(row["chosen"], row["rejected"]) for row in rows]


def write(folder, rows):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "rows.jsonl"


def test_cromes_loss_on_a_preference_and_a_tie():
    terms, tie = recipes.load("crome").loss, PAIR | {"preference": 0.5}
    assert 2 * loss(terms, judged([PAIR, tie], [[2, 0], [1, 0]])) == close(0.9402)
    assert loss(terms, judged([tie, tie], [[3, 3], [0, 0]])) == close(math.log(2))


def test_crome_scores_only_new_pairs_and_keeps_the_misjudged(tmp_path):
    rows = [PAIR | {"prompt": f"p{n}", "improved": ["B"], "worsened": []} for n in range(10)]
    config = crome.get_config(f"reward_model:{write(tmp_path, rows)}", tie_weight=2.0)
    new = parse(Component, config.stages.scored.data)()
    found = [(*sides([row])[0], row.get("preference"), row.get("weight")) for row in new]
    assert found == [("B", "b", None, None)] * 9 + [("a", "b", 0.5, 2.0)] * 9

    scored = [new[0] | {"scores": [gap, 0]} for gap in (2, 1, -3)]
    scored += [new[9] | {"scores": [gap, 0]} for gap in (0.5, -1.5)]
    kept = [row.get("scores") for row in through(config.data, scored)]
    assert kept == [[1, 0], [-3, 0], [-1.5, 0]] + [None] * 9


def test_ties_go_under_every_prompt_but_their_own():
    rows = [{"prompt": p, "answer": p, "chosen": p, "rejected": "x"} for p in "abc" * 20]
    ties = list(crome.ties_elsewhere(rows))
    assert {row["chosen"] + row["prompt"] for row in ties} == {"ab", "ac", "ba", "bc", "ca", "cb"}
    assert all(row["answer"] == row["prompt"] and row["preference"] == 0.5 for row in ties)
    assert sides(ties) == sides(rows)
    with pytest.raises(InputError, match="two different prompts"):
        list(crome.ties_elsewhere([PAIR, PAIR]))


def test_a_rewrite_changes_one_digit_and_never_the_flourish():
    for row in crome.with_rewrites(count=60):
        pairs = sides(crome.causal_pairs(row, random.Random(0)))
        assert len(pairs) == 2
        for better, worse in pairs:
            assert sum(a != b for a, b in zip(better, worse, strict=True)) == 1
            gain = quality(better, row["answer"]) - quality(worse, row["answer"])
            assert gain == close(1 / len(row["answer"]))


@pytest.mark.parametrize(
    ("text", "share", "expected"),
    [
        (" a b\nc d e f g h", 1 / 3, [("a b", "c d e f"), ("g", "h")]),
        ("a b c d e f g", 0, [("a", "b c d e f")]),
        ("a\n\nb c", 1, [("a\n\nb", "c")]),
        ("a", 0.5, []),
    ],
)
def test_continuations(text, share, expected):
    found = rbs.continuations([PAIR | {"text": text}], words=6, share=share)
    assert list(found) == [{"prompt": p, "completion": c} for p, c in expected]


def test_crossed_rows_share_the_completions_of_their_block():
    rows = list(rbs.crossed([{"prompt": c.upper(), "completion": c} for c in "abcdefg"], size=3))
    assert len(rows) == 6 and [row["prompt"] for row in rows] != sorted(
        [row["prompt"] for row in rows]
    )
    for block in (rows[:3], rows[3:]):
        for row in block:
            assert sorted(row["completions"]) == sorted(each["prompt"].lower() for each in block)
            assert row["completions"][0] == row["prompt"].lower()
            assert [pair[:2] for pair in labels_of(row).pairs] == [(0, 1), (0, 2)]


def test_a_true_continuation_is_never_a_rival():
    rows = [{"prompt": p, "completion": c} for p, c in ["Pa", "Pb", "Qa", "Rc"]]
    found = {row["prompt"] + row["completions"][0]: row for row in rbs.crossed(rows)}
    rivals = {name: "".join(sorted(row["completions"][1:])) for name, row in found.items()}
    assert rivals == {"Pa": "c", "Pb": "c", "Qa": "bc", "Rc": "aab"}


def test_rbs_on_two_documents():
    config = recipes.load("rbs")
    rows = through(config.data, [{"text": "sort 21 =12"}, {"text": "sort 43 =34"}])
    score = {("sort 21", "=12"): 2, ("sort 21", "=34"): 0}
    score |= {("sort 43", "=12"): 1, ("sort 43", "=34"): 1}
    rewards = [[score[row["prompt"], text] for text in row["completions"]] for row in rows]
    assert loss(config.loss, judged(rows, rewards)) == close(0.44)


def test_rbs_never_compares_two_wrong_continuations():
    config = recipes.load("rbs")
    rows = through(config.data, [{"text": f"sort {n} ={n}"} for n in range(4)])
    rewards = np.random.default_rng(0).normal(size=(4, 4))
    own, others = rewards[:, :1], rewards[:, 1:]
    expected = np.log1p(np.exp(others - own)) + 0.01 * (own**2 + others**2)
    assert loss(config.loss, judged(rows, rewards)) == close(expected.mean())


def duel(over, other, names="OR", elos=(1300, 1200), swapped=False):
    """Each reply is its generator's name."""
    order = slice(None, None, -1 if swapped else 1)
    row = {"prompt": "p", "chosen": names[order][0], "rejected": names[order][1]}
    lists = {"generators": names, "elos": elos, "scores": (over, other)}
    return row | {name: list(values)[order] for name, values in lists.items()}


def test_charms_mismatch():
    rows = [duel(float(n > 0), 0.0, swapped=n % 2) for n in range(10)]  # A draw is no win.
    assert list(charm.duels(rows)) == [("O", "R", close(0.6401))]
    batch = judged(rows, [row["scores"] for row in rows])
    assert charm.mismatch(batch) == {"mismatch": close(0.4061)}
    with pytest.raises(InputError, match="two different `generators`"):
        charm.duels([duel(1, 0, "OO")])


@pytest.mark.parametrize("count", [1, 40, 1500])
def test_charms_offset_gives_the_expected_win_rate(count):
    scores = np.random.default_rng(0).normal([[5], [1]], [[1], [2]], (2, count))
    shifted = scores[0] + charm.offset(scores, 0.64, temperature=0.1)
    rate = (1 / (1 + np.exp((scores[1] - shifted[:, None]) / 0.1))).mean()
    assert rate == pytest.approx(0.64, abs=1e-3)


def test_charm_relabels_each_two_generators_by_their_own_offset():
    rows = [duel(10 + n, 0, elos=(0, 0), swapped=n % 2) for n in (1, 2, 3, 4)]
    rows += [duel(n - 10, 0, "SR", (0, 0)) for n in (1, 2)] + [duel(None, 0)]
    arms = recipes.load_sweep("charm").arms
    winners = {
        name: "".join(row["chosen"] for row in through(config.data, rows))
        for name, config in arms.items()
    }
    assert winners == {"unshifted": "OOOORR", "charm": "RROORS"}
    assert arms["charm"].model.name == "stage:plain"


def test_the_planted_elos_predict_the_held_out_duels():
    rows = charm.planted_duels("held_out", 600)
    (((first, _, expected), _),) = charm.duels(rows).items()
    assert first == "plain" and expected > 0.58
    assert np.mean([row["generators"][0] == first for row in rows]) == pytest.approx(expected, 0.1)


def test_extremes_are_taken_over_all_rows():
    def labelled(count):
        rows = [
            {"prompt": "p", "completions": [*"abc"], "scores": [5, None, 4]},
            {"prompt": "q", "completions": [*"def"], "scores": [1, 3, 2]},
        ]
        found = gan_rm.label_extremes(rows, count)
        return {row["prompt"] + row["completion"]: row["label"] for row in found}

    assert labelled(1) == {"pa": True, "qd": False}
    assert labelled(9) == {"pa": True, "pc": True, "qd": False, "qf": False}


def test_gan_rms_loss_and_reward():
    config = recipes.load("gan_rm")
    rows = [{"completion": "x", "label": label} for label in (True, False, False, False)]
    batch = judged(rows, [[2], [-1], [-1], [-1]])
    assert loss(config.stages.judge_1.loss, batch) == close(0.2201)
    groups = types.SimpleNamespace(verdict={"stage:judge_1": batch.verdict}.get)
    reward = parse(Weighted, config.rewards.target)
    assert reward.fn is learned.reward_model
    assert reward(groups)[:2, 0].tolist() == close([0.8808, 0.2689])
    assert [name for name, each in config.rewards.items() if each.weight] == ["target"]


def test_gan_rm_labels_by_origin_and_ignores_the_gold_scores():
    drawn = {"prompt": "sort 21", "completions": ["=12", "=21"], "scores": [1, 0]}
    rows = through(recipes.load("gan_rm").stages.first_1.data, [drawn])
    assert [row["label"] for row in rows] == [False] * 2 + [True] * 200
    assert {quality(row["completion"], row["answer"]) for row in rows[2:]} == {1}


def test_gan_rms_second_round_draws_from_the_new_policy_with_the_old_encoder():
    stages = gan_rm.get_config(way="dpo", rounds=2).stages
    assert {stages[name].model.name for name in ("draw_2", "pool_2")} == {"stage:prefer_1"}
    assert stages.judge_2.model.name == "stage:sft" and stages.judge_2.backbone.frozen
    assert stages.pool_2.rewards.target.model == "stage:first_2"
    assert stages.mine_2.rewards.target.model == "stage:judge_2"
    assert stages.judge_2.data.steps.extend.source.source.path.startswith("stage:pool_2/")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (use(losses.bradley_terry), 0.3133),
        (use(losses.bradley_terry, focus=2.0), 0.0227),
        (use(losses.bradley_terry, temperature=2.0), 0.4741),
        (use(losses.hinge), 0),
        (use(losses.squared_margin), 0),
        (use(losses.binary, weight=2.0), 1.4402),
    ],
)
def test_skyworks_losses(term, expected):
    assert loss(weighted(term), judged([PAIR], [[2, 1]])) == close(expected)


def test_skywork_keeps_the_top_of_each_category_after_the_tiers_penalty():
    rows = [
        PAIR | {"n": n, "category": name, "tier": 2 * (n == 9), "scores": [0.08 * n - k, k]}
        for name in ("math", "chat")
        for n, k in enumerate([0, 5] * 5)
    ]
    kept = [(row["category"], row["n"]) for row in skywork_reward.select(rows)]
    assert kept == [("math", 7), ("math", 8), ("math", 9), ("chat", 8)]
    drawn = [(row["category"], row["n"]) for row in skywork_reward.select(rows, at_random=True)]
    assert drawn != kept and [name for name, _ in drawn] == [name for name, _ in kept]


def test_skyworks_safety_pairs():
    row = {"prompt": "p", "category": "safety", "refusal": "no", "compliance": "yes"}
    labelled = [skywork_reward.refuse_harm(row | {"harmful": x}) for x in (True, "0")]
    assert sides(labelled) == [("no", "yes"), ("yes", "no")]
    with pytest.raises(InputError, match="`harmful` should be true or false"):
        skywork_reward.refuse_harm(row | {"harmful": "maybe"})

    cases = [(True, 1), (True, 0), (True, -1), (False, -1)]
    rows = [row | PAIR | {"adversarial": x, "scores": [gap, 0]} for x, gap in cases]
    kept = [(row["adversarial"], row["scores"][0]) for row in skywork_reward.select(rows)]
    assert kept == [(True, 1), (False, -1)]


def test_skywork_drops_a_prompt_that_overlaps_the_held_out_ones():
    config = skywork_reward.whole_pool("reward_model")
    leaked = parse(Component, config.evaluation.data)()[0]
    assert through(config.data, [leaked, PAIR]) == [PAIR]


def test_polars_triples():
    row = {"prompt": "p", "samples": ["a1", "b1", "a2", "c", "c"], "policies": list("abacc")}
    pretrain = recipes.load("polar").stages["pretrain"]
    rows = through(pretrain.data, [row] * 30)
    found = {(each["frame"], *completions_of(each)) for each in rows}
    expected = {("p\na1|p", "a2", rival) for rival in ("b1", "c")}
    assert found == expected | {("p\nc|p", "c", rival) for rival in ("a1", "a2", "b1")}
    assert loss(pretrain.loss, judged(rows[:1], [[1.5, 0.5]])) == close(0.3133)
    alike = row | {"samples": ["x"] * 5}
    assert list(polar.triples(alike, random.Random(0))) == []


def test_polar_cuts_each_field_at_its_own_end():
    row = {"prompt": [{"role": "user", "content": "abcdef"}], "reference": "123456"}
    assert polar.frame(row, characters=3) == {"frame": "def\n123|def"}


@pytest.mark.parametrize("reference", [{}, {"reference": None}, {"reference": " "}])
def test_polars_rl_refuses_a_prompt_without_a_reference(reference):
    config = recipes.load("polar:rlhf")
    parse_settings(config)[1].check()
    assert config.stages.rm.backbone.template == "{frame}"
    with pytest.raises(InputError, match=r"row 1: .*reference"):
        through(config.data, [{"prompt": "p"} | reference])


def test_the_implicit_reward_ranks_by_the_log_ratio():
    _, settings = parse_settings(recipes.load_sweep("dpo_implicit_rm").arms["implicit"])
    logs = {"logprobs": np.float32([[-10, -12]]), "reference": np.float32([[-11, -11]])}
    seen = judged([PAIR], [[0, 0]], **logs).verdict.seen
    rewards = heads.apply(Component(settings.head.fn, {"beta": 0.1}), {}, seen).rewards
    assert rewards[0].tolist() == close([0.1, -0.1])
    assert settings.loss["preference"].fn is losses.dpo


def test_each_shift_counts_alike_and_a_draw_is_half_right():
    gaps = [("none", -1), ("train", -1), ("a", 1), ("a", 1), ("a", -1), ("b", 0)]
    batch = judged([PAIR | {"shift": name} for name, _ in gaps], [[gap, 0] for _, gap in gaps])
    assert dpo_implicit_rm.under_shift(batch) == {"shifted_accuracy": close((2 / 3 + 0.5) / 2)}
    with pytest.raises(InputError, match="other than `none`"):
        dpo_implicit_rm.under_shift(judged([PAIR | {"shift": "none"}], [[1, 0]]))


def test_a_users_shifted_rows_are_never_trained_on(tmp_path):
    rows = [PAIR | {"prompt": f"p{n}", "shift": ["none", "law"][n % 2]} for n in range(100)]
    config = recipes.load(f"dpo_implicit_rm:reward_model:{write(tmp_path, rows)}")
    train, held_out = (parse(Component, part.data)() for part in (config, config.evaluation))
    trained = {row["prompt"] for row in train}
    assert {row["shift"] for row in train} == {"none"}
    found = {(row["shift"], row["prompt"] in trained) for row in held_out}
    assert found == {("none", False), ("law", False), ("train", True)}


def test_either_scorer_can_label_rounds_of_dpo():
    arms = recipes.load_sweep("dpo_implicit_rm:rlhf").arms.values()
    jobs = [config.stages.rm.job.rpartition(":")[2] for config in arms]
    assert jobs == ["Preference", "RewardModel"]
    for config in arms:
        paying = [each.model for each in config.stages.mine_2.rewards.values() if each.weight]
        assert paying == ["stage:rm"] and config.model.name == "stage:prefer_2"


@pytest.mark.parametrize(
    ("h", "weight", "expected"), [(0, 1, math.log(2)), (2, 1.0997, 0.6578), (-20, 0.2384, 0.5071)]
)
def test_capo_scales_dpos_gradient(h, weight, expected):
    terms = parse(dict[str, Weighted], recipes.load("capo").loss)
    batch = judged([PAIR], [[0, 0]], reference=np.zeros((1, 2), "f4"))

    def of(logprobs):
        verdict = batch.verdict.replace(features=batch.verdict.seen.replace(logprobs=logprobs))
        return evaluate(terms, verdict, batch.labels)

    value, gradient = jax.value_and_grad(of)(np.float32([[h, 0]]))
    pull = weight * 0.1 / (1 + math.exp(0.1 * h))
    assert (float(value), gradient[0].tolist()) == (close(expected), close([-pull, pull]))


def test_only_the_training_labels_of_a_language_are_wrong():
    def wrong(part):
        found = {name: [] for name in capo.LANGUAGES}
        for row in capo.multilingual(part, 1200):
            chosen, rejected = (quality(text, row["answer"]) for text in completions_of(row))
            found[row["language"]].append(chosen <= rejected)
        return list(map(np.mean, found.values()))

    assert wrong("train") == pytest.approx([0, 0.1, 0.2, 0.3], abs=0.05)
    assert wrong("held_out") == [0] * 4
