"""X-Ragent: agreeing with the tools, and sparing them, pay only beside a right answer.

R = correct (1 + 0.2 consistency - 0.1 cost), where the cost is the share of the turns' calls that
is used. `ungated` adds the terms instead, and the baseline has only the first. In every arm a
result that fails a check is withheld. The claim is more accuracy; each trial also counts the calls.

This is our reading of the abstract. Text stands in for X-rays, and a reply is consistent if its
last word is in the last thing that it saw. The check only refuses a result that says that nothing
was found.
"""

import dataclasses
import re
from collections.abc import Sequence

from ml_collections import ConfigDict

from rlx import Sweep, chain, credit, envs, recipes, use
from rlx.config import reference
from rlx.rewards import Call


@dataclasses.dataclass
class Checked(envs.Tools):
    invalid: str = "-|No passage.*"

    def run(self, calls: Sequence[Call]) -> list[tuple[str, bool]]:
        found = super().run(calls)
        return [("Withheld.", False) if re.fullmatch(self.invalid, x[0]) else x for x in found]


def conduct(turns: list[envs.Turn], prompt: object, *, budget: int) -> float:
    words = re.findall(r"\w+", turns[-1].action)
    is_consistent = bool(words) and words[-1] in (turns[-1].seen or str(prompt))
    return 0.2 * is_consistent - 0.1 * min(sum(turn.calls for turn in turns) / budget, 1)


def get_config(base: str = "tiny_lookup", method: str = "gated") -> ConfigDict:
    config = recipes.load(base)
    config.episodes.environment.fn = reference(Checked)
    if method != "grpo":
        config.rewards.conduct = use(conduct, budget=config.episodes.max_turns, weight=1.0)
    if method == "gated":
        config.credit = chain(
            use(credit.gate, channels=("conduct",)), credit.combine, credit.standardize
        )
    return config


def get_sweep(base: str = "tiny_lookup") -> Sweep:
    return Sweep({name: get_config(base, name) for name in ("grpo", "ungated", "gated")})
