"""Loss terms for a process reward model. A row is a solution, and the axis G holds its steps."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array
from pydantic import NonNegativeFloat

from rlx.config.names import Column
from rlx.errors import InputError
from rlx.losses.reward_models import logistic, mean_over
from rlx.losses.terms import Term
from rlx.verdicts import Labels, Verdict, scoring


@scoring(labels="scores", steps=True)
def step_cross_entropy(verdict: Verdict, labels: Labels, balanced: bool = False) -> Term:
    """The cross-entropy between each step's label, hard or soft, and the sigmoid of its reward.

    `balanced` gives the right and the wrong steps of a batch one half each.
    """
    chances, known = labels.scores, labels.scored
    right, wrong = chances, 1 - chances
    if balanced:
        right, wrong = (
            x * known.sum() / jnp.maximum(2 * (x * known).sum(), 1e-6) for x in (right, wrong)
        )
    logits = verdict.each
    values = right[..., None] * logistic(logits, 1.0) + wrong[..., None] * logistic(logits, 0.0)
    return mean_over(values, known, labels, {"accuracy": (verdict.rewards > 0) == labels.good})


@scoring(labels="classes", steps=True)
def q_ranking(verdict: Verdict, labels: Labels, margin: NonNegativeFloat = 4.0) -> Term:
    """Trains a process reward model to rank its steps as Q-values.

    Q rises from 0 along the right steps, and wrong ones lie `margin` lower (arXiv:2410.11287).

    Each right step is to be drawn from itself, those before it, an anchor at 0 and all wrong steps.
    So is the anchor, if any step is wrong. A solution's loss is the mean of those -log chances.
    """
    wrong = labels.classified & ~labels.good
    q = jnp.pad(verdict.each, [(0, 0), (1, 0), (0, 0)])
    right = jnp.pad(labels.good, [(0, 0), (1, 0)], constant_values=True)
    drawn = right.at[:, 0].set(wrong.any(1))
    wrong = jnp.pad(wrong, [(0, 0), (1, 0)])
    rivals = (jnp.tri(q.shape[1], dtype=bool) & right[:, None]) | wrong[:, None]
    raised = (q + margin * wrong[..., None])[:, None]
    terms = jax.nn.logsumexp(jnp.where(rivals[..., None], raised, -1e9), axis=2) - q
    values = jnp.where(drawn[..., None], terms, 0).sum(1) / jnp.maximum(drawn.sum(1), 1)[:, None]
    return mean_over(values, drawn.any(1), labels)


def _check_counts(columns: Mapping[str, Any], successes: str, trials: str, **_: Any) -> None:
    wins, tries = columns[successes], columns[trials]
    are_lists = isinstance(wins, list) and isinstance(tries, list)
    if not are_lists or any(n > 0 and not 0 <= k <= n for k, n in zip(wins, tries, strict=False)):
        raise InputError(
            f"`{successes}` and `{trials}` should be lists of counts, the first never the higher."
        )


@scoring(check=_check_counts, steps=True)
def beta_binomial(
    verdict: Verdict,
    labels: Labels,
    successes: Column = "successes",
    trials: Column = "trials",
    modesty: NonNegativeFloat = 0.05,
) -> Term:
    """Beta-Binomial: -log of the chance of k successes in n trials, under `heads.beta`.

    It adds `modesty` x |mean - k / n| x the concentration, with no gradient through the mean.
    """
    if (concentration := verdict.extras.get("concentration")) is None:
        raise InputError("It needs a head that gives a concentration, such as heads.beta.")
    known = verdict.seen.columns[trials] > 0
    k, n = (jnp.where(known, verdict.seen.columns[name], 1) for name in (successes, trials))
    mean = jax.nn.sigmoid(verdict.rewards)
    a, b = (jax.nn.sigmoid(s * verdict.rewards) * concentration + 1e-12 for s in (1, -1))
    choices = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    values = _log_beta(a, b) - _log_beta(k + a, n - k + b) - choices
    values += modesty * jnp.abs(jax.lax.stop_gradient(mean) - k / n) * concentration
    return mean_over(values, known, labels, {"concentration": concentration})


@scoring(steps=True)
def outcome_cross_entropy(
    verdict: Verdict, labels: Labels, correct: Column = "final_answer_correct"
) -> Term:
    """The cross-entropy between the outcome and the sigmoid of the sum of the steps' rewards.

    No step has a label. With `heads.log_ratio`, that trains an implicit process reward model
    (arXiv:2412.01981).
    """
    exists, chance = verdict.seen.exists, verdict.seen.columns[correct]
    total = jnp.where(exists[..., None], verdict.each, 0).sum(1)
    logs = {"accuracy": (total.mean(-1) > 0) == (chance >= 0.5)}
    return mean_over(logistic(total, chance[:, None]), exists.any(1), labels, logs)


def _log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)
