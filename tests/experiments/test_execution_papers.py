"""The papers whose verifiers run or parse a reply, and the recipes that they build on."""

import ast
import contextlib
import functools
import json
import sqlite3

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rlx.experiments.verifiers import _straight_lines

from rlx import credit, recipes, rewards
from rlx.config import Component, resolve
from rlx.data import datasets
from rlx.errors import InputError
from rlx.rewards import Grader, Sample
from rlx.sandbox.anchors import with_anchors
from rlx.sandbox.tracing import traces
from rlx.testbed import expressions, tables, toolbox
from rlx.types import Channel, Rollouts


def component(section):
    options = {key: value for key, value in section.items() if key not in ("fn", "weight")}
    return Component(resolve(section.fn), options, section.get("weight"))


def reward(config, row, completion):
    """The weighted sum that the config trains on."""
    counting = {name: component(each) for name, each in config.rewards.items() if each.weight}
    with Grader(counting, workers=0) as grader:
        grades = grader.grade([Sample(row, completion, True, 1)])
    return sum(counting[name].weight * each.values[0] for name, each in grades.items())


def advantages(config, correct, name, items, steps, listed=None):
    """Of one group, by the config's own chain and weights."""
    steps, items = jnp.array([steps]), jnp.array([items], float)
    valid = jnp.ones(steps.shape[:2], bool)
    listed = jnp.ones(items.shape, bool) if listed is None else jnp.array([[listed]]) & (items >= 0)
    rollouts = Rollouts.blank(1, 1, *steps.shape[1:])
    rollouts = rollouts.replace(mask=steps >= 0, steps=jnp.maximum(steps, 0))
    scores = {
        "correct": Channel(jnp.array([correct], float), valid, config.rewards.correct.weight),
        name: Channel(items, valid, config.rewards[name].weight, listed=listed),
    }
    chain = list(map(component, config.credit.values()))
    found, _ = jax.jit(functools.partial(credit.run, chain))(scores, rollouts, credit.start(chain))
    return found["total"].values[0]


@pytest.fixture
def spider(tmp_path):
    names = ["one", "two"]
    for name in names:
        (tmp_path / "database" / name).mkdir(parents=True)
        path = tmp_path / "database" / name / f"{name}.sqlite"
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(
                "CREATE TABLE t (letter, \"its place\"); INSERT INTO t VALUES ('a', 1), ('b', 2)"
            )
    rows = [{"db_id": n, "question": q, "query": "SELECT * FROM t"} for n in names for q in "AB"]
    (tmp_path / "dev.json").write_text(json.dumps(rows))
    return tmp_path


def test_think2sql_pays_for_half_of_the_rows(spider):
    sparse, dense = recipes.load_sweep(f"think2sql:spider:{spider}").arms.values()
    row = component(dense.data)()[0]
    reply = "<think>One row.</think><answer>SELECT * FROM t LIMIT 1</answer>"
    assert reward(dense, row, reply) == pytest.approx(0.6833, abs=1e-4)
    assert reward(sparse, row, reply) == pytest.approx(0.05)


def test_toolrl_pays_for_one_value_of_two():
    coarse, fine = recipes.load_sweep("toolrl:bfcl:unread").arms.values()
    row = {"calls": [{"name": "get", "parameters": {"city": "Paris", "unit": "C"}}]}
    right = f"<think>Look.</think><tool_call>\n{json.dumps(row['calls'][0])}\n</tool_call>"
    nearly, talk = right.replace('"C"', '"F"'), "<think>No.</think><response>Warm.</response>"
    assert [reward(fine, row, reply) for reply in (right, nearly, talk)] == [4, 1 + 1.5, -3]
    assert [reward(coarse, row, reply) for reply in (right, nearly, talk)] == [4, 1 - 3, -3]
    assert [reward(fine, {"calls": []}, reply) for reply in (right, talk)] == [0, 1]


def test_verpo_favours_the_rare_test():
    config, steps = recipes.load("verpo"), [[0]] * 4
    found = advantages(config, [0] * 4, "tests", [[1, 1, 0]] * 3 + [[0, 0, 1]], steps)
    np.testing.assert_allclose(found, [-0.0958] * 3 + [0.2874], atol=1e-4)
    # Both tests have the pass rate 1/4, so together they weigh exp(-1/2).
    found = advantages(config, [1, 0, 0, 0], "tests", [[1, 1]] + [[0, 0]] * 3, steps)
    np.testing.assert_allclose(found, (0.95 + np.exp(-0.5)) * (np.eye(4)[0] - 0.25), atol=1e-5)


def test_stepcodereasoner_gives_each_step_its_own_advantage():
    config, z = recipes.load("stepcodereasoner"), 0.7071
    states = [[1, 1, 0, 1], [1, 0, 0, 1]]  # The last is padding.
    steps = [[0, 0, 1, 2, 3, 3], [0, 1, 1, 2, 3, -1]]
    found = advantages(config, [0, 1], "states", states, steps, [True] * 3 + [False])
    expected = [[0.45, 0.45, 1.0071, 0, -z, -z], [0.3, -z, -z, 0, z, 0]]
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_stepcodereasoner_charges_a_skipped_state_to_the_answer():
    config, z = recipes.load("stepcodereasoner"), 0.7071
    found = advantages(config, [1, 1], "states", [[1, 1], [1, 0]], [[0, 1, 2], [0, 1, 1]])
    np.testing.assert_allclose(found, [[0.6, z + 0.3, 0], [0.3, -z, -z]], atol=2e-4)


@pytest.mark.parametrize(
    ("name", "flawless"),
    [
        ("tiny_sql", {"slips": 0}),
        ("tiny_tools", {"slips": 0}),
        ("tiny_code", {"slips": 0, "omissions": 0}),
        ("traces", {"slips": 0}),
    ],
)
def test_a_toy_can_be_solved_within_its_limit_and_its_demonstrations_are_flawed(name, flawless):
    config = _straight_lines.recipe("tiny") if name == "traces" else recipes.load(name)
    task = component(config.data)
    perfect = task(count=40, **flawless)
    assert all(reward(config, row, row["completion"]) == 1 for row in perfect)
    assert max(len(row["completion"]) for row in perfect) < config.sampling.max_tokens
    assert 0.1 < np.mean([reward(config, row, row["completion"]) for row in task(count=40)]) < 0.8
    held_out = component(config.evaluation.data)()
    assert not {row["prompt"] for row in task()} & {row["prompt"] for row in held_out}


def test_the_toys_say_what_their_docstrings_do():
    for task, prompt, completion in [
        (tables.questions, "a x>3", "SELECT a FROM t,u WHERE i=j AND x>3"),
        (toolbox.requests, "F12 U3", "[f(a=1,b=2),u(x=3)]"),
    ]:
        rows = [*task(count=6000, slips=0), *task("held_out", count=1500, slips=0)]
        assert {row["completion"] for row in rows if row["prompt"] == prompt} == {completion}


def test_the_toy_interpreter_agrees_with_the_sandbox():
    cases = expressions.functions(count=1)[0]["cases"]
    tests = [f"assert f({x}) == {y}" for x, y in cases]
    term, zero = cases[0][1] - 1, cases[-1][1]
    seen = set()
    for text in (f"x+{term}", f"x+{term} if x else {zero}", f"{zero}%x-0+{term}", "x+"):
        found = rewards.each_python_test(f"f = lambda x: {text}", tests, allow_unisolated=True)
        assert expressions.passed(text, cases) == found
        seen.add(tuple(found))
    assert len(seen) > 2
    assert expressions.passed("abs(x)", [[1, 1]]) == [0]


def test_the_toy_states_are_those_of_the_sandbox():
    rows = _straight_lines.programs(count=20)
    found = traces([(with_anchors(row["prompt"]), "d") for row in rows], allow_unisolated=True)
    assert found == [(row["states"], row["answer"]) for row in rows]


def test_spider_holds_out_whole_databases_or_dev(spider):
    parts = [datasets.spider(str(spider), "{schema}", part) for part in ("train", "held_out")]
    assert sorted([row["db_id"] for row in rows] for rows in parts) == [["one"] * 2, ["two"] * 2]
    assert parts[0][0]["prompt"] == 't(letter, "its place")'
    (spider / "train_spider.json").write_text('[{"db_id": "three", "query": "SELECT 1"}]')
    assert len(datasets.spider(str(spider), "{schema}", "held_out")) == 4
    with pytest.raises(InputError, match=r"train_spider\.json, .*no database file .*three\.sqlite"):
        datasets.spider(str(spider), "{schema}")


def test_bfcl_needs_its_answers(tmp_path):
    with pytest.raises(InputError, match="no file such as"):
        datasets.bfcl(str(tmp_path), "{question}")
    (tmp_path / "possible_answer").mkdir()
    (tmp_path / "BFCL_v4_parallel.json").write_text('{"id": "a", "question": "Why?"}')
    (tmp_path / "possible_answer/BFCL_v4_parallel.json").write_text('{"id": 1, "ground_truth": []}')
    with pytest.raises(InputError, match="no answer with the id 'a'"):
        datasets.bfcl(str(tmp_path), "{question}", held_out=0)


def held_out(name):
    config = recipes.load(name)
    for section in (config.evaluation.data, *config.rewards.values()):
        if "allow_unisolated" in section:  # Only the data set's own programs run here.
            section.allow_unisolated = True
    return config, list(component(config.evaluation.data)())


def test_spiders_queries_get_full_marks(public_data):
    config, rows = held_out(f"think2sql:spider:{public_data}/spider_de")
    for row in rows:
        reply = f"<think>So.</think><answer>{row['query']}</answer>"
        assert reward(config, row, reply) == pytest.approx(1), row["query"]


def accepted(value):
    """The first of BFCL's alternatives, at every depth."""
    if isinstance(value, dict):
        return {key: accepted(each[0]) for key, each in value.items() if "" not in each}
    return [accepted(item) for item in value] if isinstance(value, list) else value


def test_bfcls_calls_get_full_marks(public_data):
    config, rows = held_out(f"toolrl:bfcl:{public_data}/bfcl")
    assert {bool(row["calls"]) for row in rows} == {True, False}
    for row in rows:
        calls = [{"name": n, "parameters": accepted(a)} for c in row["calls"] for n, a in c.items()]
        lines = "\n".join(map(json.dumps, calls))
        block = f"<tool_call>{lines}</tool_call>" if calls else "<response>No.</response>"
        assert reward(config, row, f"<think>So.</think>{block}") == (4 if calls else 1), row["id"]


def test_mbpps_programs_get_full_marks(public_data):
    config, rows = held_out(f"verpo:mbpp:{public_data}/mbpp/mbpp.jsonl")
    for row in rows[:3]:
        assert row["tests"][0] in row["prompt"]
        assert reward(config, row, f"```python\n{row['code']}\n```") == pytest.approx(1.95)


def test_mbpps_traces_end_in_the_values_that_its_tests_expect(public_data):
    file = public_data / "mbpp/mbpp.jsonl"
    _, rows = held_out(f"mbpp_traces:{file}")
    expected = {}
    for line in file.read_text().splitlines():
        for test in json.loads(line)["test_list"]:
            check = ast.parse(test).body[0].test
            with contextlib.suppress(ValueError, AttributeError):
                value = ast.literal_eval(check.comparators[0])
                expected.setdefault(ast.unparse(check.left), []).append(value)
    compared = 0
    for row in rows:
        steps = [f"<reason>So.</reason><print>{state}</print>" for state in row["states"]]
        assert set(rewards.each_state(steps, row["states"])) == {1}
        assert rewards.returned_value(f"<answer>{row['answer']}</answer>", row["answer"]) == 1
        with contextlib.suppress(ValueError, SyntaxError, KeyError):  # Not a literal.
            assert ast.literal_eval(row["answer"]) in expected[row["call"]]
            compared += 1
    assert compared > 0.9 * len(rows) > 200
