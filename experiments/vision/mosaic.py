"""Mosaic: a policy has ten tools on a workspace of images, and only its result is paid.

It earns 1 for the last answer that it tagged, and 1 if 20 characters of its own come before that.
The baseline has no tools.

The task is to name the quadrant in which two scenes differ. The paper has no demonstrations, which
the tiny model needs: half of them subtract one image from the other. Ours: images are RGB.
"""

import random
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageChops
from rlx.experiments._vision import (
    BASE,
    compared,
    in_episodes,
    in_tags,
    last,
    on_task,
    own_rows,
    with_tools,
)

from rlx import Sweep, data, envs, use, weighted
from rlx.envs import image_tools
from rlx.envs.image_tools import Workspace
from rlx.rewards import turns
from rlx.testbed.drawing import scatter, scene, stored
from rlx.testbed.shapes import pick, slip


def resize(factor: float, image: int = 1, *, workspace: Workspace) -> str:
    """Scales an image, by a factor from 0.25 to 4."""
    old, factor = workspace[image].picture, min(max(factor, 0.25), 4)
    size = np.clip(np.multiply(old.size, factor), 1, 4096).astype(int)
    x, y = old.size / size
    return workspace.add(old.open().resize(tuple(size)), image, [[x, 0, 0], [0, y, 0]])


def homography(matrix: list[float], image: int = 1, *, workspace: Workspace) -> str:
    """Warps an image by the first 8 entries of the matrix from its new pixels to its old ones."""
    old = workspace[image].picture
    return workspace.add(old.open().transform(old.size, Image.Transform.PERSPECTIVE, matrix))


def affine(matrix: list[float], image: int = 1, *, workspace: Workspace) -> str:
    """The same, by 6 entries."""
    return homography([*matrix, 0, 0], image, workspace=workspace)


def both(workspace: Workspace, first: int, second: int) -> tuple[Image.Image, Image.Image]:
    own = workspace[first].picture
    return own.open(), workspace[second].picture.open().resize(own.size)


def difference(first: int = 1, second: int = 2, *, workspace: Workspace) -> str:
    """Shows how far two images differ at each pixel."""
    return workspace.add(ImageChops.difference(*both(workspace, first, second)), first)


def overlay(first: int = 1, second: int = 2, *, workspace: Workspace) -> str:
    """Blends two images evenly."""
    return workspace.add(Image.blend(*both(workspace, first, second), 0.5), first)


def collage(first: int = 1, second: int = 2, *, workspace: Workspace) -> str:
    """Puts two images side by side."""
    return workspace.add(np.hstack([np.asarray(own) for own in both(workspace, first, second)]))


def grid(image: int = 1, *, workspace: Workspace) -> str:
    """Rules an image into 4 x 4 cells."""
    pixels = np.array(workspace[image].picture.open())
    pixels[:: max(len(pixels) // 4, 1)] = pixels[:, :: max(pixels.shape[1] // 4, 1)] = 128
    return workspace.add(pixels, image)


def own_text(turns: Sequence[envs.Turn]) -> str:
    return "".join(turn.action for turn in turns)


def correct(turns: list[envs.Turn], answer: str) -> float:
    return float(last(own_text(turns), "answer").strip() == answer)


def reasoned(turns: list[envs.Turn]) -> float:
    before = "".join(own_text(turns).rpartition("<answer>")[0].split())
    return float(bool(last(own_text(turns), "answer").strip()) and len(before) >= 20)


def scenes(rng: random.Random) -> data.Row:
    extra, *shared = scatter(rng, [pick(rng, "rgb") for _ in range(6)])
    answer = str(extra.x // 2 + extra.y // 2 * 2)
    return {
        "prompt": "?",
        "answer": answer,
        "images": stored(scene(shared), scene([*shared, extra])),
    }


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random, calls: float
) -> str:
    if not turns and rng.random() < calls:
        return "<tool_call>difference()</tool_call>"
    return in_tags(slip(rng, row["answer"], "0123", 0.2), "." * 5)


def get_config(base: str = BASE, has_tools: bool = True) -> ConfigDict:
    library = (image_tools.crop, image_tools.rotate, image_tools.flip)
    world = with_tools(
        envs.ImageTools, *library, resize, affine, homography, difference, overlay, collage, grid
    )
    config = on_task(base, own_rows(scenes), tokens=(20, 32), lessons=300)
    in_episodes(config, world, use(script, calls=0.5 * has_tools), 1 + has_tools)
    config.rewards = weighted(correct, reasoned, use(turns.calls, weight=0.0))
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(seeds=4, no_tools=get_config(base, False), mosaic=get_config(base))
