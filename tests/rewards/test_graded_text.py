"""Partial credit for numbers, words and worked solutions."""

import pytest

from rlx.config import Component
from rlx.errors import InputError
from rlx.rewards import (
    Grader,
    closeness,
    key_steps,
    numbered_steps,
    steps_then_answer,
    unigram_overlap,
)


@pytest.mark.parametrize(
    ("given", "answer", "score"),
    [
        ("100", 100, 1.5),
        ("90", 100, 1.4),
        ("149", 100, 1.01),
        ("150", 100, 0),
        ("50", 100, 0),
        ("many", 100, 0),
        ("", 100, 0),
        ("0", "0", 1.5),
        ("0.001", "0", 0),
        ("-90", "-100", 1.4),
        ("90", "-100", 0),
        ("$1,100", "So 10 * 100.\n#### 1,000", 1.4),
        ("100 or 90", 100, 1.4),
        ("100 or 300", 100, 0),
        ("9e99", "1e-99", 0),
    ],
)
def test_closeness(given, answer, score):
    reply = f"<think>Perhaps 100.</think><answer>{given}</answer>"
    assert closeness(reply, answer) == pytest.approx(score)


def test_the_options_of_closeness():
    assert closeness("about 95", 100, tolerance=0.1, best=1.0) == pytest.approx(0.95)
    assert closeness("about 90", 100, tolerance=0.1, best=1.0) == 0
    assert closeness("about 100", 100, strict=True) == 0


# From sacrebleu 2.6.0 (BLEU of order 1, unsmoothed) and rouge-score 0.1.2 (ROUGE-1's F).
@pytest.mark.parametrize(
    ("given", "answer", "bleu", "rouge"),
    [
        ("the cat sat", "the cat sat on the mat", 0.367879, 0.666667),
        ("the the the the the the the", "the cat is on the mat", 0.285714, 0.307692),
        ("mass in the left upper lobe of a lung", "a mass in the right lung", 0.555556, 0.666667),
        ("dog", "cat", 0, 0),
    ],
)
def test_unigram_overlap_agrees_with_the_usual_libraries(given, answer, bleu, rouge):
    assert unigram_overlap(given, answer) == pytest.approx((bleu + rouge) / 2, abs=1e-6)


def test_unigram_overlap_takes_the_worst_reply_and_the_best_reference():
    assert unigram_overlap("I see a dog.\nAnswer: A Cat.", ["dog", "a cat"]) == 1
    assert unigram_overlap("Answer: cat\nAnswer: dog", "cat") == 0
    assert unigram_overlap("", "cat") == 0


@pytest.mark.parametrize(
    ("text", "keys", "share"),
    [
        ("The RADIUS is 3", ["radius is 3", "area"], 0.5),
        ("half of it, half of it", [["1/2", "half"], "third"], 0.5),
        ("2 * 500 = $1,000.00.", ["2*500=1000"], 1),
        ("0.50*4=2", [".5*4=2"], 1),
        ("10*0=0.0", ["10*0=0"], 1),
        ("12*3=6 2*3=60 2*3=6.5", ["2*3=6"], 0),
        ("a b", '["a", "c"]', 0.5),
        ("anything", [], 0),
        ("anything", "", 0),
    ],
)
def test_key_steps(text, keys, share):
    assert key_steps(text, keys) == share


def test_key_steps_are_sought_between_the_marks():
    assert key_steps("x <1> y <2> z", ["x", "y", "z"], after="<1>", before="<2>") == 1 / 3
    assert key_steps("x y z", ["x"], after="<1>") == 0


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("Plan Step 1: a Step 2: b #### 3", 1),
        ("Step 1: a Step 2: b #### 3", 0),
        ("Plan Step 2: b #### 3", 0),
        ("Plan Step 2: b Step 1: a #### 3", 0),
        ("Plan Step 1: a Step 1: a #### 3", 0),
        ("Plan Step 1: a #### 3 Step 2: b #### 3", 0),
        ("Plan Step 1: a", 0),
        ("Plan #### 3", 0),
    ],
)
def test_numbered_steps(reply, score):
    assert numbered_steps(reply, headings=("Plan",)) == score


@pytest.mark.parametrize(
    ("steps", "fewest", "score"),
    [
        (["a\n", "#### 3\n"], 1, 1),
        (["a\n", "#### 3"], 2, 0),
        (["\n", "#### 3"], 1, 0),
        (["#### 3"], 0, 1),
        (["a\n", "#### "], 1, 0),
        (["a\n", "#### 3\n", "b"], 1, 0),
        (["a\n", "#### 3 #### 4"], 1, 0),
        ([], 0, 0),
    ],
)
def test_steps_then_answer(steps, fewest, score):
    assert steps_then_answer(steps, fewest=fewest) == score


@pytest.mark.parametrize(
    ("reward", "options", "row", "message"),
    [
        (closeness, {}, {"answer": "x + 1"}, "one plain number"),
        (closeness, {"tolerance": 2.0}, {}, "at most `best`"),
        (unigram_overlap, {}, {"answer": ""}, "should be a text"),
        (key_steps, {}, {"keys": "2*3=6"}, "list of texts"),
        (key_steps, {}, {"keys": ["a", " "]}, "list of texts"),
        (numbered_steps, {"step": "Step"}, {}, "where the number goes"),
        (steps_then_answer, {"mark": ""}, {}, "must not be empty"),
    ],
)
def test_bad_options_and_columns_are_refused(reward, options, row, message):
    with pytest.raises(InputError, match=message):
        Grader({"r": Component(reward, options)}, workers=0).check(row)
