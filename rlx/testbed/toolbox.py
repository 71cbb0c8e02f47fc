"""Requests for two tool calls: `F12 U3` is answered by `[f(a=1,b=2),u(x=3)]`.

Each tool has parameter names of its own, which the model has to know.
"""

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.slots import fillings, with_slips

PARAMETERS = {"f": "ab", "g": "bc", "h": "ca", "u": "x", "v": "y", "w": "z"}
VALUES = "12345"
SLOTS = ("fgh", VALUES, VALUES, "uvw", VALUES)


def requests(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.15) -> list[Row]:
    """In a demonstration, each tool, each value and the last parameter name is wrong by `slips`."""
    rows = []
    for asked, rng in fillings(part, count, SLOTS):
        first, a, b, second, c = with_slips(asked, SLOTS, slips, rng)
        [r] = with_slips(PARAMETERS[second], ["xyz"], slips, rng)
        p, q = list(PARAMETERS[first])
        rows.append(
            {
                "prompt": "{}{}{} {}{}".format(*asked).upper(),
                "completion": f"[{first}({p}={a},{q}={b}),{second}({r}={c})]",
                "calls": [_call(*asked[:3]), _call(*asked[3:])],
            }
        )
    return rows


def _call(name: str, *values: str) -> Row:
    return {"name": name, "arguments": dict(zip(PARAMETERS[name], map(int, values), strict=True))}
