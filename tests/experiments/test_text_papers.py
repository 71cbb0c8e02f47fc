"""The papers' worked examples, through the rewards and credit chains of their experiments."""

import json
import re

import jax
import numpy as np
import pytest
from rlx.experiments.verifiers import _facts
from rlx.experiments.verifiers.stepgrpo import noted_calculations

from rlx import InputError, credit, recipes, rewards
from rlx.config import Component, Weighted, parse
from rlx.data.replies import ReplySettings, split_steps
from rlx.rewards import Grader, Sample
from rlx.rewards.protocol import is_batch
from rlx.testbed import findings
from rlx.types import Channel, Rollouts


def grade(config, row, replies):
    """The host rewards of one group, as channels."""
    members = parse(dict[str, Weighted], config.rewards)
    members = {name: member for name, member in members.items() if not is_batch(member)}
    with Grader(members, workers=0) as grader:
        grades = grader.grade(
            [Sample(row, r, True, 1, split_steps(r, config.reply.step_end)) for r in replies]
        )
    scores = {}
    for name, member in members.items():
        assert not grades[name].failed.any(), grades[name].errors
        values, listed = grades[name].values[None], None
        if member.fn is rewards.cooccurrence:
            values = np.float32(
                [[[*row, *[np.nan] * (4 - len(row))] for row in grades[name].items]]
            )
            listed = ~np.isnan(values)
        valid = np.ones((1, len(replies)), bool)
        scores[name] = Channel(np.nan_to_num(values), valid, member.weight or None, listed=listed)
    return scores


def run_credit(config, scores, replies, members=None):
    """Each character is a token."""
    rollouts = Rollouts.blank(1, 1, len(replies), max(map(len, replies)))
    mask, steps = np.array(rollouts.mask), np.array(rollouts.tokens)
    for g, reply in enumerate(replies):
        mask[0, g, : len(reply)] = True
        steps[0, g, : len(reply)] = ReplySettings(config.reply.step_end).cut(reply, reply).ids
    rollouts = rollouts.replace(mask=mask, steps=steps, lengths=mask.sum(-1))
    chain = list(parse(dict[str, Component], config.credit).values())[:members]
    return jax.jit(credit.run)(chain, scores, rollouts, credit.start(chain))[0]


def totals(config, row, replies):
    return sum((c.weight or 0) * c.values[0] for c in grade(config, row, replies).values())


@pytest.fixture
def hotpot(tmp_path):
    passages = [[f"Ann {n}", ["Ann is a painter.", " She lives in Rio."]] for n in range(25)]
    file = tmp_path / "hotpot.jsonl"
    rows = [{"question": f"Where, {n}?", "answer": "Rio", "context": passages} for n in range(5)]
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


@pytest.mark.parametrize(
    ("base", "row", "work", "bare"),
    [
        ("tiny", {"answer": "6", "digits": "321"}, "3;4;6;=", "=7"),
        (
            "gsm8k:folder",
            {"answer": "<<48/2=24>>24\n<<24-4=20>>20\n<<20*0.3=6>>6\n#### 6"},
            "48 / 2 = 24\nLess 4, and 20 x 0.3 = 6.\n#### ",
            "#### 7",
        ),
    ],
)
def test_stepgrpo_pays_two_of_three_key_steps(base, row, work, bare):
    found = totals(recipes.load(f"stepgrpo:{base}"), row, [f"{work}6", f"{work}7", bare])
    np.testing.assert_allclose(found, [2.0667, 1.0667, 0], atol=1e-4)


@pytest.mark.parametrize(("given", "total"), [(6, 2.0667), (7, 1.0667)])
def test_stepgrpo_in_the_layout_of_the_paper(given, total):
    headings, ending = ("### Image Description:", "### Rationales:"), "### The final answer is:"
    reply = (
        "### Image Description: Two rows.\n### Rationales: Multiply.\n"
        f"### Step 1: There are 2 ROWS.\n### Step 2: Each has three.\n{ending} {given}"
    )
    keys = [["two rows"], ["2 rows"], ["has 3", "has three"]]
    share = rewards.key_steps(reply, keys, after="### Step 1:", before=ending)
    valid = rewards.numbered_steps(reply, headings=headings, step="### Step {n}:", ending=ending)
    assert rewards.math(reply, 6) + 0.1 * share + valid == pytest.approx(total, abs=1e-4)


def test_stepgrpo_ranks_a_group_that_is_all_wrong():
    row, replies = {"answer": "6", "digits": "321"}, ["3;5;7;=7", "3;4;7;=7", "2;4;7;=7"]
    found = {
        name: run_credit(config, grade(config, row, replies), replies)["total"].values[0]
        for name, config in recipes.load_sweep("stepgrpo").arms.items()
    }
    np.testing.assert_array_equal(found["grpo"], 0)
    np.testing.assert_allclose([found["stepgrpo"], found["keys_only"]], [[1, 0, -1]] * 2, atol=0.01)


def test_armed_spreads_similar_scores_and_so_changes_the_advantages():
    arms = recipes.load_sweep("armed").arms
    replies = ["Answer: left rib cyst", "Answer: left lung cyst", "Answer: left lung mass"]
    scores = grade(arms["armed"], {"answer": "left lung mass"}, replies)
    assert scores["correct"].weight is None
    np.testing.assert_allclose(scores["text"].values, [[1 / 3, 2 / 3, 1]], atol=1e-6)
    scores["semantic"] = scores["text"].replace(values=np.float32([[0.88, 0.90, 0.95]]))
    adapted = run_credit(arms["armed"], scores, replies, members=1)["semantic"].values
    np.testing.assert_allclose(adapted, [[0.31, 0.5, 0.9933]], atol=1e-4)
    raw, armed = (run_credit(arm, scores, replies)["total"].values for arm in arms.values())
    assert armed[0, 2] > raw[0, 2] + 0.01


def test_corver_pays_each_sentence(hotpot):
    arms = recipes.load_sweep(f"corver:hotpotqa:{hotpot}").arms
    # Two steps of 20 characters. The first names a pair with no count, the second one with 25.
    replies = ["Ann once saw Paris. Ann in Rio\nAnswer: y", "It is far.\nAnswer: n"]
    config = arms["corver"]
    config.reply.step_end = r"\.\s"
    scores = grade(config, {"answer": "y"}, replies)
    found = run_credit(config, scores, replies)["total"].values[0]
    np.testing.assert_allclose(found[0], [0.6095] * 20 + [0.8046] * 20, atol=1e-4)
    np.testing.assert_allclose(found[1, : len(replies[1])], -0.7071, atol=1e-4)


def test_corver_sees_false_sentences_behind_a_right_answer():
    replies = ["Eva in Ufa. Ann in Rio.\nAnswer: yes", "Eva in Pau. Ann in Rio.\nAnswer: yes"]
    found = {}
    for name, config in recipes.load_sweep("corver").arms.items():
        scores = grade(config, {"answer": "yes"}, replies)
        found[name] = run_credit(config, scores, replies)["total"].values[0]
    np.testing.assert_array_equal(scores["false_sentences"].values, [[0, 1]])
    np.testing.assert_array_equal(found["grpo"], 0)
    assert found["corver"][0, 0] > 0 > found["corver"][1, 0]


def test_corver_refuses_a_base_without_a_corpus():
    with pytest.raises(InputError, match="needs a corpus"):
        recipes.load("corver:tiny:sorting")


def test_hotpotqa_passages_count_once_in_either_layout(hotpot, tmp_path):
    passages, other = recipes.find("hotpotqa").passages, tmp_path / "other.jsonl"
    assert len(list(passages(str(hotpot)))) == 25
    other.write_text(json.dumps({"context": {"title": ["T"], "sentences": [["A.", "B."]]}}))
    assert list(passages(str(other))) == ["T A. B."]
    other.write_text(json.dumps({"context": "A passage."}))
    with pytest.raises(InputError, match="line 1: `context` should list"):
        list(passages(str(other)))


def test_the_real_passages_back_their_own_sentences_and_not_a_swapped_one(public_data):
    config = recipes.load(f"hotpotqa:{public_data}/hotpotqa/hotpotqa_validate.jsonl")
    reply = "Corinne Jorry is French. Corinne Jorry is Peruvian.\nAnswer: J. Smith"
    assert len(split_steps(reply, config.reply.step_end)) == 3
    items = grade(config, {"answer": "x"}, [reply])["cooccurrence"].values
    np.testing.assert_allclose(items[0, 0, :2], [-0.1, -0.3])


@pytest.mark.parametrize("task", [_facts.couples, findings.scans])
def test_the_toy_tasks_hold_prompts_out_and_demonstrate_imperfectly(task):
    train, held_out = task("train", 300), task("held_out", 64)
    assert (len(train), len(held_out)) == (300, 64)
    assert not {row["prompt"] for row in train} & {row["prompt"] for row in held_out}

    def accuracy(rows):
        return np.mean([rewards.exact_match(row["completion"], row["answer"]) for row in rows])

    assert 0.4 < accuracy(train) < 0.75
    assert accuracy(task("train", 50, slips=0.0)) == 1


def test_noted_calculations():
    keys = noted_calculations("<<-5=-5>>-5, <<6*2=12>>12, again <<6*2=12>>12, <<12/4=3>>3\n#### 3")
    assert [spellings[0] for spellings in keys] == ["6*2=12", "12/4=3"]
    assert rewards.key_steps(r"$6 \times 2 = 12$ and 12 ÷ 4 = 3", keys) == 1


def test_gsm8k_solutions_without_their_notes_still_hold_most_of_their_key_steps(public_data):
    lines = (public_data / "gsm8k/test.jsonl").read_text().splitlines()[:200]
    solutions = [json.loads(line)["answer"] for line in lines]
    keys = [noted_calculations(solution) for solution in solutions]
    prose = [re.sub("<<.*?>>", "", solution) for solution in solutions]
    assert (
        sum(map(rewards.key_steps, prose, keys)) / 200 > 0.5
    )  # The rest put units inside the sums.
    assert sum(map(rewards.key_steps, prose[1:], keys)) / 200 < 0.01
