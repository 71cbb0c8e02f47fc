"""Flower: flow matching draws titles as often as the training data has them, beside SFT.

Each sampled token's log-probability is pulled to the log of its share in the titles' prefix tree.
The baseline is the SFT part alone. A generated catalogue stands in for shopping histories, with no
second recommender, and the terms for stopping in mid-title are left out. On real data:
`flower:intents:DIR`.
"""

import collections
import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._comparison import beside, paid_only_by

from rlx import InputError, Sweep, chain, credit, hosts, losses, use, weighted
from rlx.config import Column, Component
from rlx.data.prefix_tree import count_titles, prefix_tree
from rlx.evals import measures
from rlx.rewards import intrinsic
from rlx.rewards.batch import Groups, batch_reward


@batch_reward("token")
def catalogue_flow(
    groups: Groups,
    catalogue: Component,
    column: str = "answer",
    off_tree: float = -15.0,
    preferences: Column | None = None,
) -> Float[np.ndarray, "B G T"]:
    """For each token, the log of the share of the catalogue's rows at its prefix that take it.

    A row's `preferences` map titles to a recommender's scores s. A title's logs are then divided
    by 1 + (s - mean s) / (max s - min s), so that a preferred one is likelier.
    """
    tree = groups.once("tree", lambda: prefix_tree(count_titles(catalogue, column), groups.chat))
    found = np.zeros(groups.rollouts.tokens.shape)
    for b, g in np.ndindex(found.shape[:2]):
        shares, sample = np.array(tree.shares(groups.tokens[b][g])), groups.samples[b][g]
        liking = _liking(sample.row[preferences], sample.completion) if preferences else 1.0
        logs = np.log(np.where(shares > 0, shares, 1)) / liking
        found[b, g, : len(shares)] = np.where(shares > 0, logs, off_tree)
    return found


def _liking(scores: Mapping[str, float], title: str) -> float:
    if not isinstance(scores, Mapping):
        raise InputError(f"Preferences should map titles to scores, and not be {scores!r:.60}.")
    values = np.array([score for score in scores.values() if score is not None], float)
    if scores.get(title) is None or not np.ptp(values):
        return 1.0
    return float(1 + (scores[title] - values.mean()) / np.ptp(values))


def frequency_distance(
    evaluated: measures.Evaluated, catalogue: Component, column: str = "answer"
) -> dict[str, float]:
    """Total variation between the replies' frequencies and those of a catalogue's titles."""
    groups = hosts.merge(evaluated.graded.samples).values()
    written = collections.Counter(sample.completion for group in groups for sample in group)
    wanted = count_titles(catalogue, column)
    sizes = written.total(), wanted.total()
    gaps = (abs(written[title] / sizes[0] - wanted[title] / sizes[1]) for title in written | wanted)
    return {"frequency_distance": math.fsum(gaps) / 2}


def get_config(base: str = "tiny_catalogue") -> ConfigDict:
    config = paid_only_by(base, flow=use(catalogue_flow))
    config.rewards.flow.catalogue = config.data
    config.credit = chain(credit.combine)
    config.loss = weighted(flow=use(losses.subtrajectory_balance, weight=0.01))
    config.imitation.targets = use(intrinsic.demonstrations, column="answer")
    config.imitation.loss.imitation.weight = 0.99
    config.evaluation.measures = chain(use(frequency_distance, catalogue=config.data))
    return config


def get_sweep(base: str = "tiny_catalogue") -> Sweep:
    sft = get_config(base)
    sft.loss.flow.weight = 0.0
    return beside("flower", get_config(base), sft, "frequency_distance", "min", baseline="sft")
