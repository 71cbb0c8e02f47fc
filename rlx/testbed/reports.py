"""Findings in any order: `scan 305` is answered by `rib fine. lung mass. arm scar.`

Each digit tells the state of one organ. As in real reports, the commonest finding is a normal one.
"""

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.problems import problems, spell
from rlx.testbed.slots import with_slips

ORGANS = ("lung", "rib", "arm")
STATES = ("fine", "fine", "fine", "mass", "cyst", "scar")  # By digit.


def reports(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.2) -> list[Row]:
    """The `answer` has the organs in order. A demonstration shuffles them, and errs by `slips`."""
    rows, slots = [], [list(dict.fromkeys(STATES))] * len(ORGANS)
    for code, rng in problems(part, count, len(ORGANS), len(ORGANS), len(STATES)):
        states = [STATES[digit] for digit in code]
        shown = _sentences(with_slips(states, slots, slips, rng))
        rows.append(
            {
                "prompt": f"scan {spell(code)}",
                "completion": " ".join(sorted(shown, key=lambda _: rng.random())),
                "answer": " ".join(_sentences(states)),
            }
        )
    return rows


def finding_f1(completion: str, answer: str) -> float:
    """Between the sentences of both. A repeated one is right only once."""
    given, true = ([s.strip() for s in t.split(".") if s.strip()] for t in (completion, answer))
    return 2 * len({*given} & {*true}) / (len(given) + len(true))


def _sentences(states: list[str]) -> list[str]:
    return [f"{organ} {state}." for organ, state in zip(ORGANS, states, strict=True)]
