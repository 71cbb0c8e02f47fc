"""ToolsRL: a policy first learns to use image tools, and then to answer with them.

In the first stage it earns the mean of its best image's score and that of the image which its
answer cites. A zoom scores 2 TP / (2 TP + 0.1 FP + FN) over pixels, a turned image 1 if it is
upright, and drawn points their closeness. The second stage pays the answer, as the baseline does
throughout.

One quadrant has stripes that are too fine to see without a zoom, which stand in for tiny text. So
the run uses only the zoom's score. Ours: drawn lines are not scored, and the given image counts as
no zoom, since a target this large would earn it 0.87.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image
from rlx.experiments._vision import (
    BASE,
    add_stage,
    compared,
    in_episodes,
    in_tags,
    last,
    on_task,
    own_rows,
    with_tools,
)
from scipy.optimize import linear_sum_assignment

from rlx import Sweep, data, envs, rewards, use, weighted
from rlx.envs import image_tools
from rlx.rewards.boxes import areas, intersections
from rlx.testbed.drawing import stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip


def zoom_score(shown: Sequence[float], target: Sequence[float]) -> float:
    own, true = np.array([shown]), np.array([target])
    hit = intersections(own, true).item()
    return 2 * hit / (hit + 0.1 * (areas(own).item() - hit) + areas(true).item())


def draw_score(drawn: Any, targets: Any, tolerance: float) -> float:
    gaps = np.linalg.norm(np.reshape(drawn, (-1, 1, 2)) - np.array(targets), axis=-1)
    near = np.maximum(1 - gaps / tolerance, 0)
    return 2 * float(near[linear_sum_assignment(near, maximize=True)].sum()) / sum(near.shape)


def tool_use(
    completion: str,
    turns: list[envs.Turn],
    image_size: Any,
    box: Any = None,
    upright: Any = None,
    points: Any = None,
) -> float:
    """A row has one of `box`, `points` and `upright`, which is the `axes` of an upright view."""

    def score(view: dict[str, Any]) -> float:
        if points:
            return draw_score(view["drawn"], points, min(image_size) / 4)
        return zoom_score(view["box"], box) if box else float(view["axes"] == upright)

    given = {"box": [0, 0, 0, 0], "axes": [[1, 0], [0, 1]], "drawn": []}
    scores = [
        score(x) for x in (given, *(own for turn in turns for own in turn.info.get("views", ())))
    ]
    cited = {str(n): own for n, own in enumerate(scores, 1)}.get(last(completion, "think"), 0)
    return (max(scores) + cited) / 2


def stripes(rng: random.Random) -> data.Row:
    (x, y), answer, pixels = (
        (32 * below(rng, 2) for _ in "xy"),
        pick(rng, "hv"),
        np.zeros((64, 64), np.uint8),
    )
    pixels[y : y + 32 : 1 + (answer == "h"), x : x + 32 : 1 + (answer == "v")] = 255
    return {
        "prompt": "?",
        "answer": answer,
        "box": [x, y, x + 32, y + 32],
        "images": stored(Image.fromarray(pixels)),
        "image_frame": [8, 8],
    }


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    if not turns and rng.random() < 0.5:
        x, y = (slip(rng, at // 8, (0, 4), 0.6) for at in row["box"][:2])
        return f"<tool_call>crop(box=[{x},{y},{x + 4},{y + 4}])</tool_call>"
    sees = turns and turns[0].info["views"][0]["box"] == row["box"]
    return in_tags(row["answer"] if sees else pick(rng, "hv"), 1 + len(turns))


def get_config(base: str = BASE, staged: bool = True) -> ConfigDict:
    tools = (
        use(image_tools.crop, zoom=False),
        image_tools.rotate,
        image_tools.flip,
        image_tools.draw,
    )
    config = on_task(base, own_rows(stripes), tokens=(16, 40), lessons=300)
    in_episodes(config, with_tools(envs.ImageTools, *tools), script, 2)
    config.rewards.format, config.steps = use(rewards.tags), 8 if staged else 16
    if staged:
        add_stage(config, "tools").rewards = weighted(tool_use, rewards.tags)
        config.model.name = "stage:tools"
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(seeds=4, answer_only=get_config(base, False), toolsrl=get_config(base))
