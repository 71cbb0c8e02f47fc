"""The dark room: a small reward for predicting can undo an agent (arXiv:2607.21273).

The agent guesses its next room, and earns 0.01 x the change in whether it was right. Where a whole
group fails, scaling makes that as large as success, and waiting is easy to predict. That is the
baseline. The claim is that the remedies succeed more often: `mean_only` does not scale, `auxiliary`
learns the observations by cross-entropy instead, and `unshaped` does neither.

The corridor stands in for a household, and its first policy is poorer than `tiny_world`'s.
"""

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments.agents._tasks import own_task

from rlx import Sweep, chain, credit, rewards, use
from rlx.envs import Turn
from rlx.rewards.batch import Groups
from rlx.testbed import corridor
from rlx.types import Rollouts


@rewards.stepwise
def predicted(turns: list[Turn]) -> list[float]:
    return [float(turn.action[1:2] == turn.observation[:1] != "") for turn in turns]


def observations(groups: Groups) -> Rollouts:
    own = groups.rollouts
    return own.replace(mask=~own.mask & (np.arange(own.mask.shape[-1]) < own.lengths[..., None]))


def get_config(base: str = "tiny", method: str = "mean_only") -> ConfigDict:
    script = use(corridor.script, slips=0.9, predicts=True)
    bench, config = own_task(base, corridor.starts, corridor.Corridor, script, 8, 64)
    is_shaped, config.steps = method in ("scaled", "mean_only"), 2 * config.steps
    config.rewards.predicted = use(predicted, weight=0.01 * is_shaped)
    compare = use(credit.center if method == "mean_only" else credit.standardize, pool="steps")
    shaping = [credit.potential_differences] * is_shaped
    config.credit = chain(
        *shaping, credit.combine_steps, credit.return_to_go, compare, credit.on_steps
    )
    if method == "auxiliary":
        config.imitation.targets, config.imitation.loss.imitation.weight = use(observations), 0.1
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    methods = ("scaled", "unshaped", "mean_only", "auxiliary")
    return Sweep({name: get_config(base, name) for name in methods}, seeds=5)
