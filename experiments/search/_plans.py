"""Sums with a plan in every step: `2 + 0 + 1 + 2` is answered by `2:2;0:2;1:3;2:5;=5`.

The plan, up to `:`, names the term to add. Its execution, up to `;`, is the sum so far. A term
takes as many characters as a step, so the two lie at a fixed distance, as in `running_sums`.
"""

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import tiny_on

from rlx import recipes, testbed, weighted
from rlx.config import Share
from rlx.data import Part, Row
from rlx.testbed.problems import below, problems, spell

LENGTH, TERMS = 4, 3  # No right sum reaches 9, where a wrong one stops.


def planned_sums(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.1) -> list[Row]:
    """A demonstration gets each plan and each execution wrong by `slips`, and carries on.

    A slip is 1 or 2 too high. So none cancels another, and few continuations label a step well.
    """
    rows = []
    for digits, rng in problems(part, count, LENGTH, LENGTH, TERMS):
        text, total = "", 0
        for digit in digits:
            misread, miscounted = ((1 + below(rng, 2)) * (rng.random() < slips) for _ in range(2))
            total = min(total + digit + misread + miscounted, 9)
            text += f"{digit + misread}:{total};"
        rows.append(
            {
                "prompt": " + ".join(spell(digits)),
                "completion": f"{text}={total}",
                "answer": str(sum(digits)),
            }
        )
    return rows


def recipe(base: str) -> ConfigDict:
    """The base recipe. In `tiny`, this task takes the place of the sums."""
    if base != "tiny":
        return recipes.load(base)
    config = tiny_on(planned_sums, prompt_tokens=20, reply_tokens=20)
    config.rewards = weighted(testbed.correct)
    return config
