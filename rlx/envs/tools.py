"""The shipped tools. A model reads the first paragraph of each docstring."""

import ast
import math
import operator
import threading
from collections.abc import Callable
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from rlx.config import Component
from rlx.errors import InputError
from rlx.rewards import databases
from rlx.rewards.corpus import passages, terms
from rlx.sandbox.isolation import Limits, require_isolation, run_python

__all__ = ["calculator", "python", "search", "sql"]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "floor", "ceil")},
    "abs": abs,
    "min": min,
    "max": max,
}
_LARGEST = 1e300
_INDEXES, _BUILDING = dict[str, tuple[list[str], Any]](), threading.Lock()


def calculator(expression: str) -> str:
    """Works out arithmetic, such as (2 + 3) * sqrt(16)."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                found = number
            case ast.Name("pi" | "e" as name):
                found = getattr(math, name)
            case ast.UnaryOp(op, inner) if type(op) in _OPERATORS:
                found = _OPERATORS[type(op)](value(inner))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = value(left), value(right)
                if isinstance(op, ast.Pow):
                    math.pow(a, b)  # It overflows at once, where whole numbers would take ages.
                found = _OPERATORS[type(op)](a, b)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                found = _FUNCTIONS[name](*map(value, arguments))
            case _:
                raise ValueError(f"{ast.unparse(node)!r:.60} is not arithmetic")
        if not abs(found) < _LARGEST:
            raise OverflowError("the number is too large")
        return found

    if len(expression) > 1000:
        raise ValueError("the expression has over 1000 characters")
    found = value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    return str(found) if isinstance(found, int) else f"{found:.12g}"


def python(code: str, *, seconds: PositiveFloat = 5.0, allow_unisolated: bool = False) -> str:
    """Runs a Python program, and gives what it prints. Nothing is kept between calls."""
    run = run_python(code, b"", Limits(seconds), allow_unisolated)
    if run.status != 0:
        lines = run.stderr.decode(errors="replace").strip().splitlines()
        stopped = f"it took over {seconds:g} s, or printed too much"
        raise RuntimeError(stopped if run.status is None else [f"status {run.status}", *lines][-1])
    return run.stdout.decode(errors="replace").rstrip() or "It printed nothing."


def sql(
    query: str, *, database: str, seconds: PositiveFloat = 5.0, max_rows: PositiveInt = 20
) -> str:
    """Runs one SQLite query, which can only read, and gives its first rows."""
    with databases.connect(database) as connection:
        databases.set_deadline(connection, seconds)
        cursor = connection.execute(query)
        names, rows = (
            [column[0] for column in cursor.description or ()],
            cursor.fetchmany(max_rows + 1),
        )
    lines = [" | ".join(str(value)[:200] for value in row) for row in (names, *rows[:max_rows])]
    return "\n".join(lines + ["More rows follow."] * (len(rows) > max_rows))


def search(query: str, *, corpus: str | Component, results: PositiveInt = 3) -> str:
    """Finds the passages that best match some key words.

    It ranks by BM25. `corpus` is a file for `rewards.passages`, or a function that gives texts.
    """
    texts, index = _index(corpus)
    if not (words := [word for word in terms(query) if word in index.vocab_dict]):
        return "No passage has those words."
    best = (-(scores := index.get_scores(words))).argsort(kind="stable")[:results]
    return "\n".join(texts[n] for n in best if scores[n] > 0)


def _index(corpus: str | Component) -> tuple[list[str], Any]:
    with _BUILDING:
        if (name := repr(corpus)) not in _INDEXES:
            import bm25s

            texts = [x.strip() for x in (passages(corpus) if isinstance(corpus, str) else corpus())]
            if not any(words := list(map(terms, texts))):
                raise InputError("The corpus to search has no words.")
            index = bm25s.BM25()
            index.index(words, show_progress=False)
            _INDEXES[name] = texts, index
        return _INDEXES[name]


# What could fail or take long is done before the first episode, outside any call's time limit.
vars(search)["prepare"] = lambda options: _index(options["corpus"])
vars(python)["prepare"] = lambda options: require_isolation(options["allow_unisolated"])
