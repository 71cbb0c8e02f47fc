"""Rewards for a reply that is one formula of temporal logic, such as `G[0,5] ( x>1 & y<2 )`.

They compare text with the column `answer`, so equivalent formulas may differ.
"""

import re
from typing import Any

from rlx import InputError
from rlx.rewards import checked_by

_TERM = r"(?:[A-Za-z_]\w*+(?:\[t\])?|-?\d++(?:\.\d+)?)"
_ATOM = re.compile(rf"(?<![\w.]){_TERM}\s*(?:[<>!=]=|[<>=])\s*{_TERM}")
_WINDOW = re.compile(r"\[([^\[\],:]+)[,:]([^\[\],:]+)\]")
_WORDS = {
    **{"G": "always", "F": "eventually", "U": "until"},
    **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "->": "implies"},
    **{">": "above", "<": "below", ">=": "at least", "<=": "at most"},
    **{"=": "equal to", "==": "equal to", "!=": "other than", "(": "", ")": ""},
}
_SYMBOL = re.compile(r"->|[<>!=]=|&&|\|\||-?\d+(?:\.\d+)?|\w+|\S")


def check_formula(answer: Any) -> None:
    if not isinstance(answer, str) or not answer.strip():
        raise InputError(f"`answer` should be the reference formula, not {answer!r:.60}.")


@checked_by(check_formula)
def same_formula(completion: str, answer: str) -> float:
    """1 if the reply is `answer`, apart from white space."""
    return float("".join(completion.split()) == "".join(answer.split()))


def atoms(formula: str) -> set[str]:
    """Its comparisons between two names or numbers, without white space."""
    return {"".join(atom.split()) for atom in _ATOM.findall(formula)}


def in_words(formula: str) -> str:
    """A word for each symbol, in the formula's order. It need not be well formed."""
    symbols = _SYMBOL.findall(_WINDOW.sub(r" from \1 to \2 ", formula))
    return " ".join(filter(None, (_WORDS.get(symbol, symbol) for symbol in symbols)))


@checked_by(check_formula)
def atom_recall(completion: str, answer: str) -> float:
    """The share of the `atoms` of `answer` that the reply has. 1 if neither has any."""
    given, wanted = atoms(completion), atoms(answer)
    return len(given & wanted) / len(wanted) if wanted else float(not given)


@checked_by(check_formula)
def length_match(completion: str, answer: str) -> float:
    """1 - the difference in characters, as a share of those of `answer`."""
    wanted = len(answer.strip())
    return 1 - abs(len(completion.strip()) - wanted) / wanted


@checked_by(check_formula)
def rouge_l(completion: str, answer: str) -> float:
    """The F1 of the longest common subsequence, in tokens that white space separates."""
    given, wanted = completion.split(), answer.split()
    longest = [0] * (len(wanted) + 1)
    for token in given:
        before = longest.copy()
        for n, other in enumerate(wanted):
            longest[n + 1] = before[n] + 1 if token == other else max(before[n + 1], longest[n])
    return 2 * longest[-1] / max(len(given) + len(wanted), 1)
