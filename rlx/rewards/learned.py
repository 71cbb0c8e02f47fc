"""Batch rewards from trained models: a reward model's verdict, and the distance from a teacher."""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlx.config import Component
from rlx.config.names import ONLINE, ScorerName
from rlx.data.labels import completions_of
from rlx.errors import InputError
from rlx.losses.distillation import Between, Divergence, Teachers, divergence
from rlx.rewards.batch import Groups, batch_reward

__all__ = ["discretized", "reward_model", "teacher_divergence", "uncertainty"]

Members = Float[np.ndarray, "B G K"]


@batch_reward(verifies=False)
def reward_model(
    groups: Groups,
    model: ScorerName,
    others: tuple[ScorerName, ...] = (),
    pessimism: NonNegativeFloat = 0.0,
    calibration: Component | None = None,
    squash: Literal["none", "sigmoid"] = "none",
) -> Float[np.ndarray, "B G"]:
    """The mean reward of an ensemble, less `pessimism` times the root of its `uncertainty`.

    The ensemble is all the members of `model` and of `others`.
    """
    found = members(groups, (model, *others), calibration).mean(-1)
    if pessimism:
        found = found - pessimism * np.sqrt(uncertainty(groups, model, others, calibration))
    return (1 + np.tanh(found / 2)) / 2 if squash == "sigmoid" else found


@batch_reward(verifies=False)
def uncertainty(
    groups: Groups,
    model: ScorerName,
    others: tuple[ScorerName, ...] = (),
    calibration: Component | None = None,
) -> Float[np.ndarray, "B G"]:
    """The variance between a reward model's members, or for only one, that which its head states.

    Comparisons leave each member's offset free. So each is first centred: on the completions in the
    `calibration` rows, or without those, on its group.
    """
    each = members(groups, (model, *others), calibration)
    if each.shape[-1] == 1:
        if (stated := groups.verdict(model).variance) is None:
            raise InputError(
                f"{model} has one member and states no variance. Train it with heads.ensemble, "
                "or name `others`."
            )
        return np.asarray(stated)
    if not calibration:
        known = ~np.isnan(each).any(-1, keepdims=True)
        sums = np.where(known, each, 0).sum(1, keepdims=True)
        each = each - sums / np.maximum(known.sum(1, keepdims=True), 1)
    return each.var(-1)


@batch_reward(verifies=False)
def discretized(
    groups: Groups,
    model: ScorerName,
    delta: PositiveFloat = 0.5,
    passes: Annotated[int, Field(ge=2)] = 8,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05,
) -> Float[np.ndarray, "B G"]:
    """A reward model's scores, where those of a group that it cannot tell apart get their mean.

    Its doubt is the variance over `passes` with `dropout` on the state that its head reads.
    """
    seen, trained, rng = groups.verdict(model).seen, groups.scorer(model), groups.rng()
    kept = np.float32(rng.random((passes, *seen.hidden.shape)) >= dropout) / (1 - dropout)
    each = np.stack([trained.rescore(seen.replace(hidden=seen.hidden * mask)) for mask in kept])  # type: ignore[attr-defined]
    moments = zip(each.mean(0), each.var(0, ddof=1), strict=True)
    return np.stack([merge_close(means, variances, delta) for means, variances in moments])


def merge_close(
    means: Float[np.ndarray, " G"], variances: Float[np.ndarray, " G"], delta: float
) -> Float[np.ndarray, " G"]:
    """By complete linkage: in a cluster, any two are more likely than not within `delta`."""
    from scipy import special  # Slow to import, and most runs do without.
    from scipy.cluster import hierarchy

    found, known = np.array(means, float), np.flatnonzero(~np.isnan(means))
    if len(known) > 1:
        i, j = (known[side] for side in np.triu_indices(len(known), 1))
        gaps, spread = np.abs(means[i] - means[j]), np.sqrt(variances[i] + variances[j]) + 1e-12
        apart = special.ndtr((gaps - delta) / spread) + special.ndtr((-gaps - delta) / spread)
        tree = hierarchy.linkage(apart + 1e-9 * gaps / (delta + gaps), "complete")  # Near first.
        clusters = hierarchy.fcluster(tree, 0.5, "distance") - 1
        found[known] = (np.bincount(clusters, found[known]) / np.bincount(clusters))[clusters]
    return found


def members(groups: Groups, models: Sequence[str], calibration: Component | None = None) -> Members:
    """Every member's rewards, less its mean on the `calibration` rows."""
    found = [np.asarray(groups.verdict(name).each) for name in models]
    if calibration:
        for n, name in enumerate(models):
            find = functools.partial(_mean_on, groups, name, calibration)
            # One that is learning drifts, and a resumed run must find the same offset.
            found[n] = found[n] - (find() if name.startswith(ONLINE) else groups.once(name, find))
    return np.concatenate(found, -1)


def _mean_on(groups: Groups, model: str, source: Component) -> Float[np.ndarray, " K"]:
    data, trained = groups.once("calibration", source), groups.scorer(model)
    rows, parts = [data[index] for index in range(len(data))], []
    for start in range(0, len(rows), size := 64):
        some = rows[start : start + size]
        each = np.asarray(trained(some, list(map(completions_of, some))).each)
        parts.append(each.reshape(-1, each.shape[-1]))
    return np.nanmean(np.concatenate(parts), 0)


@batch_reward(verifies=False)
def teacher_divergence(
    groups: Groups, teachers: Teachers, kind: Divergence = "reverse", beta: Between = 0.5
) -> Float[np.ndarray, "B G"]:
    """The mean over a sample's tokens of what `losses.distillation` lowers. Lower is better."""
    measure, rollouts = Component(divergence, {"kind": kind, "beta": beta}), groups.rollouts
    each = groups.model("policy").against(rollouts, list(map(groups.model, teachers)), measure)
    return each.sum(-1) / np.maximum(np.asarray(rollouts.mask).sum(-1), 1)
