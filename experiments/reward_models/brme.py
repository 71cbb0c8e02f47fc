"""BRME: RL on a blend of an ensemble's surest reward and its lowest (arXiv:2409.15360).

A Bradley-Terry model gives each pair a chance p. Five Gaussian heads on one backbone then learn
from a fifth of the pairs each: a draw for the chosen reply is regressed on 2 (p - 0.5), and one for
the rejected on its negative. The reward is 0.6 x the mean of the narrowest head + 0.4 x the lowest
mean. The baseline takes the `nominal` first part alone, and both run twice as long as the base.

The targets are our recollection of the paper. That loss only ever narrows a head, so its width
tells how much it has trained on similar text. We start from the first model's backbone, and GRPO
stands in for PPO.

On the testbed a fifth of the labels is flipped. On a file, a second model that learns the same
pairs stands in for the gold score, and shares errors with the first.
"""

import copy
import math
from collections.abc import Iterable, Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._learned import flawed_rlhf

from rlx import Sweep, data, heads, recipes, use, weighted
from rlx.config import Column, ScorerName, Share
from rlx.losses import Term, mean_over
from rlx.recipes import piped
from rlx.rewards import learned
from rlx.rewards.batch import Groups, batch_reward
from rlx.verdicts import Features, Labels, Verdict, scoring

HEADS = 5


def gaussians(net: nn.Module, features: Features) -> Verdict:
    """The reward is the mean of the narrowest head."""
    means, raw = jnp.split(heads.linear(2 * HEADS, "gaussians")(features.hidden), 2, -1)
    draws = means + nn.softplus(raw) * jax.random.normal(net.make_rng("noise"), means.shape)
    nominal = jnp.take_along_axis(means, raw.argmin(-1, keepdims=True), -1)[..., 0]
    return Verdict(nominal, members=means, extras={"draws": draws})


def targets(rows: Iterable[data.Row], alpha: float = 2.0) -> Iterator[data.Row]:
    """From the first model's `scores`. A pair that it could not read is left out."""
    for index, row in enumerate(row for row in rows if None not in row["scores"]):
        target = alpha * math.tanh((row["scores"][0] - row["scores"][1]) / 2) / 2
        yield row | {"scores": [target, -target], "head": index % HEADS}


@scoring(labels="scores")
def own_regression(verdict: Verdict, labels: Labels, column: Column = "head") -> Term:
    """The squared error of a draw from the head to which the pair belongs."""
    own = nn.one_hot(verdict.seen.columns[column].astype(int), HEADS)[:, None]
    errors = (verdict.extras["draws"] * own).sum(-1) - labels.scores
    return mean_over(errors**2, labels.scored, labels)


@batch_reward(verifies=False)
def robust(groups: Groups, model: ScorerName, nominal: Share = 0.6) -> Float[np.ndarray, "B G"]:
    verdict = groups.verdict(model)
    return np.asarray(nominal * verdict.rewards + (1 - nominal) * verdict.each.min(-1))


def get_config(base: str = "rlhf") -> ConfigDict:
    config = flawed_rlhf(base)
    rm = config.stages.rm
    config.stages.teach = teach = recipes.like(rm, recipes.labelling(), "prompts")
    config.stages.brme = brme = copy.deepcopy(rm)
    brme.steps = brme.optimizer.decay_updates = rm.steps // 3
    teach.data = piped(rm.data, use(data.steps.take, count=brme.steps * brme.batch_size, seed=0))
    teach.rewards = weighted(use(learned.reward_model, model="stage:rm"))
    teach.batch_size, teach.fixed_seed, rm.fixed_seed = 64, True, True
    teach.prompts.too_long, brme.data = "drop", piped(recipes.written_by("teach"), targets)
    brme.model.name, brme.evaluation.data = "stage:rm", None
    brme.head, brme.loss = use(gaussians), weighted(own_regression)
    config.rewards.learned = use(robust, model="stage:brme", weight=1.0)
    config.steps *= 2
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    nominal = get_config(base)
    nominal.rewards.learned.nominal = 1.0
    return Sweep({"nominal": nominal, "brme": get_config(base)}, "reward/quality", seeds=4)
