"""ToolRL: credit for each tool name, parameter name and value of a call (arXiv:2504.13958).

The reward is format, 0 or 1, plus that credit scaled to [-3, 3]. The baseline is the paper's coarse
ablation, which gives -3 or 3. Its length bonus and its schedules are left out. Ours: an optional
argument may be omitted. Stand-ins: the tiny decoder writes Python calls and no reasoning, so its
format is that the reply ends.

    rlx sweep toolrl:bfcl:data/bfcl --workdir runs/toolrl
"""

import functools
from typing import Any

from ml_collections import ConfigDict
from rlx.experiments._comparison import beside

from rlx import Sweep, recipes, rewards, use
from rlx.data import structured


def matching(completion: str, calls: Any, *, coarse: bool = False) -> float:
    """Where no call is wanted it is 0, and only the format counts."""
    graded = functools.partial(rewards.tool_call_overlap, shared=False)  # As in the paper.
    match = rewards.tool_calls if coarse else graded
    return 6 * match(completion, calls) - 3 if structured(calls) else 0.0


def get_config(base: str = "tiny_tools") -> ConfigDict:
    config = recipes.load(base)
    config.rewards.correct.weight = 0.0
    config.rewards.format.weight = 1.0
    config.rewards.matching = use(matching, weight=1.0)
    return config


def get_sweep(base: str = "tiny_tools") -> Sweep:
    coarse = get_config(base)
    coarse.rewards.matching.coarse = True
    return beside("toolrl", get_config(base), coarse, baseline="all_or_nothing")
