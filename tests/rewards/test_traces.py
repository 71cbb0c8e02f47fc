import contextlib
import io

import pytest

from rlx import rewards
from rlx.config import Component
from rlx.errors import InputError
from rlx.rewards import Grader
from rlx.sandbox.anchors import with_anchors
from rlx.sandbox.tracing import Trace, traces

PROGRAM = """
def f(items):
    result, (first, *rest) = 0, items
    double = lambda x: 2 * x
    for item in items:
        result += item
        if item < 0:
            return None
    if rest:
        rest[0] = double(result)
    else:
        return first
    return items.pop() + result
"""


def printed(program, call):
    """By plain Python."""
    names = {}
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(program, names)
        value = eval(call, names)
    return output.getvalue().splitlines(), value


def test_anchors_stay_out_of_loops_and_change_no_result():
    start = ["result: 0", "first: 1"]
    expected = {
        "f([1, 2])": [*start, "rest: [2]", "rest: [6]", "return: 5"],
        "f([1])": [*start, "rest: []", "return: 1"],
        "f([1, -2])": [*start, "rest: [-2]"],
    }
    for call, states in expected.items():
        assert printed(with_anchors(PROGRAM), call) == (states, printed(PROGRAM, call)[1])


def test_there_are_at_most_ten_anchors_and_returns_come_first():
    program = "def f():\n" + "".join(f"    v{n} = '{n}'\n" for n in range(12)) + "    return"
    states, _ = printed(with_anchors(program), "f()")
    assert states == [*(f"v{n}: '{n}'" for n in range(9)), "return: None"]
    with pytest.raises(InputError, match="not valid Python"):
        with_anchors("def f(:")


@pytest.mark.slow
def test_a_program_that_cannot_be_traced_spoils_no_other():
    good = (with_anchors("def f(x):\n    y = [x]\n    return y * 2"), "f('a')")
    bad = [
        ("", "1 / 0"),
        ("import os", "os._exit(0)"),
        ("import random", "random.random()"),
        ("while True: print(1)", "0"),
        ("while True: pass", "0"),
    ]
    found = traces([run for each in bad for run in (each, good)], 1.0, allow_unisolated=True)
    assert found == [None, Trace(["y: ['a']", "return: ['a', 'a']"], "['a', 'a']")] * len(bad)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            ["<reason>x: 2?</reason><print> x: 1\n</print>", "<print>y: 'a'</print>", "More."],
            [1, 1],
        ),
        (["<print>x: 1.0</print>", "<print>y: a</print>"], [0, 0]),
        (["<print>y: 'a'</print>", "<print>x: 1</print>"], [0, 0]),
        (["<print>x: 2<print>x: 1</print>", "<print>y: 'a'"], [0, 0]),
        (["<print>x: 1</print>"], [1, 0]),
        ([], [0, 0]),
    ],
)
def test_each_state_is_compared_in_its_place(steps, expected):
    assert rewards.each_state(steps, ["x: 1", "y: 'a'"]) == expected
    assert rewards.each_state(steps, """["x: 1", "y: 'a'"]""") == expected


@pytest.mark.parametrize("states", [None, [], "x: 1", [1]])
def test_unusable_states_are_refused_before_training(states):
    grader = Grader({"states": Component(rewards.each_state)}, workers=0)
    with pytest.raises(InputError, match="list of printed lines"):
        grader.check({"states": states})


def test_the_returned_value_must_be_the_only_answer():
    replies = ["<answer> -1 </answer>", "<answer>1</answer>", "-1"]
    replies.append("<answer>1</answer><answer>-1</answer>")
    assert [rewards.returned_value(reply, "-1") for reply in replies] == [1, 0, 0, 0]
