"""The shipped recipes on their real data and tokenizer, up to the first compilation."""

import contextlib

import pytest

from rlx import recipes, testbed
from rlx.jobs.base import parse_settings
from rlx.rewards import Sample


@pytest.mark.parametrize(
    ("name", "held_out", "column", "right", "wrong"),
    [
        ("gsm8k", 32, "answer", ["So it is\n#### 72", "She sold 72 clips."], "#### 48"),
        ("banking77", 160, "category", ["Exchange."], "exchange or pin"),
    ],
)
def test_a_recipe_reads_its_data(
    name, held_out, column, right, wrong, public_data, smollm, toy_config
):
    config = recipes.load(f"{name}:{public_data / name}")
    config.model.name = str(smollm)
    kind, settings = parse_settings(config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        job.survey()
        row = job.feed.stream.rows[0]
        grades = job.actor.grader.grade([Sample(row, text, True, 1) for text in (*right, wrong)])
    assert grades["correct"].values.tolist() == [1] * len(right) + [0], row[column]
    assert len(job.held_out.tokens) == held_out


def test_held_out_arithmetic_is_right_and_shares_no_pair_of_numbers():
    pairs = {}
    for part in ("train", "held_out"):
        sums = {
            row["prompt"][len("What is ") : -1]: row["answer"] for row in testbed.arithmetic(part)
        }
        assert all(str(eval(text)) == answer for text, answer in sums.items())
        pairs[part] = {frozenset(text.split()[::2]) for text in sums}
    assert len(pairs["held_out"]) > 20
    assert not pairs["train"] & pairs["held_out"]
