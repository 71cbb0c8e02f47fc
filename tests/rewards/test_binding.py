"""From a file's headings and cells to a reward's parameters."""

from typing import Optional

import pytest

from rlx import data
from rlx.config import Component
from rlx.errors import InputError
from rlx.rewards.binding import Binding


def columns(reward, row):
    return Binding("mine", Component(reward)).columns(row)


def spelt(completion, expected_result, max_words=None):
    return 0


def typed(completion, answer: int, scale: "float | None" = None, note: str | None = None):
    return 0


def test_underscores_find_spaces_and_hyphens_and_the_rows_stay_as_they_are(tmp_path):
    file = tmp_path / "tasks.csv"
    file.write_text("Tasks of May,by,me\n\nTask Text,Expected Result,Max-Words\n1+1,2,5\n")
    rows = data.load(str(file), template="{task_text}")
    assert rows.digest == data.load(str(file), template="{Task Text}").digest
    assert columns(spelt, rows[0]) == {"expected_result": "2", "max_words": "5"}


def test_the_exact_heading_wins_and_two_near_ones_are_refused():
    near = {"expected result": 1, "expected-result": 2}
    assert columns(spelt, near | {"expected_result": 3}) == {"expected_result": 3}
    with pytest.raises(InputError, match=r"'expected result' or 'expected-result'.*--column"):
        columns(spelt, near)


def test_text_becomes_the_number_that_a_parameter_asks_for():
    found = columns(typed, {"answer": " 120.0", "scale": "1e-1", "note": "7"})
    assert repr(found) == "{'answer': 120, 'scale': 0.1, 'note': '7'}"
    assert columns(typed, {"answer": "100", "scale": ""}) == {"answer": 100, "scale": None}
    with pytest.raises(InputError, match=r"takes `answer: int`, but the row has '1\.5'"):
        columns(typed, {"answer": "1.5"})


def test_a_reward_that_takes_no_reply_is_told_its_name():
    with pytest.raises(InputError, match=r"'response'.*call the parameter `completion`"):
        columns(lambda response, answer: 0, {"answer": "2"})
    with pytest.raises(InputError, match=r"lacks\. Choose from: answer.*--column gold=NAME"):
        columns(lambda completion, gold: 0, {"answer": "2"})


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (Optional[int], "3", 3),  # noqa: UP045
        (int | None, " ", None),
        (int | float, "3.5", 3.5),
        (bool, "FALSE", False),
        (list[int], "[1, 2]", [1, 2]),
        (int | str, "3", "3"),
        (list[str], "[1]", "[1]"),
    ],
)
def test_other_ways_to_ask_for_a_type(annotation, text, value):
    def reward(completion, answer: annotation): ...

    assert repr(columns(reward, {"answer": text})["answer"]) == repr(value)
