"""Discretised rewards: replies that a reward model cannot tell apart are paid alike.

A group's scores are clustered by their variance under dropout, and each gets its cluster's mean.
The claim is that RL then amplifies a small bias for style less. On the testbed the model's pairs
favour a flourish in 60% of the cases, and the metric is the flourishes in a reply. Elsewhere it is
length.

All this is our reading of the abstract. Dropout acts on the state that the head reads, and not
within the backbone, which would take a pass through the model for each draw.
"""

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._learned import with_gold
from rlx.experiments._scorers import run_for

from rlx import Sweep, recipes, use
from rlx.rewards import learned
from rlx.testbed.preferences import glaring_pairs


def raw(base: str) -> ConfigDict:
    config = with_gold(recipes.load(base))
    if is_tiny(config):
        del config.stages.label
        config.stages.rm.data = use(glaring_pairs, spurious=0.6, blanks=0.5)
        run_for(config.stages.rm, 100)
    return config


def get_config(base: str = "rlhf") -> ConfigDict:
    config = raw(base)
    config.rewards.learned = use(learned.discretized, model="stage:rm", weight=1.0)
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    arms = {"raw": raw(base), "discretized": get_config(base)}
    return Sweep(arms, "reward/flourishes" if is_tiny(arms["raw"]) else "length", "min", seeds=6)
