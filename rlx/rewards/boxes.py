"""Reading boxes and points from a reply or a column, and their geometry."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float

from rlx.data import images
from rlx.data.columns import structured
from rlx.errors import InputError

Boxes = Float[np.ndarray, "N 4"]
"""Left, top, right and bottom."""

_NUMBER = r"\s*(-?\d{1,9}(?:\.\d{1,20})?)\s*"
_PAIR = rf"[\[(]{_NUMBER},{_NUMBER}[\])]"
BOX = re.compile(rf"[\[(]{_NUMBER},{_NUMBER}(?:\)\s*,\s*\(|,){_NUMBER},{_NUMBER}[\])]")
POLYGON = re.compile(rf"\[\s*(?:{_PAIR}\s*,\s*){{2,}}{_PAIR}")
_MOST = 512  # Boxes or intervals in a reply. It bounds the work.


def boxes_in(text: str, image_size: Any = None, image_frame: Any = None) -> Boxes:
    """Each `[x1, y1, x2, y2]` or `(x1, y1), (x2, y2)`, in the image's pixels."""
    found = np.array(BOX.findall(text)[:_MOST], float).reshape(-1, 4)
    return found * np.tile(_scale(image_size, image_frame), 2)


def points_in(text: str, image_size: Any = None, image_frame: Any = None) -> Float[Any, "N 2"]:
    """Each `[x, y]` or `(x, y)`, in the image's pixels."""
    found = np.array(re.findall(_PAIR, text)[:_MOST], float).reshape(-1, 2)
    return found * _scale(image_size, image_frame)


def areas(boxes: Boxes) -> Float[np.ndarray, " N"]:
    """The area of each box. 0 for one whose corners are the wrong way round."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def intersections(first: Boxes, second: Boxes) -> Float[np.ndarray, "N M"]:
    """The area that each of the first boxes shares with each of the second."""
    low, high = (
        choose(first[:, None, side], second[None, :, side])
        for choose, side in ((np.maximum, slice(2)), (np.minimum, slice(2, 4)))
    )
    return areas(np.concatenate([low, high], -1))


def overlaps(first: Boxes, second: Boxes) -> Float[np.ndarray, "N M"]:
    """The intersection over union of each of the first boxes with each of the second."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)


def matches(given: Boxes, true: Boxes, threshold: float = 0.5) -> list[tuple[int, int]]:
    """As many one-to-one pairs as overlap by `threshold`, and among those the closest."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and few workers need it.

    each = overlaps(given, true)
    fits = (each >= threshold) & (each > 0)
    pairs = linear_sum_assignment(fits * (len(true) + each), maximize=True)
    return [(i, j) for i, j in np.transpose(pairs).tolist() if fits[i, j]]


def true_boxes(boxes: Any) -> Boxes:
    """The boxes in a column's value. It raises `InputError` unless each has an area."""
    found = read_numbers(boxes, 4, "boxes [left, top, right, bottom]")
    if not areas(found).all():
        raise InputError(f"a box should be [left, top, right, bottom] with an area: {boxes!r:.80}.")
    return found


def read_numbers(value: Any, width: int, what: str) -> Float[np.ndarray, "N W"]:
    try:
        found = np.array(structured(value), float)
        if found.size == 0 or (found.shape[-1:] == (width,) and np.isfinite(found).all()):
            return found.reshape(-1, width)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{value!r:.80} should be one or more {what}.")


def read_size(size: Any) -> images.Size:
    if len(found := read_numbers(size, 2, "sizes [width, height]")) != 1 or (found < 1).any():
        raise InputError(f"{size!r:.60} should be a size [width, height].")
    return int(found[0, 0]), int(found[0, 1])


def _scale(image_size: Any, image_frame: Any) -> Float[np.ndarray, " 2"]:
    if image_frame is None:
        return np.ones(2)
    if image_size is None:
        raise InputError("`image_frame` needs the column `image_size` beside it.")
    return np.divide(read_size(image_size), read_size(image_frame))
