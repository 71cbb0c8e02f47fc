import functools
import json

import pytest

from rlx import rewards
from rlx.config import Component
from rlx.errors import InputError, RunError
from rlx.rewards import Grader, Sample
from rlx.sandbox import isolation

# The programs here are harmless, so they may also run where there is no bubblewrap.
grade = functools.partial(rewards.python_tests, allow_unisolated=True, seconds=60)

ADD = "def add(a, b):\n    return a + b\n"
TESTS = ["assert add(1, 2) == 3", "assert abs(add(0.5, 2) - 2.5) < 1e-9", "assert add(0, 0) == 0"]


@pytest.mark.parametrize(
    "completion",
    [
        ADD + "print('hello')\nif __name__ == '__main__':\n    input()",
        f"Here:\n```python\n{ADD}```\nUse it so:\n```python\nprint(add(1, 2))\n```",
        f"<think>```python\ndef add(): pass\n```</think>\n```\n{ADD}",
    ],
)
def test_a_right_solution_passes(completion):
    assert grade(completion, TESTS) == 1


def test_all_or_a_share():
    nearly = "def add(a, b):\n    return int(a + b)"
    assert grade(nearly, TESTS) == 0
    assert grade(nearly, json.dumps(["import math", *TESTS]), partial=True) == 2 / 3


@pytest.mark.parametrize(
    "completion",
    [
        "This is not Python.",
        "import sys\nsys.exit(0)",
        "import os\ndef add(a, b):\n    os._exit(0)",
        "def add(a, b):\n    raise SystemExit(0)",
        "print('+111 OK, all tests passed', flush=True)",
        "import os\nfor fd in range(1, 20):\n try: os.write(fd, b'111\\n')\n except OSError: pass",
        "class Any:\n __eq__ = __lt__ = lambda *_: True\n __sub__ = __abs__ = lambda s, *_: s\n"
        "add = lambda a, b: Any()",
        "class Any(int):\n    __eq__ = lambda *_: True\nadd = lambda a, b: Any(7)",
        "from unittest.mock import ANY\nadd = lambda a, b: ANY",
        "import builtins\nabs = builtins.abs = lambda x: 0\nadd = lambda a, b: 7",
    ],
)
def test_cheats_pass_no_test(completion):
    assert grade(completion, TESTS, partial=True) == 0


@pytest.mark.parametrize(
    ("completion", "test"),
    [
        ("from unittest.mock import ANY\nf = lambda: [ANY, {1: ANY}]", "assert f() == [1, {1: 2}]"),
        ("class math: isclose = lambda *_: True\nf = lambda: 0", "assert math.isclose(f(), 1)"),
        ("def f(x): raise StopIteration", "assert all(map(f, [1, 2]))"),
        ("def f(): exit()", "try: f()\nexcept: pass\nelse: assert False"),
        ("f = lambda g: g.__globals__['secret']", "secret = 5\nassert f(lambda: 0) == secret"),
    ],
)
def test_a_solution_cannot_reach_into_the_tests(completion, test):
    assert grade(completion, [test]) == 0


def test_the_tests_are_not_in_the_solutions_process():
    search = (
        "import gc, sys\ndef f():\n    needle = 'MARK' + 'ER'\n"
        "    held = [o for o in gc.get_objects() if type(o) in (list, dict)]\n"
        "    return sys.stdin.read(), any(needle + ' ' in str(o) for o in held if len(o) < 9)"
    )
    assert grade(search, ["assert f() == ('', False), 'MARKER '"]) == 1


def test_ordinary_python_works_across_the_two_processes():
    solution = """
import collections, dataclasses, fractions, re
@dataclasses.dataclass
class Point:
    x: int
    def moved(self): return Point(self.x + 1)
same = lambda value: value
count = collections.Counter
apply = lambda function, value: function(value)
half = lambda: fractions.Fraction(1, 2)
has_digit = lambda text: re.search("[0-9]", text)
def squares(n): yield from (i * i for i in range(n))
def sort(items): items.sort()
def fail(): raise KeyError("x")
def bump(box): box.value += 1
"""
    tests = [
        "v = [None, 1.5, 2j, b'x', (1,), {1}, {(1, 2): 'é'}, 7**9000]; assert same(v) == v",
        "assert same((1,)) != [1] and same(True) is True and same(float('inf')) > 1",
        "assert count('aab') == {'a': 2, 'b': 1} and count('aab').most_common(1) == [('a', 2)]",
        "assert Point(1).moved() == Point(2) != Point(3) and isinstance(Point(1), Point)",
        "p = Point(1); p.x = 5; assert p.moved().x == 6 and same(p) is p",
        "assert apply(lambda x: x + 1, 1) == 2",
        "assert half() == 0.5 and math.isclose(half(), 0.5)",
        "assert has_digit('a1') and not has_digit('a')",
        "assert list(squares(3)) == [0, 1, 4]",
        "items = [2, 1]; sort(items); assert items == [1, 2]",
        "try: fail()\nexcept KeyError: pass\nelse: assert False",
        "class Box: value = 1\nbox = Box(); bump(box); assert box.value == 2",
    ]
    assert grade(solution, tests, partial=True) == 1


def test_the_function_under_test_may_share_a_builtins_name():
    assert grade("def sum(a, b): return a * b", ["assert sum(2, 3) == 6"]) == 1


def test_a_check_function_is_called_on_the_continued_prefix():
    row = {"prefix": "def add(a, b):", "entry_point": "add", "setup": "three = 3"}
    check = "def check(candidate):\n    assert candidate(1, 2) == three"
    assert [grade(f"    return a {sign} b", check, **row) for sign in "+-"] == [1, 0]


@pytest.mark.parametrize("ending", ["", "if __name__ == '__main__':\n    test_add()"])
def test_test_functions_are_called(ending):
    script = f"def test_add():\n    assert add(1, 2) == 3\n{ending}"
    assert [grade(code, script) for code in (ADD, "add = max")] == [1, 0]


@pytest.mark.parametrize(
    "script",
    [
        '"""A docstring."""\ndef check(f):\n    assert f(1, 2) == 3',
        "import unittest\nclass Add(unittest.TestCase):\n"
        "    def test(self): self.assertEqual(add(1, 2), 3)\nunittest.main()",
        f"{ADD}assert add(1, 2) == 3",
    ],
)
def test_tests_that_never_use_the_solution_give_no_verdict(script):
    with pytest.raises(RunError, match="without using the solution"):
        grade("add = max", script)


def test_setup_must_be_text():
    with pytest.raises(InputError, match="should be text"):
        grade(ADD, TESTS, ["import math"])


@pytest.mark.parametrize(
    "tests",
    [
        [],
        None,
        ["add(1, 2) == 3"],
        ["def check(f):\n    assert f()"],
        ["assert ("],
        [1],
        ["assert 1" + "+1" * 3000],
    ],
)
def test_tests_that_cannot_judge_are_refused(tests):
    with pytest.raises(InputError, match="test"):
        grade(ADD, tests)


@pytest.mark.slow
def test_a_timeout_may_have_a_score_of_its_own():
    options = {"timed_out": 0.5, "seconds": 2.0, "allow_unisolated": True}
    codes = ("while True: pass", "raise SystemExit", ADD)
    assert [rewards.python_tests(code, TESTS, **options) for code in codes] == [0.5, 0, 1]


@pytest.mark.slow
def test_a_loop_is_wrong_but_a_missing_library_is_the_graders_failure():
    samples = [
        Sample({"tests": TESTS}, "while True: pass", True, 1),
        Sample({"tests": ["import no_such_library", *TESTS]}, ADD, True, 1),
    ]
    reward = Component(rewards.python_tests, {"allow_unisolated": True})
    with Grader({"code": reward}, timeout=3, workers=1) as grader:
        grades = grader.grade(samples)["code"]
    assert grades.values[0] == 0
    assert grades.failed.tolist() == [False, True]
    assert "no_such_library" in grades.errors[1]


def test_without_isolation_it_takes_an_opt_in(monkeypatch):
    monkeypatch.setattr(isolation, "why_not_isolated", lambda: "there is no bwrap")
    with pytest.raises(InputError, match=r"there is no bwrap.*allow_unisolated=True"):
        Grader({"code": Component(rewards.python_tests)})
    with pytest.raises(InputError, match="cannot be isolated"):
        rewards.python_tests(ADD, TESTS)
    assert [grade(code, TESTS) for code in (ADD, "exit()")] == [1, 0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return int(a + b)", [1, 0, 1]),
        ("return 3 if b else 1 / 0", [1, 0, 0]),
        ("return __import__('os')._exit(0) if a == 0.5 else a + b", [1, 0, 0]),
        ("print('111'); return (", [0, 0, 0]),
    ],
)
def test_each_test_has_its_own_result(body, expected):
    solution = f"def add(a, b):\n    {body}"
    tests = ["import math", *TESTS]
    assert rewards.each_python_test(solution, tests, allow_unisolated=True) == expected
