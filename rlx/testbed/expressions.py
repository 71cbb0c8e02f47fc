"""One-line functions with unit tests: `%5 +3 0:7` is answered by `x%5+3 if x else 7`.

Four easy tests need only the sum, one needs the modulus, and one the case of zero. The language is
a small part of Python's expressions. An interpreter stands in for the sandbox, which would take
a tenth of a second for each sample.
"""

import ast
import operator
import warnings

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.slots import fillings, with_slips

SLOTS = ("56789", "1234", "56789")  # The modulus, the term, and the value at zero.
INPUTS = (1, 2, 3, 4, 17, 0)  # 17 leaves another remainder for each modulus.
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mod: operator.mod}


def functions(
    part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.1, omissions: Share = 0.4
) -> list[Row]:
    """`cases` are pairs of an input and its result.

    A demonstration gets each number wrong by `slips`, and leaves out the modulus and the case of
    zero by `omissions` each.
    """
    rows = []
    for asked, rng in fillings(part, count, SLOTS):
        modulus, term, at_zero = map(int, asked)
        m, t, z = with_slips(asked, SLOTS, slips, rng)
        wrap, guard = (text * (rng.random() >= omissions) for text in (f"%{m}", f" if x else {z}"))
        rows.append(
            {
                "prompt": f"%{modulus} +{term} 0:{at_zero}",
                "completion": f"x{wrap}+{t}{guard}",
                "cases": [[x, x % modulus + term if x else at_zero] for x in INPUTS],
            }
        )
    return rows


def passed(completion: str, cases: list[list[int]]) -> list[float]:
    """1 or 0 for each case."""
    return [float(_run(completion, x) == expected) for x, expected in cases]


def _run(text: str, x: int) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _evaluate(ast.parse(text, mode="eval").body, x)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return None


def _evaluate(node: ast.expr, x: int) -> int:
    match node:
        case ast.Name(id="x"):
            return x
        case ast.Constant(value=int(value)):
            return value
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left, x), _evaluate(right, x))
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _evaluate(body if _evaluate(test, x) else orelse, x)
    raise ValueError("not in the language")
