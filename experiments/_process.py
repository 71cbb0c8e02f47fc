"""What the experiments with step rewards, and those with search, share."""

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.configs.process_rl import add_prm

from rlx import Sweep, chain, recipes, use
from rlx.config import Part
from rlx.evals import search
from rlx.rewards import process

PICKED = "search/pick/accuracy"


def searching(base: str | ConfigDict, strategy: Part) -> ConfigDict:
    """The base recipe with no training. It only answers the held-out prompts by `strategy`."""
    config = recipes.load(base) if isinstance(base, str) else base
    config.steps, config.evaluation.samples = 0, 1
    config.evaluation.search = chain(pick=strategy)
    return config


def picking(base: str, n: int = 8) -> ConfigDict:
    """Best-of-N by the reward `scorer`, which the caller adds."""
    return searching(base, use(search.best_of_n, n=n))


def add_scorer(config: ConfigDict, rows: ConfigDict, squash: str = "sigmoid") -> ConfigDict:
    """Adds the reward `scorer`, and returns the stage `prm` that each seed trains for it."""
    prm = add_prm(config, rows)
    prm.fixed_seed = False
    if is_tiny(config):
        prm.steps = prm.optimizer.decay_updates = 200
    config.rewards.scorer = use(
        process.process_reward, model="stage:prm", squash=squash, weight=0.0
    )
    return prm


def by_search(seeds: int = 4, **arms: ConfigDict) -> Sweep:
    """The claim that each arm's search is more often right than the first's."""
    return Sweep(arms, PICKED, seeds=seeds)
