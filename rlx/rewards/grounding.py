"""Rewards for boxes, points, masks and intervals of time.

The truth is in the pixels of the upright image. A reply is in the model's coordinates, whose far
corner is `image_frame`. Training fills that in, with `image_size`. Without them the two are alike.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw

from rlx.data import images
from rlx.data.columns import structured
from rlx.errors import InputError
from rlx.rewards.boxes import (
    BOX,
    POLYGON,
    areas,
    boxes_in,
    matches,
    overlaps,
    points_in,
    read_numbers,
    read_size,
    true_boxes,
)
from rlx.rewards.extraction import answer_part
from rlx.rewards.protocol import checked_by


def _one_box(box: Any) -> Float[np.ndarray, " 4"]:
    if len(found := true_boxes(box)) != 1:
        raise InputError(f"`box` should be one box, not {box!r:.80}. See matched_boxes.")
    return found[0]


@checked_by(_one_box)
def box_iou(
    completion: str,
    box: Any,
    image_size: Any = None,
    image_frame: Any = None,
    *,
    threshold: float | None = None,
) -> float:
    """The overlap with `box`, or with a `threshold`, 1 if it reaches that. The worst box counts."""
    given = boxes_in(answer_part(completion), image_size, image_frame)
    worst = min(overlaps(given, _one_box(box)[None])[:, 0].tolist(), default=0.0)
    return worst if threshold is None else float(worst >= threshold and worst > 0)


@checked_by(_one_box)
def point_in_box(
    completion: str, box: Any, image_size: Any = None, image_frame: Any = None
) -> float:
    """1 if the centre of every box given, and every other point, lies in `box`."""
    text, true = answer_part(completion), _one_box(box)
    given = boxes_in(text, image_size, image_frame)
    others = points_in(BOX.sub(" ", text), image_size, image_frame)
    points = np.concatenate([(given[:, :2] + given[:, 2:]) / 2, others])
    return float(len(points) > 0 and ((true[:2] <= points) & (points <= true[2:])).all())


@checked_by(_one_box)
def gaussian_box(
    completion: str,
    box: Any,
    image_size: Any = None,
    image_frame: Any = None,
    *,
    spread: float = 0.5,
    coverage: float = 0.5,
) -> float:
    """Partial credit for a box near `box`, even if the two do not overlap.

    Each box is a Gaussian whose deviations are `spread` times its sides.

    The share `coverage` is for their Bhattacharyya coefficient, and the rest for the true one's
    height at the given centre. So a box that misses still learns which way to go.
    """

    def score(given: np.ndarray) -> float:
        own, wanted = (spread * (each[2:] - each[:2]) for each in (given, true))
        if (own <= 0).any():
            return 0.0
        gap, variance = (given - true).reshape(2, 2).mean(0) ** 2, (own**2 + wanted**2) / 2
        distance = (gap / (8 * variance) + np.log(variance / (own * wanted)) / 2).sum()
        height = np.exp(-(gap / wanted**2).sum() / 2)
        return float(coverage * np.exp(-distance) + (1 - coverage) * height)

    true = _one_box(box)
    return min(map(score, boxes_in(answer_part(completion), image_size, image_frame)), default=0.0)


@checked_by(true_boxes)
def matched_boxes(
    completion: str,
    boxes: Any,
    image_size: Any = None,
    image_frame: Any = None,
    *,
    threshold: float = 0.5,
    precision: float | None = None,
) -> float:
    """F1 of one-to-one matches with `boxes`, or that share of `precision` and the rest of recall.

    With nothing to find, only an empty list `[]` is right.
    """
    text, true = answer_part(completion), true_boxes(boxes)
    given = boxes_in(text, image_size, image_frame)
    if not len(given) or not len(true):
        return float(not len(given) and not len(true) and bool(re.search(r"\[\s*\]", text)))
    hits = len(matches(given, true, threshold))
    if precision is None:
        return 2 * hits / (len(given) + len(true))
    return precision * hits / len(given) + (1 - precision) * hits / len(true)


def true_mask(mask: Any, image_size: Any = None) -> Bool[np.ndarray, "H W"]:
    """An image that is black or transparent off the object, or a polygon `[[x, y], ...]`."""
    found: Any
    if isinstance(own := structured(mask), list):
        if image_size is None:
            raise InputError("a mask that is a polygon needs the column `image_size`.")
        found = _filled([read_numbers(own, 2, "points [x, y]")], read_size(image_size))
    else:
        found = images.mask(own)
    if image_size is not None and found.shape[::-1] != read_size(image_size):
        raise InputError(f"the mask is {found.shape[::-1]} pixels, and its image {image_size}.")
    if not found.any():
        raise InputError("the mask is empty.")
    return found


@checked_by(true_mask)
def mask_iou(completion: str, mask: Any, image_size: Any = None, image_frame: Any = None) -> float:
    """The overlap with `mask` of the polygons `[[x, y], ...]` given, or else of the boxes."""
    text, true = answer_part(completion), true_mask(mask, image_size)
    size = (true.shape[1], true.shape[0])
    shapes = [points_in(own[0], size, image_frame) for own in POLYGON.finditer(text)]
    boxes = boxes_in(text, size, image_frame)
    corners = boxes[areas(boxes) > 0][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    given = _filled(shapes or list(corners), size)
    return float((given & true).sum() / (given | true).sum())


def true_intervals(intervals: Any) -> Float[np.ndarray, "N 2"]:
    found = read_numbers(intervals, 2, "intervals [start, end]")
    if not len(found) or (found[:, 1] <= found[:, 0]).any():
        raise InputError(f"each interval should end after it starts: {intervals!r:.80}.")
    return found


@checked_by(true_intervals)
def interval_iou(completion: str, intervals: Any) -> float:
    """The overlap of all the `[start, end]` given with all the `intervals`, as sets of times."""
    given, true = points_in(answer_part(completion)), true_intervals(intervals)
    edges = np.unique([*given.ravel(), *true.ravel()])
    ours, theirs = (
        ((own[:, :1] <= edges[:-1]) & (edges[1:] <= own[:, 1:])).any(0) for own in (given, true)
    )
    return float(np.diff(edges) @ (ours & theirs) / (np.diff(edges) @ (ours | theirs)))


def _filled(polygons: Sequence[Any], size: images.Size) -> Bool[np.ndarray, "H W"]:
    """The pixels whose centres are inside. Pillow alone would add those on the far edges."""
    fine = max(1, min(8, 2048 // max(size)))
    canvas = Image.new("1", (fine * size[0], fine * size[1]))
    for points in (own for own in polygons if len(own) > 2):
        ImageDraw.Draw(canvas).polygon((fine * np.clip(points, -1e5, 1e5)).ravel().tolist(), fill=1)
    return np.asarray(canvas)[fine // 2 :: fine, fine // 2 :: fine]
