"""IGPO: a turn earns how far its observation raises the chance of the right answer.

The last turn earns the outcome. All of a group's turn rewards are standardised together, and a
turn's advantage is the sum from it on. So a group that is all wrong still teaches. On the testbed
every chain has two hops.
"""

from ml_collections import ConfigDict

from rlx import Sweep, chain, credit, recipes, use
from rlx.rewards import turns


def get_config(base: str = "tiny_lookup", gains: bool = True) -> ConfigDict:
    config, lead = recipes.load(base), "Answer: "
    if base == "tiny_lookup":
        config.data.hops, config.evaluation.data.hops, lead = (2,), (2,), "="
    if gains:
        config.rewards.gain = use(turns.information_gain, lead=lead, weight=1.0)
        pooled = use(credit.standardize, pool="steps", eps=1e-6)
        config.credit = chain(credit.combine_steps, pooled, credit.return_to_go, credit.on_steps)
    return config


def get_sweep(base: str = "tiny_lookup") -> Sweep:
    return Sweep({"grpo": get_config(base, False), "igpo": get_config(base)})
