"""Requirements in temporal logic: `always x above 1 or  y below 2` is `G ( x>1 | y<2 )`.

Words are padded to one width, so that each lies at a fixed distance from its symbol.
"""

from collections.abc import Sequence

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.slots import fillings, with_slips

_ATOM = ("xy", "><", "123")
_SLOTS = ("GF", *_ATOM, "&|", *_ATOM)
_SHORT = 1 + len(_ATOM)  # The slots of a formula with one atom.
_WORDS = {"G": "always", "F": "later ", ">": "above", "<": "below", "&": "and", "|": "or "}


def requests(
    part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.08, omissions: Share = 0.2
) -> list[Row]:
    """Every fourth formula has one atom, and the others two.

    A demonstration gets a share `slips` of its symbols wrong, and leaves out the second atom with
    the chance `omissions`.
    """
    rows, short = [], fillings(part, count, _SLOTS[:_SHORT])
    for index, long in enumerate(fillings(part, count, _SLOTS)):
        chosen, rng = long if index % 4 else next(short)
        written = with_slips(chosen, _SLOTS[: len(chosen)], slips, rng)
        rows.append(
            {
                "prompt": " ".join(_WORDS.get(symbol, symbol) for symbol in chosen).ljust(30),
                "completion": _formula(written[:_SHORT] if rng.random() < omissions else written),
                "answer": _formula(chosen),
            }
        )
    return rows


def _formula(symbols: Sequence[str]) -> str:
    form = "{} ( {}{}{} )" if len(symbols) == _SHORT else "{} ( {}{}{} {} {}{}{} )"
    return form.format(*symbols)
