"""ForeSight: a policy drafts a box, sees the image with that box blanked, and then verifies it.

It earns 0.2 format + 1.2 overlap + the F1 of the odd attributes + 0.8 for tools that were used
within their limits, if it is right, + 1.2 for confirming a right draft or mending a wrong one. The
baseline answers at once, with neither tools nor feedback. The metric is the overlap.

One of four shapes has another colour or kind. Ours: "right" is an overlap of 0.5, there is one
round of reflection, and Pillow's edge filter stands in for Canny's. Demonstrations draw a wrong
draft again, which lifts them from 55% to 80% right, so that gain is built in.
"""

import collections
import math
import random
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict
from PIL import ImageEnhance, ImageFilter
from rlx.experiments._vision import (
    BASE,
    compared,
    in_episodes,
    last,
    on_task,
    own_rows,
    with_tools,
)

from rlx import Sweep, data, envs, rewards, use, weighted
from rlx.envs import image_tools
from rlx.envs.image_tools import Workspace
from rlx.rewards import Call
from rlx.rewards.boxes import boxes_in
from rlx.testbed.drawing import Shape, scene, spell_box, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip

LIMITS = {"crop": 2, "enhance": 1}


def edges(image: int = 1, *, workspace: Workspace) -> str:
    """Shows an image's edges."""
    return workspace.add(workspace[image].picture.open().filter(ImageFilter.FIND_EDGES), image)


def enhance(image: int = 1, *, workspace: Workspace) -> str:
    """Strengthens an image's colours."""
    return workspace.add(ImageEnhance.Color(workspace[image].picture.open()).enhance(2), image)


class Reflection(envs.ImageTools):
    def reset(self, row: data.Row, seed: int) -> None:
        super().reset(row, seed)
        self.used = collections.Counter[str]()

    def run(self, calls: Sequence[Call]) -> list[tuple[str, bool]]:
        self.used.update(call.name for call in calls)
        if any(self.used[call.name] > LIMITS.get(call.name, math.inf) for call in calls):
            return [("Error: over its limit.", False)]
        return super().run(calls)

    def step(self, action: str) -> envs.Step:
        if not len(boxes := boxes_in(last(action, "draft_answer"))):
            return super().step(action)
        canvas = self.workspace[1].picture.open()
        canvas.paste("grey", tuple(map(round, self.workspace.pixels(1, boxes[0].tolist()))))  # type: ignore[arg-type]
        return envs.Step(self.workspace.add(canvas, 1))


def five_terms(
    completion: str, turns: list[envs.Turn], box: Any, odd: str, image_size: Any, image_frame: Any
) -> float:
    draft, answer = (
        last("".join(turn.action for turn in turns), "draft_answer"),
        last(completion, "answer"),
    )
    before, after = (rewards.box_iou(x, box, image_size, image_frame) for x in (draft, answer))
    named, verdict = set(answer.rpartition("]")[2].split()), last(completion, "verify")
    used = any(turn.calls for turn in turns) and not any(turn.failed_calls for turn in turns)
    verified = bool(draft) and verdict == ("correct" if before >= 0.5 else "incorrect")
    f1 = 2 * (odd in named) / (len(named) + 1)
    return 0.2 * bool(answer) + 1.2 * after + f1 + (0.8 * used + 1.2 * verified) * (after >= 0.5)


def quadrant(n: int) -> list[int]:
    return Shape("o", "g", 2 * (n % 2), n // 2 * 2, 2).box


def odd_one_out(rng: random.Random) -> data.Row:
    place, odd = below(rng, 4), pick(rng, "ck")
    four = [Shape("o", "g", 2 * (n % 2), n // 2 * 2, 2) for n in range(4)]
    four[place] = four[place]._replace(**{"colour": "r"} if odd == "c" else {"kind": "x"})  # type: ignore[arg-type]
    row = {"prompt": "?", "box": quadrant(place), "odd": odd, "place": place, "image_frame": [8, 8]}
    return row | {"images": stored(scene(four))}


def script(
    row: data.Row,
    turns: Sequence[envs.Turn],
    upcoming: envs.Turn,
    rng: random.Random,
    reflects: bool,
) -> str:
    right, guess = (
        spell_box(quadrant(n)) + row["odd"]
        for n in (row["place"], slip(rng, row["place"], range(4), 0.6))
    )
    if not reflects:
        return f"<answer>{guess}</answer>"
    if not turns and rng.random() < 0.3:
        return "<tool_call>edges()</tool_call>"
    if not (draft := last(turns[-1].action if turns else "", "draft_answer")):
        return f"<draft_answer>{guess}</draft_answer>"
    verdict, final = ("correct", right) if draft == right else ("incorrect", guess)
    return f"<verify>{verdict}</verify><answer>{final}</answer>"


def get_config(base: str = BASE, reflects: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(odd_one_out), tokens=(16, 64), lessons=300)
    world = with_tools(Reflection, edges, image_tools.crop, enhance)
    in_episodes(config, world, use(script, reflects=reflects), 3 if reflects else 1)
    config.rewards, config.steps = (
        weighted(iou=use(rewards.box_iou, weight=0.0), paid=five_terms),
        8,
    )
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(
        "reward/iou", seeds=4, at_once=get_config(base, False), foresight=get_config(base)
    )
