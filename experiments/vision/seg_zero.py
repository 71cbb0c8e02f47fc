"""Seg-Zero: a policy gives a box and two points for a segmenter, and earns five yes-or-no terms.

They are for the tags, the JSON, an overlap above 0.5, a mean error under 10 pixels, and points that
lie in its box and within 100 pixels of the true ones. Pixels are those of a square of 840. The
baseline is the model after SFT, and the claim is a higher overlap.

The red one of two shapes stands in for a query that needs reasoning. There is no segmenter. The
paper has no SFT, which the tiny model needs for the format.
"""

from typing import Any

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, start_of
from rlx.experiments.vision._located import fields, inside, on_boxes

from rlx import Sweep, rewards
from rlx.rewards.boxes import overlaps

SIDE = 840


def five_terms(completion: str, box: Any, points: Any, image_size: Any, image_frame: Any) -> float:
    given, scale = fields(completion, SIDE / np.array(image_frame)), SIDE / np.array(image_size)
    true, total = np.tile(scale, 2) * box, rewards.tags(completion) + (len(given) == 3)
    if (own := given.get("bbox")) is not None:
        inclusive = (np.array([each]) + np.array([0, 0, 1, 1]) for each in (own, true))
        total += (overlaps(*inclusive).item() > 0.5) + int(np.abs(own - true).mean() < 10)
    if len(given) == 3:
        pair = np.array([given["points_1"], given["points_2"]])
        gap = min(np.linalg.norm(x - scale * points, axis=1).mean() for x in (pair, pair[::-1]))
        total += inside(pair, own).all() and gap < 100
    return float(total)


def get_config(base: str = BASE) -> ConfigDict:
    return on_boxes(base, five_terms)


def get_sweep(base: str = BASE) -> Sweep:
    return compared("reward/iou", sft=start_of(get_config(base)), seg_zero=get_config(base))
