"""DIP-R1: a policy earns for looking at the objects on which its own samples disagree.

An object's uncertainty is the variance of the group's boxes for it, in units of its size. `looking`
is the overlap of the look boxes with the objects, weighted by that. Both arms earn the format, and
the mean of precision and recall. The claim is a higher recall.

This is our reading of the abstract: the tags, formulas and weights are ours. Of two shapes, the
green one stands in for an occluded one, whose boxes the demonstrations often miss.
"""

import random
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, in_tags, last, on_task, own_rows

from rlx import Sweep, data, rewards, use, weighted
from rlx.rewards import per_group
from rlx.rewards.boxes import boxes_in, matches, overlaps, true_boxes
from rlx.testbed.drawing import Shape, scatter, scene, spell_box, stored
from rlx.testbed.shapes import nudged, pick


def uncertainty(answers: Sequence[np.ndarray], true: np.ndarray) -> Float[np.ndarray, " N"]:
    """An object that is matched fewer than twice gets the largest."""
    matched = [list[np.ndarray]() for _ in true]
    for given in answers:
        for i, j in matches(given, true):
            matched[j].append(given[i] / np.tile(true[j, 2:] - true[j, :2], 2))
    known = np.array([np.var(own, 0).mean() if own[1:] else np.nan for own in matched])
    return np.nan_to_num(known, nan=1.0 if np.isnan(known).all() else np.nanmax(known))


@per_group
def looking(samples: Sequence[rewards.Sample], most: int = 2) -> list[float]:
    row = samples[0].row

    def read(tag: str) -> list[np.ndarray]:
        frame = (row["image_size"], row["image_frame"])
        return [boxes_in(last(each.completion, tag), *frame) for each in samples]

    weights = uncertainty(read("answer"), true := true_boxes(row["boxes"]))
    best = (overlaps(own[:most], true).max(0, initial=0) for own in read("look"))
    return [float(own @ weights / max(weights.sum(), 1e-12)) for own in best]


def crowd(rng: random.Random) -> data.Row:
    boxes = [each.box for each in scatter(rng, "rg")]
    said = "".join(
        spell_box(nudged(rng, box, errors)) for box, errors in zip(boxes, (0.2, 0.8), strict=True)
    )
    reply = in_tags(said).replace("<answer>", f"<look>{spell_box(pick(rng, boxes))}</look><answer>")
    image = scene(
        Shape("#", colour, box[0] // 8, box[1] // 8)
        for colour, box in zip("rg", boxes, strict=True)
    )
    return {"prompt": "all", "boxes": boxes, "completion": reply, "images": stored(image)}


def get_config(base: str = BASE, looks: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(crowd), tokens=(16, 36), lessons=600)
    config.rewards = weighted(
        accuracy=use(rewards.matched_boxes, precision=0.5),
        recall=use(rewards.matched_boxes, precision=0.0, weight=0.0),
        format=use(rewards.tags, names=("think", "look", "answer")),
        looking=use(looking, weight=float(looks)),
    )
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared("reward/recall", accuracy=get_config(base, False), dip_r1=get_config(base))
