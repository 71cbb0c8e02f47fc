"""Outside training, what rewards need to read a reply's coordinates."""

import functools
import logging
from collections.abc import Callable, Iterable

from ml_collections import ConfigDict

from rlx.config import Component, parse
from rlx.config.components import parameters
from rlx.config.stages import stage_of
from rlx.data.image_rows import ImageSettings, attach, has_images
from rlx.data.images import Size
from rlx.data.rows import Row

logger = logging.getLogger("rlx")


def framing(config: ConfigDict, rewards: Iterable[Component]) -> Callable[[Row], Row]:
    """Gives a row the `image_size` and `image_frame` that it would have in the config's run."""
    needed = {name for reward in rewards for name in parameters(reward.fn)}
    own = config.get("prompts", {}).get("images", {})
    settings = parse(ImageSettings, own, "config.prompts.images")
    frame = functools.cache(lambda: _frame(config, settings))

    def framed(row: Row) -> Row:
        if not needed & {"image_size", "image_frame"} or not has_images(row):
            return row
        return attach(row, settings, None if row.get("image_frame") else frame())

    return framed


def _frame(config: ConfigDict, settings: ImageSettings) -> Callable[[Size], Size] | None:
    from rlx.models.sources import open_model  # Imports JAX, which most scoring does without.

    if not (name := config.get("model", {}).get("name")):
        logger.warning("With no model named, coordinates are read as the image's own pixels.")
        return None
    stages = config.get("stages", {})
    while (stage := stage_of(name)) in stages:
        name = stages[stage]["model"]["name"]
    imager = open_model(name, weights=False).imager(settings)
    return imager.frame if imager else None
