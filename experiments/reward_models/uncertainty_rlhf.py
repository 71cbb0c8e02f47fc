"""Uncertainty-aware RLHF: a reward's variance scales each sample's KL penalty (arXiv:2410.23726).

Ten linear heads on a frozen backbone give a mean R and a variance V, and the reward is
R - beta V log(p / p under the reference). The baseline has the same heads and a `constant` weight.
The claim is about risk, so the metric is the share of prompts whose gold score ends below the
starting model's. Each seed trains its heads on few pairs, which it draws anew.

The base's reward model stands in for a capable backbone, and GRPO for PPO. Our own choices are to
centre the heads, to divide V by its batch mean so that both arms have the same mean weight, and to
keep that ratio at 0.1 or more.

On the testbed a fifth of the labels is flipped. On a file, a second model that learns the same
pairs stands in for the gold score, and shares errors with the first.
"""

import copy

import jax.numpy as jnp
from ml_collections import ConfigDict
from rlx.experiments._learned import flawed_rlhf

from rlx import Sweep, chain, credit, data, heads, use
from rlx.evals.measures import Evaluated
from rlx.recipes import piped
from rlx.rewards import learned
from rlx.types import Channel, Rollouts, Scores


def over_batch_mean(scores: Scores, rollouts: Rollouts, channels: tuple[str, ...]) -> Scores:
    """Divides `channels` by their mean size in the batch, so that a variance loses its unit.

    A channel that is 0 throughout stays so.
    """

    def divide(channel: Channel) -> Channel:
        size = credit.moments(jnp.abs(channel.values), channel.valid, axis=(0, 1)).mean
        return channel.replace(values=channel.filled() / jnp.where(size > 0, size, 1))

    return credit.each(scores, channels, divide, "sample")


def worse_than_start(evaluated: Evaluated) -> dict[str, float]:
    now, start = (g.outcomes["quality"].values for g in (evaluated.graded, evaluated.start()))
    # The margin is for rounding, where the same scores come in another order.
    return {"worse_than_start": float(((now - start).mean(1) < -1e-6).mean())}


def with_constant_weight(base: str) -> ConfigDict:
    config = flawed_rlhf(base)
    config.stages.heads = ensemble = copy.deepcopy(config.stages.rm)
    config.stages.rm.fixed_seed = True
    ensemble.model.name, ensemble.backbone.frozen = "stage:rm", True
    ensemble.head, ensemble.steps = use(heads.ensemble, members=10), ensemble.steps // 8
    ensemble.optimizer.learning_rate, ensemble.optimizer.warmup_updates = 3e-3, 0
    config.rewards.learned.model = "stage:heads"
    config.credit = chain(use(credit.kl_penalty, beta=config.loss.kl.weight), credit.standardize)
    config.loss.kl.weight = 0.0
    config.evaluation.measures = chain(worse_than_start)
    return config


def get_config(base: str = "rlhf") -> ConfigDict:
    config = with_constant_weight(base)
    rows = piped(config.stages.heads.data, use(data.steps.take, count=64))
    config.rewards.variance = use(
        learned.uncertainty, model="stage:heads", calibration=rows, weight=0.0
    )
    config.credit.kl_penalty.update(scaled_by="variance", floor=0.1)
    config.credit = chain(use(over_batch_mean, channels=["variance"]), **config.credit)
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    arms = {"constant": with_constant_weight(base), "uncertainty_rlhf": get_config(base)}
    return Sweep(arms, "worse_than_start", "min", seeds=5)
