import pytest

from rlx import InputError, data
from rlx.data import solutions

STEPS = {"steps": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("row", "labels", "first"),
    [
        ({"completions": ["a", "b"], "labels": [True, False]}, [1, 0], 1),
        ({"steps": '["a", 2]', "labels": '["TRUE", 0.25]'}, [1, 0.25], 1),
        (STEPS | {"labels": [None, 1, None]}, [None, 1, None], -1),
        (STEPS | {"label": 1}, [1, 0, None], 1),
        (STEPS | {"label": "2.0"}, [1, 1, 0], 2),
        (STEPS | {"label": -1}, [1, 1, 1], -1),
        (STEPS | {"mistake_index": 0}, [0, None, None], 0),
        (STEPS | {"mistake_index": None}, [1, 1, 1], -1),
        (STEPS, [None] * 3, None),
    ],
)
def test_layouts(row, labels, first):
    assert (solutions.step_labels(row), solutions.first_error(row)) == (labels, first)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (STEPS | {"labels": [1, 0]}, "a list of 3"),
        (STEPS | {"labels": [1, 0, -1]}, "from 0 to 1, not -1"),
        (STEPS | {"label": 3}, "from 0 to 2"),
        (STEPS | {"label": True}, "goes in `final_answer_correct`"),
        (STEPS, "The loss needs `labels`"),
        ({"steps": []}, "one or more texts"),
        ({"steps": ["a", None]}, "one or more texts"),
        ({"completion": "a\nb"}, "in_steps"),
    ],
)
def test_bad_rows(row, cause):
    with pytest.raises(InputError, match=cause):
        solutions.labels_of(row, needed=True)


@pytest.mark.parametrize(
    ("kind", "eta", "expected"),
    [
        *[("hard", 1, 1), ("soft", 1, 0.25), ("regularized", 0, 0.25), ("regularized", 1e5, 1)],
        *[("regularized", 1, 0.3574), ("regularized", 5, 0.7267), ("regularized", -5, 0.0571)],
    ],
)
def test_labels_from_counts(kind, eta, expected):
    row = {"steps": [*"abcd"], "successes": [2, 0, 8, 0], "trials": [8, 8, 8, 0]}
    (found,) = solutions.relabel([row], kind, eta)
    assert found["labels"] == [pytest.approx(expected, abs=1e-4), 0, 1, None]


def test_whole_completions_become_solutions():
    row = {"prompt": "q", "completions": ["a;b", "", "c"], "scores": [1, 0.5, None]}
    assert list(solutions.in_steps([row], ";")) == [
        {"prompt": "q", "steps": ["a;", "b"], "final_answer_correct": True},
        {"prompt": "q", "steps": [""], "final_answer_correct": False},
    ]


@pytest.mark.parametrize(
    ("file", "column", "template"),
    [
        ("processbench/math.json", "label", None),
        ("mr_gsm8k/processed_test.json", "label", None),
        ("bigbench_mistake/word_sorting.jsonl", "mistake_index", "{input}"),
    ],
)
def test_the_public_sets_read(file, column, template, public_data):
    rows = list(data.load(str(public_data / file), template=template))
    stated = [-1 if row[column] is None else row[column] for row in rows]
    assert list(map(solutions.first_error, rows)) == stated and len(set(stated)) > 3


def test_the_lines_of_a_cell_are_steps_but_broken_json_is_not():
    assert solutions.steps_of({"steps": "1;\r\n\r\n=3\n"}) == ["1;", "=3"]
    with pytest.raises(InputError, match="such as"):
        solutions.steps_of({"steps": '["1;",\n"=3'})
