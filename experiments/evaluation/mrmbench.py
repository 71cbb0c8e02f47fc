"""MRMBench: probing a reward model's states, and leaving out samples that lie far from known ones.

The states of held-out pairs give 8 centroids, by k-means. A sample whose distance from the nearest
is over that of 80% of those states gets no reward, and so no part in the update. The claim is a
higher gold score than if as many samples of each batch are left out at random.

The stage `rm` also probes, before and after its training, for which reply was chosen and for which
are long. `rlx eval` has the benchmark itself. Ours: one set of centroids for all dimensions, the
threshold as a quantile, and probes that are fitted to their optimum.
"""

import warnings
from typing import Literal

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._learned import with_gold
from scipy.cluster import vq

from rlx import Sweep, chain, data, recipes, use
from rlx.config import Component, ScorerName, Share
from rlx.data.labels import completions_of
from rlx.evals import probing
from rlx.evals.scorers import Judged
from rlx.rewards.batch import Groups, batch_reward

Drop = Literal["far", "random"]


def probes(judged: Judged) -> dict[str, float]:
    seen = judged.verdict.seen
    exists, lengths = np.asarray(seen.exists), np.asarray(seen.lengths)
    is_test, found = np.nonzero(exists)[0] % 4 == 0, dict[str, float]()
    for name, labels in {"chosen": judged.labels.good, "long": lengths > lengths.mean()}.items():
        hits = probing.probe(np.asarray(seen.hidden)[exists], np.asarray(labels)[exists], is_test)
        found |= {f"probe/{name}": float(hits[0].mean()), f"majority/{name}": float(hits[1].mean())}
    return found


def distances(
    states: Float[np.ndarray, "... E"], centroids: Float[np.ndarray, "K E"]
) -> np.ndarray:
    return np.linalg.norm(states[..., None, :] - centroids, axis=-1).min(-1)


@batch_reward(verifies=False)
def where_familiar(
    groups: Groups, model: ScorerName, known: Component, drop: Drop = "far", kept: Share = 0.8
) -> Float[np.ndarray, "B G"]:
    def survey() -> tuple[np.ndarray, float]:
        source = known()
        rows = [source[index] for index in range(len(source))]
        seen = groups.scorer(model)(rows, list(map(completions_of, rows))).seen
        states = np.asarray(seen.hidden, float)[np.asarray(seen.exists)]
        with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
            centroids = vq.kmeans2(states, 8, minit="points", seed=groups.lasting_rng())[0]
        return centroids, float(np.quantile(distances(states, centroids), kept))

    (centroids, limit), verdict = groups.once("centroids", survey), groups.verdict(model)
    is_far = distances(np.asarray(verdict.seen.hidden), centroids) > limit
    if drop == "random":
        is_far = groups.rng().permuted(is_far.ravel()).reshape(is_far.shape)
    return np.where(is_far, np.nan, verdict.rewards)


def get_config(base: str = "rlhf", drop: Drop = "far") -> ConfigDict:
    config = with_gold(recipes.load(base))
    rm = config.stages.rm
    rm.evaluation.measures = chain(probes)
    known = recipes.piped(rm.evaluation.data, use(data.steps.take, count=128))
    config.rewards.learned = use(
        where_familiar, model="stage:rm", known=known, drop=drop, weight=1.0
    )
    config.grading.max_unscored = 1.0
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    arms = {"random": get_config(base, "random"), "distance": get_config(base)}
    return Sweep(arms, "reward/quality", seeds=5)
