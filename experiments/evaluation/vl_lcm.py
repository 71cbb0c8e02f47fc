"""VL-LCM: a model's logical consistency, which needs no label, says when it is right.

A question is asked once with its options, which gives p, and once for each as yes or no, which
gives y. Option k scores sqrt(p_k min(y_k, 1 - y_j for all other j)), and the item its best option's
score. The claim is that this tells right answers from wrong ones better than max p does.

This is our reading of the abstract, so its values are not the paper's. Each seed trains a model
briefly on kinds of shape. Sets of two images are not covered.
"""

import random
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, compared, on_task, part_of, start_of

from rlx import Sweep, chain, data, use
from rlx.data.forced import Forced, force
from rlx.data.images import markers
from rlx.evals import measures
from rlx.judges.local import label_chances
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import shapes
from rlx.testbed.drawing import KINDS
from rlx.testbed.shapes import slip


def consistency(p: Float[np.ndarray, "... K"], y: Float[np.ndarray, "... K"]) -> np.ndarray:
    if p.shape[-1] < 2:
        raise ValueError("Consistency needs two options or more.")
    rivals = np.where(np.eye(p.shape[-1], dtype=bool), 0, y[..., None, :]).max(-1)
    return np.sqrt(p * np.minimum(y, 1 - rivals)).max(-1)


@batch_reward(verifies=False)
def confidence(groups: Groups, logical: bool) -> Float[np.ndarray, "B G"]:
    def chances(prompts: Sequence[Sequence[int]], labels: str) -> np.ndarray:
        asked = force(prompts, [[Forced(target=[0])]] * len(prompts), width=1)
        found = label_chances(groups.model("policy"), groups.chat, asked, tuple(labels))[:, 0, 0]
        return found / found.sum(-1, keepdims=True)

    p = chances(groups.prompts, KINDS)
    each = [groups.chat.encode(f"{markers(row)}{kind}?") for row in groups.rows for kind in KINDS]
    own = consistency(p, chances(each, "yn")[:, 0].reshape(p.shape)) if logical else p.max(-1)
    return own[:, None] + np.zeros(groups.rollouts.lengths.shape)


def both_ways(row: data.Row, rng: random.Random) -> list[data.Row]:
    kind = slip(rng, row["answer"], KINDS, 2 / 3)
    return [row, row | {"prompt": f"{kind}?", "completion": "ny"[kind == row["answer"]]}]


def get_config(base: str = BASE, logical: bool = True) -> ConfigDict:
    source = use(shapes.names, asked="kind", errors=0.0)
    config = start_of(on_task(base, source, lessons=70))
    config.stages.sft.data = part_of(source, "train", 1024, varied(both_ways))
    config.stages.sft.fixed_seed, config.evaluation.data.count = False, 256
    config.evaluation.samples, config.evaluation.temperature = 1, 0.0
    config.rewards.correct.weight, config.rewards.confidence = 0.0, use(confidence, logical=logical)
    config.evaluation.measures = chain(measures.best_of_n)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared("auroc", max_p=get_config(base, False), vl_lcm=get_config(base))
