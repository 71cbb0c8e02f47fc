"""Partial credit for a number that is nearly right."""

from fractions import Fraction
from typing import Any

from rlx.errors import InputError
from rlx.rewards.mathematics import canonical_answers, plain_number, reference_of
from rlx.rewards.protocol import checked_by


def _target(answer: Any) -> Fraction:
    if number := plain_number(reference_of(answer)):
        return number.value
    raise InputError(f"the answer should be one plain number, not {answer!r:.80}.")


def _check_options(tolerance: float, best: float) -> None:
    if not 0 < tolerance <= best:
        raise InputError(
            f"`tolerance` ({tolerance}) must be above 0 and at most `best` ({best}), or a near "
            "miss would score below a wild one."
        )


@checked_by(_check_options, _target)
def closeness(
    completion: str, answer: Any, *, tolerance: float = 0.5, best: float = 1.5, strict: bool = False
) -> float:
    """`best` minus the relative error of the final answer, or 0 once that reaches `tolerance`.

    The answer is found as in `math`. Of several, the worst counts. Only 0 is close to 0.
    """
    target, limit = _target(answer), Fraction(str(tolerance))  # Exact, so 0.1 excludes 10% off.

    def score(given: Fraction | str) -> float:
        if isinstance(given, str) or not target:
            return best * (given == target)
        error = abs((given - target) / target)
        return best - float(error) if error < limit else 0.0

    return min(map(score, canonical_answers(completion, strict)), default=0.0)
