"""LENS: wrong answers pay for their confidence, so all-wrong groups teach (arXiv:2510.08696).

Such a group is only centred, and counts for a quarter. Confidence is the geometric mean of the
tokens' probabilities throughout, where the paper's equation has the whole sequence's.
"""

import jax.numpy as jnp
from ml_collections import ConfigDict
from rlx.experiments._comparison import beside_grpo

from rlx import Sweep, chain, credit, recipes
from rlx.types import Rollouts, Scores


@credit.transform(min_group_size=2)
def confidence_penalty(scores: Scores, rollouts: Rollouts) -> Scores:
    """Adds `confidence`, which takes up to 1 / G from a wrong sample, the more the surer it was.

    That is c / (D - c) / G, with c the geometric mean of its tokens' probabilities, and D the
    larger of 2 max(c) and, if some sample is correct, 1 / mean(correct / c).
    """
    known = credit.subset(scores, rollouts)
    logs = credit.moments(rollouts.logprobs, rollouts.mask, axis=2).mean[..., 0]
    # Only ratios of confidences matter, and these cannot all underflow.
    c = jnp.exp(jnp.maximum(logs - credit.moments(logs, known).max, -60))
    inverse = credit.moments(rollouts.correct / c, known)
    difficulty = jnp.maximum(jnp.where(inverse.mean > 0, 1 / inverse.mean, 0), 2)
    return credit.add(
        scores, "confidence", -c / (difficulty - c) / inverse.size, rollouts.wrong, known
    )


@credit.transform(min_group_size=2)
def normalize(scores: Scores, rollouts: Rollouts, all_wrong: float = 0.25) -> Scores:
    usual, centred = (f(scores, rollouts)["total"] for f in (credit.standardize, credit.center))
    has_correct = credit.pass_rate(scores, rollouts) > 0
    values = jnp.where(has_correct, usual.values, all_wrong * centred.values)
    return {"total": usual.replace(values=values)}


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(base)
    config.credit = chain(confidence_penalty, credit.combine, normalize)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return beside_grpo("lens", get_config(base), base)
