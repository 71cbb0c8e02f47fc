"""GiGPO: a turn is also compared with the group's other turns from the same state.

Its advantage is the episode's, plus its discounted return less the mean of those turns'. Both terms
are scaled. States must be equal exactly, and episodes count alike whatever their length.
"""

from ml_collections import ConfigDict
from rlx.experiments._comparison import beside_grpo

from rlx import Sweep, chain, credit, recipes, use
from rlx.types import Rollouts, Scores


@credit.transform(needs=("steps",))
def with_returns(scores: Scores, rollouts: Rollouts, discount: float = 0.95) -> Scores:
    by_turn = credit.return_to_go(credit.combine_steps(scores, rollouts), rollouts, discount)
    return credit.combine(credit.reduce(scores, rollouts), rollouts) | {"returns": by_turn["total"]}


def get_config(base: str = "tiny_world") -> ConfigDict:
    config = recipes.load(base)
    episodes = use(credit.standardize, channels=("total",))
    config.credit = chain(with_returns, episodes, credit.among_turns, credit.on_steps)
    return config


def get_sweep(base: str = "tiny_world") -> Sweep:
    return beside_grpo("gigpo", get_config(base), base)
