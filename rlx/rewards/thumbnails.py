"""A group's images as a log keeps them: small, with the true and the given boxes."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from rlx.data import images
from rlx.data.images import markers
from rlx.errors import InputError
from rlx.rewards.boxes import boxes_in, true_boxes
from rlx.rewards.extraction import answer_part
from rlx.rewards.protocol import Sample

LOGGED_GROUPS = 16  # Of one batch. The others' records only have their images' markers.

_SIDE, _MOST = 384, 8


def shown(sample: Sample, is_first: bool) -> dict[str, Any]:
    """Fields of its record. Boxes are in shares of the first image's sides."""
    row = sample.row
    found: dict[str, Any] = {"turn_images": _small(turn.text for turn in sample.turns)}
    if "image_size" in row and markers(dict(row)):
        size, text = np.tile(row["image_size"], 2), answer_part(sample.completion)
        given = boxes_in(text, row["image_size"], row.get("image_frame"))
        found["boxes"] = (given[:32] / size).tolist()
        if is_first:
            found["images"] = _small([markers(dict(row))])
            with contextlib.suppress(InputError):  # The column may mean something else.
                true = true_boxes(row.get("box", row.get("boxes")))
                found["true_boxes"] = (true / size).tolist()
    return {name: value for name, value in found.items() if value}


def _small(texts: Iterable[str]) -> list[str]:
    found = []
    for picture in [own for text in texts for own in images.pictures_in(text)][:_MOST]:
        (image := picture.open()).thumbnail((_SIDE, _SIDE))
        found.append(min((images.data_address(image, kind) for kind in ("png", "jpeg")), key=len))
    return found
