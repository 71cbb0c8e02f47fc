"""Following a chain through a hidden table: `a`, then `?a` gives `f`, `?f` gives `3`, and `=3`.

Each row has a table of its own, so without the tool an answer is a guess among four digits.
"""

import random
from collections.abc import Sequence

from ml_collections import ConfigDict
from pydantic import PositiveInt

from rlx.config import Share, chain, use
from rlx.data.rows import Part, Row
from rlx.data.turns import Turn
from rlx.envs import Tools
from rlx.rewards.tools import Call
from rlx.testbed.problems import below

KEYS, DIGITS, KNOWN = "abcdefgh", "0123", "wxyz"


def chains(
    part: Part = "train",
    count: PositiveInt = 1024,
    hops: tuple[int, ...] = (0, 1, 2),
    known: Share = 0.0,
) -> list[Row]:
    """Each number of `hops` in turn. A share `known` has a key whose digit never changes."""
    rows = []
    for index in range(count):
        rng = random.Random(f"chains:{part}:{index}")
        keys, answer = sorted(KEYS, key=lambda _: rng.random()), DIGITS[below(rng, 4)]
        path = [*keys[: hops[index % len(hops)]], answer]
        path = [KNOWN[int(answer)], answer] if rng.random() < known else path
        table = dict(zip(path, [*path[1:], answer], strict=True))
        rows.append({"prompt": path[0], "answer": answer, "table": table, "hops": len(path) - 1})
    return rows


def look(key: str, *, table: dict[str, str]) -> str:
    """What the key stands for."""
    return table.get(key, "-")


def terse(reply: str, tool: str = "look", parameter: str = "key") -> list[Call]:
    """`?x` calls the tool with x."""
    return [Call(tool, {parameter: reply[1:]})] if reply.startswith("?") else []


def environment() -> ConfigDict:
    return use(Tools, tools=chain(look), parse=terse)


def script(
    row: Row,
    turns: Sequence[Turn],
    upcoming: Turn,
    rng: random.Random,
    guesses: Share = 0.3,
    needless: Share = 0.35,
) -> str:
    """It may guess where it should look, and look up a digit that it already has."""
    last = upcoming.seen or row["prompt"]
    if last in DIGITS:
        return f"?{last}" if rng.random() < needless else f"={last}"
    if last in KEYS + KNOWN and rng.random() >= guesses:
        return f"?{last}"
    return f"={row['answer'] if last in KNOWN else DIGITS[below(rng, 4)]}"
