"""Spending more tokens on an answer. A strategy is `(search, n, **options)`.

It returns one draft for each prompt, and `n` is its budget in candidates.
"""

from rlx.evals.search.context import Search
from rlx.evals.search.selection import best_of_n, majority, oracle, prune_then_rank, weighted_vote
from rlx.evals.search.stepwise import adaptive, beam_search, plan_then_execute, prune_midway

__all__ = [
    "Search",
    "adaptive",
    "beam_search",
    "best_of_n",
    "majority",
    "oracle",
    "plan_then_execute",
    "prune_midway",
    "prune_then_rank",
    "weighted_vote",
]
