"""The verifier for mathematical answers."""

import decimal
import functools
import logging
import numbers
import re
from fractions import Fraction
from types import ModuleType
from typing import Any, NamedTuple

from rlx.errors import InputError
from rlx.rewards.extraction import (
    after_reasoning,
    final_answers,
    marked_answers,
    stated,
    stated_answers,
)
from rlx.rewards.protocol import checked_by
from rlx.sandbox.worker import blame_input, untimed

_DECORATION = re.compile(r"\\?[$€£¥]|\\! ?|\\,|\*\*$|^\*\*|^\\[(\[]|\\[)\]]$")
_THOUSANDS = re.compile(r"(?<=\d)(?:\\,|[ \u2009\u202f])(?=\d{3}(?!\d))")
_PLAIN = re.compile(
    r"(?P<number>[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,30}|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100})"
    r"(?:[eE][-+]?\d\d?)?)(?:/(?P<denominator>[1-9]\d{0,99}))?(?P<percent> ?\\?%)?",
    re.ASCII,
)
_UNIT = re.compile(r"(?<=\d) (?!and |sqrt|sin|cos|tan|log)(?:[A-Za-z]{3,} ?|[ck]m|kg){1,3}+\.?\s*$")
_PROSE = re.compile(r"(?<![\\{])\b[A-Za-z]+ [a-z]+ [a-z]+\b[^{}]*\d[^{}\n]{0,20}(?:\.(?!\d)|\n)")
_OPERATOR = r"(?:[-+*x\u00d7÷]|\\times|\\cdot|\\div| / )"
_ARITHMETIC = re.compile(rf"[-(\s]*+[\d.,]++(?:[)\s]*?{_OPERATOR}[-(\s]*+[\d.,]++)++[)\s]*+")
# What may stand between two answers in one box. math-verify would add 70 and 2, and drop a
# trailing \text{...} as a unit.
_BETWEEN = re.compile(
    r"\\(?:text|mbox|textrm)\{[ ,]*or\b([^{}]*)\}|\bor\b|\\q?quad\b"
    r"|(?<=[\d\s])\\(?:text|mbox|textrm)\{([^{}^\d]*\d[^{}]*)\}"
    r"|(?<=\d)(?<![_^]\d)(?<!frac\d)(?<!frac \d)(?:\s|\\[ ;:,]|~)++(?=\d)(?!\d+/\d)"
)


class _Number(NamedTuple):
    value: Fraction
    is_decimal: bool
    is_percent: bool


def reference_of(answer: Any) -> str:
    """The `answer` column as a formula. It may be a number, or a solution with a marked answer."""
    if isinstance(answer, numbers.Real | decimal.Decimal) and not isinstance(answer, bool):
        answer = "" if answer != answer else str(answer)
    text = answer.rpartition("####")[2] if isinstance(answer, str) else ""
    marked = marked_answers(text) or stated_answers(text)
    if not marked and _PROSE.search(text[-500:]):  # No completion could ever equal it.
        raise InputError(f"the answer should be marked with #### or a box in {answer!r:.80}.")
    if parts := _parts(marked or [_UNIT.sub("", text)]):
        return ", ".join(parts)
    raise InputError(f"the answer should be a number or a formula, not {answer!r:.80}.")


def _parts(answers: list[str]) -> list[str]:
    """The distinct formulas in `answers`."""
    parts = (part for answer in answers for part in _BETWEEN.split(_THOUSANDS.sub("", answer)))
    return list(dict.fromkeys(part.strip(" \t\r\n,") for part in parts if part and part.strip()))


@checked_by(reference_of)
def math(completion: str, answer: Any, *, strict: bool = False) -> float:
    """1 if the final answer is mathematically equal to `answer`.

    With `strict`, it must be boxed, in <answer> tags, or after `####` or `A:`. Several different
    answers score 0, unless together they are the parts of `answer`.

    A worked solution as `answer` must mark its answer, as GSM8K's do. Plain numbers are compared
    directly, and all else by math-verify. An answer that the reply later withdraws still counts.
    """
    reference = reference_of(answer)
    answers = final_answers(completion, strict)
    if not strict and not re.search(r"\d", reference) and not final_answers(completion, True):
        answers = stated(after_reasoning(completion)) or answers or [completion]  # A name, say.
    parts = _parts(answers)
    if not parts:
        return 0.0
    verdicts = [_equal_numbers(reference, part) for part in parts]
    if None not in verdicts or False in verdicts:
        return float(all(verdicts))
    _math_verify()
    with blame_input():
        if all(_equal_formulas(reference, part) for part in parts):
            return 1.0
        return float(len(parts) > 1 and _equal_formulas(reference, ", ".join(parts)))


def canonical_answers(completion: str, strict: bool = False) -> set[Fraction | str]:
    """The final answers, with numbers by their value and formulas without their spaces."""
    answers = final_answers(completion, strict)
    if not answers and not strict:
        answers = stated(after_reasoning(completion))
    answers = [part.rpartition("=")[2] for part in _parts(answers)]
    return {n.value if (n := plain_number(a)) else "".join(_clean(a).split()) for a in answers}


def _clean(formula: str) -> str:
    formula = formula.strip().replace("\u2212", "-").replace("\u2013", "-")
    return _DECORATION.sub("", formula.replace("{,}", ",")).strip()


def plain_number(formula: str) -> _Number | None:
    match = _PLAIN.fullmatch(_clean(formula).removesuffix("."))
    if not match:
        return None
    value = Fraction(match["number"].replace(",", "")) / int(match["denominator"] or 1)
    return _Number(value, "." in match["number"], bool(match["percent"]))


def _equal_numbers(reference: str, answer: str) -> bool | None:
    """The verdict if both are plain numbers, which needs no SymPy. Otherwise None."""
    expected = plain_number(reference)
    if expected is None:
        return None
    if not re.search(r"[,;].*=|[<>!]=", answer[-1000:]):
        answer = answer.rpartition("=")[2]
    given = plain_number(answer)
    if given is None:
        # Repeating the question, 27 * 2, is not answering it.
        unworked = expected.value.denominator == 1 and _ARITHMETIC.fullmatch(_clean(answer)[:1000])
        return False if unworked else None
    rounded = expected.is_decimal or given.is_decimal
    a, b = (n.value / 100 if n.is_percent else n.value for n in (expected, given))
    return expected.value == given.value or a == b or (rounded and _close(a, b))


def _close(a: Fraction, b: Fraction) -> bool:
    """Equal to six places, as in math-verify, which alone would make all tiny numbers equal."""
    return round(a, 6) == round(b, 6) and abs(a - b) <= abs(a) / 1000


def _equal_formulas(reference: str, answer: str) -> bool:
    expected = _parse(reference)
    return _math_verify().verify(expected, _parse(answer), _places(expected), timeout_seconds=None)


def _places(parsed: list[Any]) -> int:
    """How many decimal places to compare: six, or enough to see a tiny number's first digits."""
    try:
        return max(6, 2 - decimal.Decimal(abs(float(parsed[0]))).adjusted())
    except (IndexError, TypeError, ValueError, OverflowError):
        return 6


@functools.lru_cache(maxsize=1024)
def _parse(formula: str) -> list[Any]:
    library = _math_verify()
    latex = re.sub(r"π|(?<![\\A-Za-z])pi\b", r"\\pi ", _clean(formula))
    latex = re.sub(r"(?<=\d) (\d+)/(\d+)", r"\\frac{\1}{\2}", latex)  # 1 1/2
    latex = re.sub(r"√(\d+)", r"\\sqrt{\1}", latex)
    return library.parse(
        f"\\boxed{{{latex}}}",
        [library.LatexExtractionConfig(boxed_match_priority=0)],
        extraction_mode="first_match",
        parsing_timeout=None,  # Its alarm works on the main thread only; the pool keeps the time.
    )


@functools.cache
def _math_verify() -> ModuleType:
    with untimed():
        import math_verify

        logging.getLogger("math_verify").setLevel(logging.ERROR)
        math_verify.parse(r"$\frac{1}{2}$", parsing_timeout=None)  # Builds the parser's tables.
    return math_verify
