"""Credit that depends on which of a group's samples are correct, or which tests they pass."""

import jax
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import NonNegativeFloat

from rlx.config import Share
from rlx.credit.chain import transform
from rlx.credit.channels import Names, add, each
from rlx.credit.statistics import moments, pass_rate, places, subset
from rlx.types import Channel, Rollouts, Scores


def wrong_penalty(scores: Scores, rollouts: Rollouts, size: NonNegativeFloat = 1.0) -> Scores:
    """Adds `wrong`: -size for each wrong sample."""
    penalties = jnp.full(rollouts.lengths.shape, -size)
    return add(scores, "wrong", penalties, rollouts.wrong, subset(scores, rollouts))


@transform(min_group_size=2)
def rank_penalty(scores: Scores, rollouts: Rollouts) -> Scores:
    """Adds `rank`, which takes most from the wrong samples that the policy found likeliest.

    In place k it is -w(k) / the group's sum of w, with w(k) = 1 / log2(k + 1). A group without a
    correct sample has no ranking to mend, and gets 0.
    """
    known, likelihood = subset(scores, rollouts), jnp.where(rollouts.mask, rollouts.logprobs, 0)
    weights = jnp.where(known, 1 / jnp.log2(places(likelihood.sum(-1), known) + 2), 0)
    has_target = pass_rate(scores, rollouts) > 0
    shares = weights / weights.sum(1, keepdims=True)
    return add(scores, "rank", -shares, rollouts.wrong & has_target, known)


@transform(min_group_size=2)
def difficulty_weighted(
    scores: Scores,
    rollouts: Rollouts,
    low: NonNegativeFloat = 0.4,
    high: NonNegativeFloat = 1.5,
    midpoint: Share = 0.75,
    steepness: NonNegativeFloat = 10.0,
    channels: Names = (),
) -> Scores:
    """Makes the surprising outcomes count more: successes in hard groups, failures in easy ones.

    Positive values are multiplied by w(pass rate), and the others by w(1 - pass rate), where w is
    a sigmoid that falls from `high` to `low`. Standardising afterwards would undo most of it.
    """
    rate = pass_rate(scores, rollouts)

    def weigh(channel: Channel) -> Channel:
        values, p = channel.filled(), rate if channel.level == "sample" else rate[..., None]
        expected = jnp.where(values > 0, p, 1 - p)
        weights = low + (high - low) * jax.nn.sigmoid(steepness * (midpoint - expected))
        return channel.replace(values=values * weights)

    return each(scores, channels, weigh)


@transform(min_group_size=2)
def rarity_weighted(
    scores: Scores, rollouts: Rollouts, channels: Names = (), sharpness: NonNegativeFloat = 2.0
) -> Scores:
    """From test results to one value a sample: the sum of the weights of the tests that it passed.

    A test that a share p of the group passes weighs exp(-sharpness p) / D. D counts the tests of
    similar difficulty, through a Gaussian kernel that is half as wide as the deviation of p.
    """

    def weigh(channel: Channel) -> Channel:
        counted = channel.counted(rollouts)
        passed = counted & (channel.values >= 1)
        exists, rates = counted.any(1), passed.sum(1) / jnp.maximum(counted.sum(1), 1)
        weights = jnp.exp(-sharpness * rates) / _density(rates, exists)
        return channel.replace(values=jnp.where(passed, weights[:, None], 0).sum(-1), listed=None)

    return each(scores, channels, weigh, "item")


def _density(rates: Array, exists: Array) -> Array:
    tests = moments(rates, exists)
    width = tests.std * jnp.sqrt(1 - 1 / jnp.maximum(tests.size, 1)) / 2
    gaps = (rates[..., None] - rates[:, None]) / jnp.where(width > 0, width, 1)[..., None]
    return jnp.maximum(jnp.where(exists[:, None], jnp.exp(-(gaps**2) / 2), 0).sum(-1), 1)
