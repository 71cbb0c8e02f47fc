"""`load`: templates, prompt layouts, `columns`, `where` and the held-out split."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlx import data
from rlx.config import Component, dump, override, parse, use
from rlx.errors import InputError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_rows(rows, **options):
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return data.load("a.jsonl", **options)

    return from_rows


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


SYSTEM = {"role": "system", "content": "Be brief."}
HISTORY = [user("Hi"), assistant("Hello"), user("2+2?")]
PAIR = {"chosen": "4", "rejected": "5"}


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("Q: {question}", "Q: Is {answer} in {1}?"),
        ("{Question} {n} {Two Words} {meta.tags.1}", "Is {answer} in {1}? 7 two b"),
        (r"{n}. Use \boxed{}.", r"7. Use \boxed{}."),
        (r"{n}. Use \boxed{answer}.", r"7. Use \boxed{answer}."),
        (r"{n}: \frac{a}{n} \sqrt[3]{n} 2^{10} \{n\}", r"7: \frac{a}{n} \sqrt[3]{n} 2^{10} \{n\}"),
        (r"\boxed{\text{answer}} {n}", r"\boxed{\text{answer}} 7"),
        ('{n} as {"a": {"b": 1}}', '7 as {"a": {"b": 1}}'),
        (r"{n} \boxed{{}} {{n}} \boxed{{{n}}}", r"7 \boxed{} {n} \boxed{7}"),
        (r"Q:\n{n}", r"Q:\n7"),
        ("{n}{nothing}", "7"),
    ],
)
def test_templates(load, template, prompt):
    row = {
        "question": "Is {answer} in {1}?",
        "answer": "SECRET",
        "n": 7,
        "two words": "two",
        "meta": {"Tags": ["a", "b"]},
        "nothing": None,
    }
    assert list(load([row], template=template)) == [{**row, "prompt": prompt}]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "2+2?"}, {"prompt": "2+2?"}),
        ({" Question": "2+2?", "Answer ": "007"}, {"prompt": "2+2?", "answer": "007"}),
        ({"problem": "2+2?"}, {"prompt": "2+2?"}),
        ({"prompt": HISTORY}, {"prompt": HISTORY}),
        ({"prompt": json.dumps(HISTORY)}, {"prompt": HISTORY}),
        ({"prompt": repr(HISTORY)}, {"prompt": HISTORY}),
        ({"prompt": repr(HISTORY).replace("}, ", "}\n ")}, {"prompt": HISTORY}),
        ({"question": [HISTORY]}, {"prompt": HISTORY}),
        ({"prompt": [{"Role": "User", "content": "?"}]}, {"prompt": [user("?")]}),
        ({"prompt": "2+2?", "completion": 4}, {"prompt": "2+2?", "completion": "4"}),
        ({"prompt": HISTORY, "completion": [assistant("4")]}, {"completion": "4"}),
        ({"prompt": "?", "completion": HISTORY[1:]}, {"completion": HISTORY[1:]}),
        ({"messages": HISTORY}, {"prompt": HISTORY}),
        ({"messages": [*HISTORY, assistant("4")]}, {"prompt": HISTORY, "completion": "4"}),
        (
            {"prompt": "Hi", "messages": [*HISTORY, assistant("4")]},
            {"prompt": HISTORY, "completion": "4"},
        ),
        ({"prompt": "?", "chosen": "It is 4", "rejected": "It is 5"}, {"chosen": "It is 4"}),
        (
            {"prompt": HISTORY, "chosen": [assistant("4")], "rejected": [assistant("5")]},
            {"prompt": HISTORY, **PAIR},
        ),
        (
            {"chosen": [*HISTORY, assistant("4")], "rejected": [*HISTORY, assistant("5")]},
            {"prompt": HISTORY, **PAIR},
        ),
        (
            {
                "prompt": "?",
                "chosen": [user("?"), assistant("4")],
                "rejected": [user("?"), assistant("4")],
            },
            {"prompt": [user("?")], "chosen": "4", "rejected": "4"},
        ),
        (
            {"chosen": "Two and two is four", "rejected": "Two and two is five"},
            {"prompt": "Two and two is", "chosen": " four", "rejected": " five"},
        ),
        (
            {
                name: f"\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: 2+2?\n\nAssistant: It is {n}"
                for name, n in PAIR.items()
            },
            {"prompt": HISTORY, "chosen": "It is 4", "rejected": "It is 5"},
        ),
    ],
)
def test_prompt_layouts(load, row, expected):
    (found,) = load([row])
    assert {name: found[name] for name in expected} == expected


def test_messages_from_parquet_lose_the_nulls_that_arrow_adds(tmp_path):
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "add"}]}
    pq.write_table(pa.Table.from_pylist([{"messages": [user("?"), call]}]), tmp_path / "a.parquet")
    (row,) = data.load(tmp_path / "a.parquet")
    assert (row["prompt"], row["completion"]) == ([user("?")], [call])


def test_a_system_message_goes_first(load):
    rows = load([{"prompt": "?"}, {"prompt": HISTORY}], system="Be brief.")
    assert [row["prompt"] for row in rows] == [[SYSTEM, user("?")], [SYSTEM, *HISTORY]]


def test_columns_may_swap_and_reach_into_nested_values(load):
    row = {"Text": "?", "a": 1, "b": 2, "reward_model": {"ground_truth": "007"}}
    columns = {"prompt": "Text", "a": "b", "b": "a", "Answer": "reward_model.ground_truth"}
    (found,) = load([row], columns=columns)
    assert [found[name] for name in ("prompt", "a", "b", "answer")] == ["?", 2, 1, "007"]


def test_where_needs_every_column_to_match_and_ignores_types(load):
    levels = [5, "5", 5.0, " 5", 50, "05", 3, 5]
    rows = [{"prompt": str(n), "level": level, "ok": n < 7} for n, level in enumerate(levels)]
    kept = load([{"level": 1, "ok": True}, *rows], where={"Level": [5, "3"], "ok": "TRUE"})
    assert [row["prompt"] for row in kept] == ["0", "1", "2", "3", "6"]
    assert data.locate(kept, 4) == "a.jsonl, line 8"


ONE = [{"question": "?", "kind": "change_pin"}]
TWO = [*ONE, {"question": "!", "kind": "other"}]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ONE, {"template": "{qestion}"}, "line 1: .* no column 'qestion'. Did you mean 'question'"),
        ([*ONE, {"kind": "x"}], {"template": "{question}"}, "a.jsonl, line 2: .* no column"),
        ([*ONE, {"question": None}], {"template": "Q: {question}"}, "line 2: .* question is empty"),
        (ONE, {"template": "{{question}}"}, "every prompt would be the same"),
        (ONE, {"template": "{question} \boxed{}"}, "write a raw string"),
        (ONE, {"columns": {"answer": "knd"}}, "no column 'knd'. Did you mean 'kind'"),
        (ONE, {"columns": {"answer": "kind.x"}}, "'kind' has nothing under it"),
        (ONE, {"where": {"knd": "x"}}, "no column 'knd'. Did you mean 'kind'"),
        (TWO, {"where": {"kind": ["other", "changepin"]}}, "Did you mean 'change_pin'"),
        (TWO, {"where": {"kind": "other", "question": "?"}}, "meets all the conditions"),
        ([{"id": 1, "text": "A long one"}], {}, r"line 1: there is no prompt.*text.*--template"),
        ([*ONE, {"question": " "}], {}, "line 2: the prompt is empty"),
        ([{"messages": [assistant("4")]}], {}, "the prompt is empty"),
        ([{"messages": "Hi"}], {}, "should be a list"),
        ([{"prompt": ["Hi"]}], {}, "item 1 of `prompt` should be a message"),
        ([{"prompt": [{"role": "usr", "content": "?"}]}], {}, "Did you mean 'user'"),
        ([PAIR], {}, "do not start alike"),
        ([{"prompt": [SYSTEM, user("?")]}], {"system": "Hm."}, "has a system message already"),
        (TWO, {"held_out": 10}, "is a share"),
        (TWO, {"part": "held_out"}, "needs a share"),
        (TWO, {"held_out": 0.5, "part": "test"}, "no part 'test'"),
        (ONE * 5, {"held_out": 0.5}, "too few distinct prompts"),
    ],
)
def test_load_itself_refuses_bad_input(load, rows, options, message):
    with pytest.raises(InputError, match=message):
        load(rows, **options)


def test_the_columns_asked_for_tell_the_header_from_a_title(tmp_path):
    (tmp_path / "a.csv").write_text("Export, March\nText,Label\nWhy?,x\n")
    (row,) = data.load(tmp_path / "a.csv", template="{text}", columns={"answer": "label"})
    assert (row["prompt"], row["answer"]) == ("Why?", "x")


REPEATED = [{"question": f"Q{n % 100}", "id": n, "odd": n % 2} for n in range(200)]


def questions(rows):
    return {row["question"] for row in rows}


def test_the_held_out_split_keeps_every_row_and_never_shares_a_prompt(load):
    train, held = (load(REPEATED, held_out=0.1, part=part) for part in ("train", "held_out"))
    assert sorted(row["id"] for row in [*train, *held]) == list(range(200))
    assert len(questions(held)) == 10
    assert not questions(train) & questions(held)
    assert data.locate(held, 3) == f"a.jsonl, line {held[3]['id'] + 1}"


def test_the_held_out_split_ignores_order_wording_and_filters(load):
    def held(rows=REPEATED, **options):
        return questions(load(rows, held_out=0.2, part="held_out", **options))

    assert held(REPEATED[::-1]) == held(template="Solve {question}", system="Hm.") == held()
    assert held(where={"odd": 0}) | held(where={"odd": 1}) == held()


def test_a_config_can_name_load_and_override_its_options(load):
    load(TWO)
    config = use(data.load, path="a.jsonl", columns={"answer": "kind"}, where={"kind": ["x"]})
    override(config, {"template": "{question}", "where.kind": '["other"]'})
    component = parse(Component, json.loads(json.dumps(dump(parse(Component, config)))))
    assert [(row["prompt"], row["answer"]) for row in component()] == [("!", "other")]


def test_four_intents_of_banking77(public_data):
    intents = ["lost_or_stolen_card", "exchange_rate", "change_pin", "request_refund"]
    rows = data.load(
        f"{public_data}/banking77@test",
        template="{text}",
        columns={"answer": "category"},
        where={"category": intents},
    )
    assert Counter(row["answer"] for row in rows) == dict.fromkeys(intents, 40)


def test_an_index_in_brackets_is_not_left_in_the_prompt(load):
    with pytest.raises(InputError, match=r"no column 'choices\[0\]'"):
        load([{"question": "?", "choices": ["a"]}], template="{question} {choices[0]}")


def test_parquets_bytes_are_text_and_its_nan_is_null(tmp_path):
    pq.write_table(pa.table({"q": ["é".encode()], "x": [float("nan")]}), tmp_path / "a.parquet")
    assert data.load(str(tmp_path / "a.parquet"), template="{q}{x}")[0]["prompt"] == "é"
