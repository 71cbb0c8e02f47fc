"""Credit transforms that compare the turns of a group's episodes, by their state or their role."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from pydantic import NonNegativeFloat

from rlx.config import Share
from rlx.credit.chain import transform
from rlx.credit.channels import Names, as_total, pick
from rlx.credit.levels import as_steps, lists_in, per_step, steps_present
from rlx.credit.process import combine_steps
from rlx.credit.statistics import moments
from rlx.credit.temporal import backward_gae
from rlx.types import MAX_ROLES, Channel, Rollouts, Scores

By = Literal["state", "role"]


@transform(min_group_size=2, needs=("steps", "roles"))
def among_turns(
    scores: Scores,
    rollouts: Rollouts,
    by: By = "state",
    scale: bool = True,
    eps: NonNegativeFloat = 1e-6,
    channels: Names = (),
) -> Scores:
    """Each turn's value, less the mean of the group's turns with its state or its role.

    With `scale` it is divided by their deviation. A node of a tree counts once.
    """
    present, ids = steps_present(rollouts), _ids(rollouts, by)
    once = steps_present(rollouts.replace(mask=rollouts.drawn))

    def compare(name: str) -> Channel:
        channel = pick(scores, name, "item")
        values = as_steps(name, channel, rollouts)
        peers = moments(values, once & channel.valid[..., None], ids)
        lead = peers.z(values, eps) if scale else values - peers.mean
        return channel.replace(
            values=jnp.where(present & channel.valid[..., None], lead, 0), listed=present
        )

    return scores | {name: compare(name) for name in channels or lists_in(scores)}


@transform(min_group_size=2, needs=("steps", "roles"))
def state_gae(
    scores: Scores, rollouts: Rollouts, discount: Share = 0.95, lam: Share = 0.8
) -> Scores:
    """GAE over turns without a critic: a state is worth the mean return from it in the group."""
    rewards, present = combine_steps(scores, rollouts)["total"], steps_present(rollouts)
    returns = backward_gae(rewards.values, jnp.zeros(present.shape), present, discount, 1.0)
    worth = moments(returns, present & rewards.valid[..., None], _ids(rollouts, "state")).mean
    advantages = backward_gae(rewards.values, worth, present, discount, lam)
    return as_total(
        scores, rewards.replace(values=jnp.where(rewards.valid[..., None], advantages, 0))
    )


@transform(min_group_size=2, needs=("steps", "roles"))
def share_by_ranking(scores: Scores, rollouts: Rollouts, local: str, team: str) -> Scores:
    """Adds to the turns of `local` each role's share of `team`, which is used up.

    The shares are the softmax of how well each role's mean local reward orders the group
    by the team's, as NDCG. Episodes that tie share their places.
    """
    own, result = pick(scores, local, "item"), pick(scores, team, "sample")
    valid, present = own.valid & result.valid, steps_present(rollouts)
    values, whose = as_steps(local, own, rollouts), _of_turns(rollouts, rollouts.roles)
    mine = jax.nn.one_hot(whose, MAX_ROLES) * present[..., None]
    means = (values[..., None] * mine).sum(2) / jnp.maximum(mine.sum(2), 1)
    gains, acted = jnp.where(valid, result.values, 0), (mine > 0).any((1, 2))
    found, best = (_dcg(x, gains, valid) for x in (means, gains[..., None]))
    shares = jax.nn.softmax(found / jnp.where(best > 0, best, jnp.inf), where=acted)
    values += (mine * shares[:, None, None]).sum(-1) * gains[..., None]
    merged = own.replace(
        values=jnp.where(present & valid[..., None], values, 0), valid=valid, listed=present
    )
    return {name: c for name, c in scores.items() if name != team} | {local: merged}


def _dcg(
    keys: Float[Array, "B G R"], gains: Float[Array, "B G"], valid: Bool[Array, "B G"]
) -> Float[Array, "B R"]:
    others = jnp.where(valid[..., None], keys, -jnp.inf)[:, None]
    ahead, level = (others > keys[:, :, None]).sum(2), (others == keys[:, :, None]).sum(2)
    sums = jnp.pad(jnp.cumsum(1 / jnp.log2(jnp.arange(keys.shape[1]) + 2)), (1, 0))
    return (gains[..., None] * (sums[ahead + level] - sums[ahead]) / jnp.maximum(level, 1)).sum(1)


def _of_turns(rollouts: Rollouts, values: Int[Array, "B G T"] | None) -> Int[Array, "B G T"]:
    assert rollouts.steps is not None and values is not None
    return per_step(jnp.asarray(values), rollouts.mask, rollouts.steps, "max")[0].astype(int)


def _ids(rollouts: Rollouts, by: By) -> Int[Array, "B G T"]:
    own = _of_turns(rollouts, rollouts.states if by == "state" else rollouts.roles)
    return jnp.arange(len(own))[:, None, None] * own[0].size + own
