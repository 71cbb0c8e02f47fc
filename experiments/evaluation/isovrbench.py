"""IsoVRBench: pairs of clips that differ by one intervention, which the untouched clip wins.

`isolated` is the mean, over the interventions, of the share of pairs that are ordered rightly. A
tie is wrong. A reward model learns such pairs, with one output for each dimension, of which a pair
trains only its own. The baseline sees every clip's frames in a random order.

Moving shapes stand in for generated video, with four of the eight interventions. The benchmark's
files have not been run. Ours: three outputs at the last token, for one at three marker tokens.
"""

import random

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, on_task, own_rows, part_of, reward_model

from rlx import Sweep, chain, data, heads, use
from rlx.config import Column
from rlx.evals.scorers import Judged
from rlx.testbed import shapes
from rlx.testbed.drawing import scene, stored
from rlx.testbed.shapes import pick
from rlx.verdicts import Features, Verdict

DIMENSIONS = {"noise": 0, "attribute": 1, "held": 2, "permuted": 2}  # Visual, text and motion.


def intervened(rng: random.Random, ordered: bool) -> data.Row:
    path, how = shapes.path(rng), pick(rng, [*DIMENSIONS])
    clip = [scene([each]) for each in path]
    other = {
        "noise": [frame.point(lambda x: x // 2 + 60) for frame in clip],
        "attribute": [scene([each._replace(colour="r")]) for each in path],
        "held": [clip[n] for n in (0, 0, 2, 2)],
        "permuted": [clip[n] for n in pick(rng, [(1, 0, 3, 2), (2, 0, 3, 1), (1, 3, 0, 2)])],
    }[how]
    both = [own if ordered else sorted(own, key=lambda _: rng.random()) for own in (clip, other)]
    row = {"prompt": path[0].colour, "chosen": "<image>" * 4, "rejected": "<image>" * 4}
    return row | {
        "images": stored(*both[0], *both[1]),
        "intervention": how,
        "scored_on": DIMENSIONS[how],
    }


def by_dimension(net: nn.Module, features: Features, column: Column = "scored_on") -> Verdict:
    chosen = nn.one_hot(features.columns[column].astype(int), 3)
    return Verdict((heads.linear(3, "dimensions")(features.hidden) * chosen[:, None]).sum(-1))


def isolated(judged: Judged) -> dict[str, float]:
    gaps = -np.diff(np.asarray(judged.verdict.rewards))[:, 0]
    kinds = np.array([row["intervention"] for row in judged.rows])
    each = {kind: gaps[kinds == kind] for kind in sorted({*kinds})}
    shares = {f"isolated/{kind}": float((own > 0).mean()) for kind, own in each.items()}
    untied = np.mean([(own > 0).sum() / max((own != 0).sum(), 1) for own in each.values()])
    return shares | {"isolated": float(np.mean([*shares.values()])), "without_ties": float(untied)}


def get_config(base: str = BASE, ordered: bool = True) -> ConfigDict:
    source, policy = (
        own_rows(intervened, ordered=ordered),
        on_task(base, shapes.boxes, tokens=(16, 24)),
    )
    config = reward_model(
        policy, part_of(source, "train", 1024), part_of(source, "held_out", 128), 100
    )
    config.head, config.evaluation.measures = use(by_dimension), chain(isolated)
    config.batch_size = 6
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(
        "isolated", seeds=4, order_blind=get_config(base, False), ordered=get_config(base)
    )
