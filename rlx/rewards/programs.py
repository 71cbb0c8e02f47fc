"""The verifiers for Python programs."""

import ast
import builtins
import functools
import json
import re
import sys
import textwrap
import warnings
from typing import Any

from rlx.data.columns import structured
from rlx.errors import InputError, RunError
from rlx.rewards.extraction import code_blocks
from rlx.rewards.protocol import checked_by, itemized
from rlx.sandbox import guest, worker
from rlx.sandbox.isolation import Limits, last_line, require_isolation, run_python

_MODULES = {**{name: name for name in sys.stdlib_module_names}, "numpy": "numpy", "np": "numpy"}
_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (*_IMPORTS, ast.FunctionDef, ast.ClassDef, ast.Assign)


def _suite(tests: Any, setup: str | None, entry_point: str | None) -> dict[str, Any]:
    """The harness's job, all but the solution."""
    tests = structured(tests)
    tests = [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise InputError(f"`tests` should be a list of assert statements, not {tests!r:.80}.")
    if not isinstance(setup or "", str) or not isinstance(entry_point or "", str):
        raise InputError("`setup` and `entry_point` should be text.")
    try:
        return _prepare(tuple(tests), setup or "", entry_point or "")
    except RecursionError:
        raise InputError("a test is nested too deeply.") from None


def _check_options(seconds: float | None, memory_mb: int, allow_unisolated: bool) -> None:
    if (seconds is not None and seconds <= 0) or memory_mb < 64:
        raise InputError("`seconds` must be above 0, and `memory_mb` at least 64.")
    require_isolation(allow_unisolated)


@checked_by(_check_options, _suite)
def python_tests(
    completion: str,
    tests: Any,
    setup: str | None = None,
    prefix: str | None = None,
    entry_point: str | None = None,
    *,
    partial: bool = False,
    timed_out: float = 0.0,
    seconds: float | None = None,
    memory_mb: int = 1024,
    allow_unisolated: bool = False,
) -> float:
    """1 if the code passes all the `tests` in a sandbox; with `partial`, the share that it passes.

    `prefix` is code that the completion continues, `setup` runs before the tests, and
    `entry_point` names the function under test. `seconds` is for all the tests together; by
    default it is the grader's timeout. A test that the time cuts off scores `timed_out`.

    Tests that assert nothing are refused, and tests that never use the solution are a grader
    failure. A subclass of a plain value reaches the tests as its base, and an exception as its
    nearest built-in class. Changes to a list, dict or set argument are copied back. Two other
    objects are equal only if their class defines equality and their attributes match.
    """
    suite = _suite(tests, setup, entry_point)
    job = {**suite, "solution": _solution(completion, prefix), "stop_early": not partial}
    limits = Limits(seconds or worker.timeout(), memory_mb)
    verdicts = _verdicts(job, limits, allow_unisolated, timed_out)
    return sum(verdicts) / len(verdicts) if partial else min(verdicts)


@itemized
@checked_by(_check_options, _suite)
def each_python_test(
    completion: str,
    tests: Any,
    setup: str | None = None,
    prefix: str | None = None,
    entry_point: str | None = None,
    *,
    seconds: float | None = None,
    memory_mb: int = 1024,
    allow_unisolated: bool = False,
) -> list[float]:
    """1 or 0 for each of the `tests`, in their order. They run as in `python_tests`.

    If the code hangs or exits in one test, the later ones fail too.
    """
    suite = _suite(tests, setup, entry_point)
    job = {**suite, "solution": _solution(completion, prefix), "stop_early": False}
    return _verdicts(job, Limits(seconds or worker.timeout(), memory_mb), allow_unisolated)


def _verdicts(
    job: dict[str, Any], limits: Limits, allow_unisolated: bool, timed_out: float = 0.0
) -> list[float]:
    """A test that was not reached has failed, unless that was for lack of time."""
    with worker.untimed(limits.seconds):  # The sandbox keeps the time.
        run = run_python(
            guest.source("harness"), json.dumps(job).encode(), limits, allow_unisolated
        )
    if not run.stdout.startswith(b"+"):
        raise RunError(f"the tests did not start ({last_line(run.stderr)}).")
    if run.stdout.endswith(b"?"):
        raise RunError("the tests ended without using the solution, so they cannot judge it.")
    reached = [float(mark == ord("1")) for mark in run.stdout[1:]]
    return reached + [timed_out if run.status is None else 0.0] * (len(job["tests"]) - len(reached))


def _solution(completion: str, prefix: str | None) -> str:
    """The last block that defines something, since an example of its use often follows."""
    blocks = code_blocks(completion, ("python", "python3", "py"))
    defining = [block for block in blocks if re.search(r"^[ \t]*+(?:def|class) ", block, re.M)]
    code = (defining or blocks)[-1]
    return f"{prefix}\n{code}" if prefix else textwrap.dedent(code)


@functools.lru_cache(maxsize=64)
def _prepare(tests: tuple[str, ...], setup: str, entry_point: str) -> dict[str, Any]:
    preamble = _parse(setup).body
    cases: list[list[ast.stmt]] = []
    for test in tests:
        body = _parse(test).body
        body += _missing_calls(body, entry_point)
        if all(isinstance(statement, _DEFINITIONS) for statement in body):
            (cases[-1] if cases else preamble).extend(body)  # It must not count as a passed test.
        else:
            cases.append(body)
    statements = [*preamble, *(statement for case in cases for statement in case)]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if not cases or not any(map(_can_fail, nodes)):
        raise InputError("`tests` assert nothing, so any code would pass.")
    free = {n.id for n in nodes if isinstance(n, ast.Name)} - {_bound_name(n) for n in nodes}
    dotted = {getattr(n.value, "id", "") for n in nodes if isinstance(n, ast.Attribute)}
    modules = free & dotted & _MODULES.keys()
    # A solution may replace a built-in only if that is the function under test.
    wanted = {entry_point} if entry_point else free - modules
    imports = [f"import {_MODULES[name]} as {name}" for name in sorted(modules)]
    imports += [ast.unparse(s) for s in statements if isinstance(s, _IMPORTS)]
    return {
        "imports": "\n".join(imports),
        "setup": "\n".join(map(ast.unparse, preamble)),
        "tests": ["\n".join(map(ast.unparse, case)) for case in cases],
        "tested": sorted(wanted) if wanted <= vars(builtins).keys() else [],
    }


def _parse(code: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(textwrap.dedent(code))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"the test {code!r:.80} is not valid Python: {error}.") from None


def _missing_calls(body: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """Calls of HumanEval's `check` and of pytest's `test_...`, where they are only defined."""
    used = {n.id for statement in body for n in ast.walk(statement) if isinstance(n, ast.Name)}
    calls = []
    for statement in body:
        if isinstance(statement, ast.FunctionDef) and statement.name not in used:
            if statement.name.startswith("test") and not statement.args.args:
                calls.append(f"{statement.name}()")
            elif statement.name == "check" and entry_point:
                calls.append(f"check({entry_point})")
    return _parse("\n".join(calls)).body


def _can_fail(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert | ast.Raise) or "assert" in getattr(node, "attr", "")


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None
