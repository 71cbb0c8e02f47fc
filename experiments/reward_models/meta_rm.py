"""Meta reward modelling: a mixture of base rewards, learned so that one step fits a new user.

Half of a user's pairs in a batch give one Adam step on the mixture's logits. The loss of the other
half, taken through that step, trains the starting logits and the bases. Users whose loss is above
the batch's median weigh more. A new user then gets that one step, on ten pairs. The baseline
`pooled` trains the same head on everybody's pairs, and adapts in the same way.

Rows need a `user`, a number below 2048, and every fourth user is new. On the testbed a quarter of
the users dislikes flourishes. It has fewer steps than the paper, so its rates are larger.
"""

import collections
import random
from collections.abc import Iterable, Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside
from rlx.experiments._scorers import scale_rates
from rlx.experiments.reward_models._users import NEW_EVERY, SHOTS, hold_out_users, with_users

from rlx import Sweep, data, heads, losses, use, weighted
from rlx.config import Column, Share
from rlx.verdicts import Features, Labels, Verdict, scoring


@scoring(check=heads.check_user)
def mixture(
    net: nn.Module,
    features: Features,
    users: PositiveInt,
    bases: PositiveInt = 2,
    scale: PositiveFloat = 0.01,
    column: Column = "user",
) -> Verdict:
    each = heads.linear(bases, "bases", bias=False)(scale * features.hidden)
    start = net.param("start", nn.initializers.zeros, (bases,))
    own = heads.user_logits(net, features, users, bases, column)
    extras = {"bases": each, "start": jnp.broadcast_to(start, each.shape)}
    return Verdict((each * nn.softmax(start + own)[:, None]).sum(-1), extras=extras)


def robust(
    loss: Float[Array, " U"], counted: Bool[Array, " U"], share: float, softness: float
) -> Float[Array, " U"]:
    """Each loss, weighed by how far it is into the worst `share`. The weights have gradients."""
    above = loss - jnp.nan_to_num(jnp.nanquantile(jnp.where(counted, loss, jnp.nan), 1 - share))
    return loss * jnp.where(
        softness > 0, nn.sigmoid(above / jnp.maximum(softness, 1e-6)), above > 0
    )


@scoring(labels="pairs", whole_batch=True)
def after_adapting(
    verdict: Verdict,
    labels: Labels,
    rate: PositiveFloat = 1e-3,
    share: Share = 0.5,
    softness: NonNegativeFloat = 0.5,
    column: Column = "user",
) -> losses.Term:
    """Every row holds a copy of its user's logits, and one row of each user reports the loss."""
    user, used = verdict.seen.columns[column], labels.compared.any((1, 2))
    same = (user[:, None] == user) & used
    order = jax.random.permutation(jax.random.key(labels.step), len(user))
    rank = (same & (order < order[:, None])).sum(1)
    is_support = rank % 2 == 0

    def row_losses(logits: Float[Array, "B K"]) -> Float[Array, " B"]:
        rewards = (verdict.extras["bases"] * nn.softmax(logits)[:, None]).sum(-1)
        term = losses.bradley_terry(Verdict(rewards), labels)
        return (term.values * term.mask).sum((1, 2)) / jnp.maximum(term.mask.sum((1, 2)), 1)

    def mean_of(rows: Bool[Array, " B"], x: Float[Array, "B ..."]) -> Float[Array, "B ..."]:
        shares = (same & rows) / jnp.maximum((same & rows).sum(1, keepdims=True), 1)
        return jnp.matmul(shares, x, precision="highest")

    start, adam = verdict.extras["start"][:, 0], optax.adam(rate, eps_root=1e-16)
    slope = mean_of(is_support, jax.grad(lambda logits: row_losses(logits).sum())(start))
    query = mean_of(~is_support, row_losses(start + adam.update(slope, adam.init(start))[0]))
    counted = used & (rank == 0) & (same.sum(1) > 1)
    values = robust(query, counted, share, softness)
    return losses.Term(values[:, None, None], counted[:, None, None], "tokens")


def in_runs(rows: Iterable[data.Row], length: PositiveInt) -> Iterator[data.Row]:
    """Runs of one user's rows, in a random order, so that a batch holds a few users."""
    by_user, rng = collections.defaultdict(list), random.Random(0)
    for row in rows:
        by_user[row["user"]].append(row)
    runs = [own[n : n + length] for own in by_user.values() for n in range(0, len(own), length)]
    return (row for run in sorted(runs, key=lambda _: rng.random()) for row in run)


def pooled(base: str) -> ConfigDict:
    config, users = with_users(base, plain=0.25)
    config.head, is_toy = use(mixture, users=users), is_tiny(config)
    known = hold_out_users(config)
    known.data.steps.in_runs = use(in_runs, length=2 * SHOTS)
    known.shuffle, known.batch_size, known.optimizer.learning_rate = False, 4 * SHOTS, 1e-3
    if is_toy:
        config.head.scale = known.head.scale = 1.0
        known.optimizer.learning_rate = 1e-2
    scale_rates(known, {"users": 0.0})
    # One batch holds all the new users' pairs, and Adam steps each user's logits on their own.
    config.steps, config.shuffle = 1, False
    config.batch_size = SHOTS * users // NEW_EVERY
    config.optimizer.update(learning_rate=1.0 if is_toy else 1e-3, warmup_updates=0, max_norm=None)
    scale_rates(config, {"users": 1.0}, rest=0.0)
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    config = pooled(base)
    rate = config.optimizer.optimizer.learning_rate
    config.stages.known.loss = weighted(use(after_adapting, rate=rate))
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    return beside("meta_rm", get_config(base), pooled(base), baseline="pooled")
