import json

import pytest

from rlx import score, use
from rlx.errors import InputError

ROWS = [
    {"completion": "27 * 2 = 54", "answer": "54"},
    {"completion": "\\boxed{7}", "answer": "007"},
    {"completion": "No idea.", "answer": "3"},
]

PLUGIN = """
from ml_collections import ConfigDict
from rlx import rewards
from rlx.config import use, weighted

def tenth(completion, answer, scale=0.1):
    return None if "idea" in completion else scale / int(answer[0])

def batch(completions, scale=1.0, **kwargs):
    return [scale * len(completion) for completion in completions]

def tokens(completions, completion_ids):
    return [len(ids) for ids in completion_ids]

def get_config(weight="0.25"):
    ended = use(rewards.finished, weight=float(weight))
    return ConfigDict({"rewards": weighted(correct=rewards.math, ended=ended)})
"""


def has_word(completion, word, pay=1.0):
    return pay * (word in completion)


def echoes(completion, prompt):
    return float(completion == prompt)


@pytest.fixture
def write(tmp_path):
    def write(rows):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    return write


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return str(tmp_path / "mine.py")


def totals(*args, **kwargs):
    return [result["reward"] for result in score(*args, workers=0, **kwargs)]


def test_one_result_a_row_in_order(write):
    results = score("math", write(ROWS * 400))
    assert results == [{"reward": 1}, {"reward": 1}, {"reward": 0}] * 400


def test_a_spreadsheet_scores_like_json(tmp_path):
    path = tmp_path / "rows.csv"
    lines = ["Completion;Gold", *(f"{row['completion']};{row['answer']}" for row in ROWS)]
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert totals("math", str(path), columns={"answer": "Gold"}) == [1, 1, 0]


def test_options_are_read_as_typed(write):
    assert totals("math", write(ROWS), options={"strict": "true"}) == [0, 1, 0]
    with pytest.raises(InputError, match="Did you mean 'strict'"):
        totals("math", write(ROWS), options={"strikt": "true"})


def test_a_users_function_and_the_reasons_for_no_score(write, plugin):
    scored, failed, unscored = score(f"{plugin}:tenth", write(ROWS), options={"scale": "0.5"})
    assert scored == {"reward": 0.1}
    assert failed["reward"] is None
    assert "ZeroDivisionError" in failed["reason"]
    assert unscored == {"reward": None, "reason": "tenth: it gave no score"}


def test_a_function_scores_rows_that_are_in_memory():
    rows = [{"Completion": "abc", "Word": "b"}, {"Completion": "abc"}]
    results = score(has_word, rows, options={"pay": 2.5}, workers=0)
    assert results[0] == {"reward": 2.5}
    assert results[1]["reason"].startswith("row 2: ")
    for rows in ([], ["abc"]):
        with pytest.raises(InputError, match="each a dict"):
            score(has_word, rows)
    with pytest.raises(InputError, match="Give its settings as `options`"):
        score(use(has_word, pay=2.5), ROWS)


def test_a_template_makes_the_prompt():
    rows = [{"completion": "Say 4.", "n": 4}]
    assert totals(echoes, rows, template="Say {n}.") == [1]


def test_a_batch_function_is_adapted(write, plugin):
    assert totals(f"{plugin}:batch", write(ROWS), options={"scale": 2}) == [22, 18, 16]


def test_a_config_gives_the_weighted_sum_and_its_channels(write, plugin):
    file = write([ROWS[0], {**ROWS[1], "finished": "False"}])
    assert score(plugin, file, workers=0) == [
        {"reward": 1.25, "channels": {"correct": 1, "ended": 1}},
        {"reward": 1, "channels": {"correct": 1, "ended": 0}},
    ]
    assert totals(f"{plugin}:0.5", file, options={"correct.strict": "true"}) == [0.5, 1]


def test_a_channel_of_weight_0_cannot_void_the_sum(write, plugin):
    options = {"ended.fn": f"{plugin}:tenth", "ended.weight": "0"}
    assert totals(plugin, write(ROWS[2:]), options=options) == [0]


def test_a_length_is_read_if_given_and_never_made_up(write, plugin):
    rows = [{"completion": "a", "length": "7", "finished": "last May"}, {"completion": "a"}]
    assert totals(f"{plugin}:tokens", write(rows)) == [7, None]


def test_messages_may_be_a_cells_text_and_may_call_tools(write):
    said = [{"role": "assistant", "content": "Paris"}]
    rows = [{"completion": form(said), "answer": "Paris"} for form in (list, json.dumps, repr)]
    assert totals("exact_match", write(rows)) == [1, 1, 1]
    call = {"name": "f", "arguments": '{"x": 1}'}
    called = [{"role": "assistant", "content": "", "tool_calls": [{"function": call}]}]
    rows = [{"completion": called, "calls": calls} for calls in ([call], [])]
    assert totals("tool_calls", write(rows)) == [1, 0]


def test_a_bad_row_keeps_its_place(write):
    as_messages = {"completion": [{"role": "assistant", "content": "4"}], "answer": 4}
    rows = [{"completion": "4"}, as_messages, {"completion": None, "answer": 4}, ROWS[2]]
    results = score("math", write(rows), workers=0)
    assert [result["reward"] for result in results] == [None, 1, None, 0]
    assert "line 1" in results[0]["reason"]
    assert "'answer'" in results[0]["reason"]
    assert "line 3" in results[2]["reason"]


@pytest.mark.parametrize(
    ("reward", "row", "message"),
    [
        ("math", {"completions": "4", "answer": 4}, "line 1.*'completion'"),
        ("math", {"completion": "4", "answers": 4}, "Did you mean 'answers'"),
        ("length_penalty", {"completion": "4"}, "'length'"),
        ("maths", {"completion": "4"}, "Did you mean 'math'"),
        ("missing.py:reward", {"completion": "4"}, "no file missing.py"),
    ],
)
def test_a_file_or_reward_that_cannot_work_is_refused(write, reward, row, message):
    with pytest.raises(InputError, match=message):
        totals(reward, write([row, row]))
