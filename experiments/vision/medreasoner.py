"""MedReasoner: smooth rewards for a box and two points, in place of Seg-Zero's thresholds.

Two terms grade the format. Three are for the box's overlap, error and shape, and three for the
points' discs, error and direction. Implausible boxes or points lower those six. The baseline earns
Seg-Zero's terms, and the claim is a higher overlap.

This is a medical paper run on shapes: the red one stands in for a lesion. There is no segmenter.
Ours: "10 pixels apart" is in a square of 840.
"""

import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, last
from rlx.experiments.vision._located import FIELDS, fields, inside, on_boxes, parsed
from rlx.experiments.vision.seg_zero import SIDE, five_terms

from rlx import Sweep
from rlx.rewards.boxes import overlaps


def rising(x: float) -> float:
    return 0.1 + 0.9 * math.log1p(3 * x) / math.log(4)


def falling(d: float, centre: float = 1.0) -> float:
    own, top, bottom = 1 / (1 + np.exp(3 * (np.array([min(d, 2), 0, 2]) - centre)))
    return 0.1 + 0.9 * (own - bottom) / (top - bottom)


def disc_overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Twice the intersection over the union, of the discs with these pairs as diameters."""
    r, s = (float(np.linalg.norm(own[0] - own[1])) / 2 for own in (first, second))
    d = float(np.linalg.norm(first.mean(0) - second.mean(0)))
    if d <= abs(r - s) or d >= r + s:
        shared = math.pi * min(r, s) ** 2 * (d < r + s)
    else:
        angles = np.arccos(
            np.clip([(d * d + a * a - b * b) / (2 * d * a) for a, b in ((r, s), (s, r))], -1, 1)
        )
        shared = float(np.square([r, s]) @ (angles - np.sin(2 * angles) / 2))
    return 2 * shared / max(math.pi * (r * r + s * s) - shared, 1e-9)


def form(completion: str) -> float:
    thought = 1 if last(completion, "think").strip() else 0.2 * ("</think>" in completion)
    if not isinstance(found := parsed(completion), dict):
        return thought + 0.2 * ("</answer>" in completion)
    return thought + (
        0.4 if FIELDS.keys() - found else 1 if len(fields(completion, (1, 1))) == 3 else 0.6
    )


def geometry(
    box: np.ndarray, pair: np.ndarray, true: np.ndarray, points: np.ndarray
) -> list[float]:
    sides, wanted = np.maximum(box[2:] - box[:2], 1e-6), true[2:] - true[:2]
    diagonal, (wider, taller) = np.linalg.norm(wanted), np.log(sides / wanted)
    ours, theirs = pair[0] - pair[1], points[0] - points[1]
    terms = [
        rising(overlaps(box[None], true[None]).item()),
        falling(np.abs(box - true).mean() / diagonal),
        falling(min(1, math.hypot(wider + taller, wider - taller)), 0.5),
        rising(disc_overlap(pair, points)),
        falling(min(np.abs(own - points).mean() for own in (pair, pair[::-1])) / diagonal),
        rising(abs(ours @ theirs) / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-9)),
    ]
    box_faults = (~inside(points, box)).sum() + (abs(wider + taller) > math.log(2))
    point_faults = (~inside(pair, true)).sum() + (np.linalg.norm(ours) <= 10)
    return np.clip(
        np.array(terms) * (0.7 + 0.15 * (0.5**box_faults + 0.5**point_faults)), 0, 1
    ).tolist()


def eight_terms(completion: str, box: Any, points: Any, image_size: Any, image_frame: Any) -> float:
    given, scale = fields(completion, SIDE / np.array(image_frame)), SIDE / np.array(image_size)
    if len(given) < 3:
        return form(completion)
    pair = np.array([given["points_1"], given["points_2"]])
    return form(completion) + sum(
        geometry(given["bbox"], pair, np.tile(scale, 2) * box, scale * points)
    )


def get_config(base: str = BASE, smooth: bool = True) -> ConfigDict:
    return on_boxes(base, eight_terms if smooth else five_terms)


def get_sweep(base: str = BASE) -> Sweep:
    return compared("reward/iou", thresholds=get_config(base, False), smooth=get_config(base))
