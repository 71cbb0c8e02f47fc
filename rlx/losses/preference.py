"""Loss terms that train a policy on preferences.

Below, u is a completion's log-probability less the reference's, and h = u(better) - u(worse).
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat, PositiveFloat

from rlx.config import Component, Share
from rlx.losses.reward_models import logistic, mean_over, pair_logs
from rlx.losses.terms import Term
from rlx.verdicts import Labels, Verdict, scoring


@scoring(reads=("reference",), labels="pairs")
def dpo(
    verdict: Verdict,
    labels: Labels,
    beta: PositiveFloat = 0.1,
    smoothing: Share = 0.0,
    confidence: Component | None = None,
) -> Term:
    """Direct preference optimisation, on pairs and against the reference.

    -log sigmoid(beta h), or its cross-entropy with a soft label (arXiv:2305.18290).

    Each pair is weighed by `confidence(beta h)`, which has no gradient.
    """
    rewards = beta * verdict.seen.log_ratios
    values = logistic(_gaps(rewards), labels.preferences, smoothing)
    if confidence:
        values *= jax.lax.stop_gradient(confidence(_gaps(rewards)))
    return _over_pairs(values, rewards, labels)


@scoring(reads=("reference",), labels="pairs")
def ipo(
    verdict: Verdict, labels: Labels, beta: PositiveFloat = 0.1, per_token: bool = True
) -> Term:
    """Identity preference optimisation: a squared loss on pairs, against the reference.

    (h - 1 / (2 beta))², where `per_token` divides each u by its length (arXiv:2310.12036).

    For a soft label p the target is (2 p - 1) / (2 beta).
    """
    seen = verdict.seen
    u = seen.log_ratios / jnp.maximum(seen.lengths, 1) if per_token else seen.log_ratios
    values = (_gaps(u) - (2 * labels.preferences - 1) / (2 * beta)) ** 2
    return _over_pairs(values, beta * u, labels)


@scoring(reads=("logprobs",), labels="pairs")
def simpo(
    verdict: Verdict, labels: Labels, beta: PositiveFloat = 2.0, gamma: NonNegativeFloat = 0.5
) -> Term:
    """Simple preference optimisation, on pairs and by their mean log-probs.

    -log sigmoid(beta x the gap in mean log-probs - gamma), with no reference (arXiv:2405.14734).

    A tie has no margin.
    """
    assert verdict.seen.logprobs is not None
    rewards = beta * verdict.seen.logprobs / jnp.maximum(verdict.seen.lengths, 1)
    values = logistic(_gaps(rewards) - gamma * labels.decided, labels.preferences)
    return _over_pairs(values, rewards, labels)


@scoring(reads=("mismatched",), labels="classes")
def kto(
    verdict: Verdict,
    labels: Labels,
    beta: PositiveFloat = 0.1,
    good_weight: NonNegativeFloat = 1.0,
    bad_weight: NonNegativeFloat = 1.0,
) -> Term:
    """Kahneman-Tversky optimisation, on completions that are labelled good or bad.

    1 - sigmoid(beta (u - z)) if good, and 1 - sigmoid(beta (z - u)) if bad (arXiv:2402.01306).

    z is the batch's mean u of completions after the wrong prompt, if that is above 0.
    """
    assert verdict.seen.mismatched is not None
    z = jnp.maximum(verdict.seen.mismatched, 0)
    gain = beta * (verdict.seen.log_ratios - z)
    values = jnp.where(
        labels.good, good_weight * jax.nn.sigmoid(-gain), bad_weight * jax.nn.sigmoid(gain)
    )
    return mean_over(values, labels.classified, labels, {"kl": jnp.full(gain.shape, z)})


def _gaps(rewards: Float[Array, "B G"]) -> Float[Array, "B G G"]:
    return rewards[:, :, None] - rewards[:, None]


def _over_pairs(
    values: Float[Array, "B G G"], rewards: Float[Array, "B G"], labels: Labels
) -> Term:
    chosen = jnp.broadcast_to(rewards[:, :, None], values.shape)
    logs = {"chosen": chosen, "rejected": chosen.mT, **pair_logs(_gaps(rewards), labels)}
    return mean_over(values, labels.compared, labels, logs)
