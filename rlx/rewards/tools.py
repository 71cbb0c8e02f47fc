"""The verifiers for tool calls."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rlx.data.columns import structured
from rlx.errors import InputError
from rlx.rewards.extraction import after_reasoning, answer_part, code_blocks
from rlx.rewards.protocol import checked_by
from rlx.sandbox.worker import blame_input


class Call(NamedTuple):
    """A tool's name, and the arguments that it is called with."""

    name: str
    arguments: dict[str, Any]


class _OneOf(NamedTuple):
    """The values that an expected argument may have."""

    values: list[Any]
    optional: bool


_MALFORMED = Call("", {})


def _expected(calls: Any) -> list[Call]:
    calls = structured(calls)
    calls = [calls] if isinstance(calls, dict) else calls
    found = [_call(c) or _bfcl_call(c) for c in calls] if isinstance(calls, list) else [None]
    if None in found or _MALFORMED in found:
        raise InputError(f"`calls` should be a list of {{name, arguments}}, not {calls!r:.80}.")
    return [call for call in found if call]


def one_right_reply(calls: Any) -> str:
    """With the first of each argument's accepted values."""

    def first(value: Any) -> Any:
        if isinstance(value, _OneOf):
            return first(value.values[0])
        if isinstance(value, dict):
            given = (n for n, x in value.items() if not isinstance(x, _OneOf) or x.values)
            return {name: first(value[name]) for name in given}
        return list(map(first, value)) if isinstance(value, list) else value

    made = ({"name": name, "arguments": first(arguments)} for name, arguments in _expected(calls))
    return "\n".join(f"<tool_call>{json.dumps(call)}</tool_call>" for call in made)


@checked_by(_expected)
def tool_calls(completion: str, calls: Any, *, partial: bool = False) -> float:
    """1 if the reply makes exactly the `calls`, in any order; with `partial`, their F1 overlap.

    An empty list of calls asks for a reply that makes none.

    The reply may use <tool_call> tags, JSON, or `[f(x=1), g()]`. Values are compared as JSON: 5
    equals 5.0 but not "5", and text must match exactly.
    """
    expected = _expected(calls)
    with blame_input():
        made = calls_in(completion)
        matched = _count_matches(made, expected)
    overlap = 2 * matched / (len(made) + len(expected)) if made or expected else 1.0
    return overlap if partial else float(overlap == 1)


@checked_by(_expected)
def tool_call_overlap(completion: str, calls: Any, *, shared: bool = True) -> float:
    """Partial credit for tool calls, from 0 to 1: for their names, parameter names and values.

    The names earn up to 1 together. Each expected call takes the best unused call of its name,
    and earns up to 1 for the parameter names and 1 for each value. An unreadable call scores 0.
    With more calls than expected the points are `shared` among all, or listing guesses would pay.
    """
    expected = _expected(calls)
    with blame_input():
        made = calls_in(completion)
        if _MALFORMED in made:
            return 0.0
        # With accepted alternatives, the greedy pairing below could sell a right reply short.
        if _count_matches(made, expected) == len(made) == len(expected):
            return 1.0
        share = min(len(expected) / len(made), 1) if shared and made else 1
        points = _jaccard((call.name for call in made), (call.name for call in expected))
        for name, wanted in expected:
            rivals = [call for call in made if call.name == name]
            if rivals:
                best = max(rivals, key=lambda call: _points(call.arguments, wanted))
                points += _points(best.arguments, wanted)
                made = [call for call in made if call is not best]
    return share * points / (1 + sum(1 + len(_without_nulls(call.arguments)) for call in expected))


def _points(given: dict[str, Any], wanted: dict[str, Any]) -> float:
    """An optional argument that is left out counts as given rightly."""
    wanted = _without_nulls(wanted)
    left_out = [key for key, value in wanted.items() if key not in given and _is_optional(value)]
    equal = sum(key in given and _fits(given[key], value) for key, value in wanted.items())
    return _jaccard([*given, *left_out], wanted) + equal + len(left_out)


def _without_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
    """Parquet adds the other rows' keys as nulls, which must earn nothing."""
    return {key: value for key, value in arguments.items() if value is not None}


def _jaccard(first: Iterable[str], second: Iterable[str]) -> float:
    """Repeats count."""
    ours, theirs = Counter(iter(first)), Counter(iter(second))
    return (ours & theirs).total() / (ours | theirs).total() if ours or theirs else 1.0


def calls_in(completion: str) -> list[Call]:
    """The calls in a reply: in <tool_call> tags, as JSON, or as Python's `[f(x=1), g()]`.

    One that was attempted but cannot be read has an empty name.
    """
    text = after_reasoning(completion)
    if "<tool_call>" in text:
        parts = [part.partition("</tool_call>")[0] for part in text.split("<tool_call>")[1:]]
        return [c for p in parts for c in _python_calls(p) or [*_json_calls(p)] or [_MALFORMED]]
    written = [call for block in code_blocks(text, ("python",)) for call in _python_calls(block)]
    return written or list(_json_calls(answer_part(completion)))


def _call(data: Any) -> Call | None:
    """A call in the usual layout, or wrapped as {"function": ...}."""
    if isinstance(data, dict) and isinstance(data.get("function"), dict):
        data = data["function"]
    if not isinstance(data, dict) or not isinstance(data.get("name"), str):
        return None
    key = next((key for key in ("arguments", "parameters", "args", "input") if key in data), None)
    if key is None and data.keys() - {"name", "id", "type"}:  # They may be under another name.
        return _MALFORMED
    arguments = structured(data.get(key)) or {}
    return Call(data["name"], arguments) if isinstance(arguments, dict) else _MALFORMED


def _bfcl_call(data: Any) -> Call | None:
    """BFCL's {name: {argument: [each accepted value]}}, where "" lets an argument be left out."""
    if not isinstance(data, dict) or len(data) != 1:
        return None
    [(name, arguments)] = data.items()
    if name == "arguments" or not isinstance(arguments, dict):
        return None
    if not all(isinstance(choices, list) for choices in arguments.values()):
        return None
    return Call(name, _with_choices(arguments))


def _with_choices(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_choices(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _OneOf(_with_choices(choices), "" in choices) if isinstance(choices, list) else choices
        for key, choices in value.items()
    }


def _json_calls(text: str) -> Iterator[Call]:
    decoder, position = json.JSONDecoder(), 0
    while start := re.compile(r'\{\s*"').search(text, position):
        try:
            data, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
            if text.startswith('name"', position):
                yield _MALFORMED
            continue
        listed = data.get("tool_calls")
        yield from filter(None, map(_call, listed if isinstance(listed, list) else [data]))


def _python_calls(text: str) -> list[Call]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    values = [statement.value for statement in statements if isinstance(statement, ast.Expr)]
    nodes = [node for value in values for node in getattr(value, "elts", [value])]
    return [_python_call(node) for node in nodes if isinstance(node, ast.Call)]


def _python_call(node: ast.Call) -> Call:
    try:
        arguments = {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
        return _MALFORMED if node.args else Call(ast.unparse(node.func), arguments)
    except (ValueError, TypeError, RecursionError):
        return _MALFORMED


def _fits(given: Any, expected: Any) -> bool:
    """Equality as in JSON: 5 is 5.0, but neither is "5", and true is not 1."""
    if isinstance(expected, _OneOf):
        return any(_fits(given, value) for value in expected.values)
    if isinstance(expected, dict):
        return (
            isinstance(given, dict)
            and given.keys() <= expected.keys()
            and all(
                # Parquet gives every row the keys of all rows, with null for those it lacks.
                _fits(given[key], value) if key in given else value is None or _is_optional(value)
                for key, value in expected.items()
            )
        )
    if isinstance(expected, list | tuple):
        is_as_long = isinstance(given, list | tuple) and len(given) == len(expected)
        return is_as_long and all(map(_fits, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and given == expected


def _is_optional(value: Any) -> bool:
    return isinstance(value, _OneOf) and value.optional


def _count_matches(made: list[Call], expected: list[Call]) -> int:
    """The size of the best one-to-one pairing. With choices, a greedy one can fall short."""
    partner: dict[int, int] = {}

    def pair(wanted: int, tried: set[int]) -> bool:
        for index, call in enumerate(made):
            if index not in tried and _fits(call, expected[wanted]):
                tried.add(index)
                if index not in partner or pair(partner[index], tried):
                    partner[index] = wanted
                    return True
        return False

    return sum(pair(wanted, set()) for wanted in range(len(expected)))
