"""Tracing a program: `a=1;b=a+2;c=b+0;d=c+2` is answered by `a: 1;b: 3;c: 3;d: 5;=5`.

The states are worked out here. They are those that the sandbox gives for the same program.
"""

import itertools

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import tiny_on

from rlx import recipes, rewards, testbed, use, weighted
from rlx.config import Share
from rlx.data import Part, Row
from rlx.testbed.slots import fillings, with_slips

SLOTS = ("0123", "012", "012", "012")  # No value passes 9.


def programs(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.15) -> list[Row]:
    """A demonstration misreads each number by `slips`, and carries on from its wrong state."""
    rows = []
    for numbers, rng in fillings(part, count, SLOTS):
        true, shown = _states(numbers), _states(with_slips(numbers, SLOTS, slips, rng))
        rows.append(
            {
                "prompt": "a={};b=a+{};c=b+{};d=c+{}".format(*numbers),
                "completion": f"{';'.join(shown)};={shown[-1][-1]}",
                "states": true,
                "answer": true[-1][-1],
            }
        )
    return rows


def _states(numbers: list[str]) -> list[str]:
    values = itertools.accumulate(map(int, numbers))
    return [f"{name}: {value}" for name, value in zip("abcd", values, strict=True)]


def recipe(base: str) -> ConfigDict:
    """The base recipe. In `tiny`, this task takes the place of the sums."""
    if base != "tiny":
        return recipes.load(base)
    config = tiny_on(programs, prompt_tokens=32, reply_tokens=24)
    states = use(rewards.each_state, opening="", closing=";", weight=0.0)
    config.rewards = weighted(testbed.correct, states=states)
    config.compute.row_tokens = 448  # Room for two groups.
    return config
