"""From rewards to advantages: a chain of small transforms over arrays."""

from rlx.credit.annealing import anneal
from rlx.credit.balancing import min_norm
from rlx.credit.chain import check as check
from rlx.credit.chain import needs as needs
from rlx.credit.chain import run as run
from rlx.credit.chain import start as start
from rlx.credit.chain import transform
from rlx.credit.channels import add, combine, drop_truncated, each, gate, multiply, pick, unweighted
from rlx.credit.comparisons import (
    center,
    from_comparisons,
    leave_one_out,
    ranks,
    standardize,
    standardize_batch,
    whiten,
)
from rlx.credit.filters import mixed_outcomes
from rlx.credit.lengths import (
    adaptive_length_penalty,
    overlong_penalty,
    relative_brevity,
)
from rlx.credit.levels import Reduction, by_step, on_steps, reduce
from rlx.credit.outcomes import (
    difficulty_weighted,
    rank_penalty,
    rarity_weighted,
    wrong_penalty,
)
from rlx.credit.process import (
    clip_steps,
    combine_steps,
    critic_step_gae,
    potential_differences,
    step_delta,
    step_gae,
)
from rlx.credit.statistics import Moments, moments, pass_rate, subset
from rlx.credit.temporal import gae, kl_penalty, on_last_token, return_to_go
from rlx.credit.trees import against_siblings, node_values
from rlx.credit.turns import among_turns, share_by_ranking, state_gae

__all__ = [
    "Moments",
    "Reduction",
    "adaptive_length_penalty",
    "add",
    "against_siblings",
    "among_turns",
    "anneal",
    "by_step",
    "center",
    "clip_steps",
    "combine",
    "combine_steps",
    "critic_step_gae",
    "difficulty_weighted",
    "drop_truncated",
    "each",
    "from_comparisons",
    "gae",
    "gate",
    "kl_penalty",
    "leave_one_out",
    "min_norm",
    "mixed_outcomes",
    "moments",
    "multiply",
    "node_values",
    "on_last_token",
    "on_steps",
    "overlong_penalty",
    "pass_rate",
    "pick",
    "potential_differences",
    "rank_penalty",
    "ranks",
    "rarity_weighted",
    "reduce",
    "relative_brevity",
    "return_to_go",
    "share_by_ranking",
    "standardize",
    "standardize_batch",
    "state_gae",
    "step_delta",
    "step_gae",
    "subset",
    "transform",
    "unweighted",
    "whiten",
    "wrong_penalty",
]
