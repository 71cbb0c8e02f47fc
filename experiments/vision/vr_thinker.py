"""VR-Thinker: a judge of two videos asks for more frames, and keeps a summary of the old ones.

It earns its format, its last verdict (half overall, half by dimension), 0.2 times the gain since
its first, and if it used the tool, what the group's share of tool users lacks of 0.2. The baseline
sees as many frames, which are fixed.

Each of four frames shows both clips. One has a red or blue defect, and a mark in the first frame
says when, so the gain is built in. The constants are recalled. The round of SFT on its own right
traces is left out.
"""

import dataclasses
import random
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judging import updated
from rlx.experiments._vision import BASE, compared, in_episodes, last, on_task, own_rows, with_tools

from rlx import Sweep, data, envs, rewards, use, weighted
from rlx.data.image_rows import attach
from rlx.envs import image_tools
from rlx.rewards import per_group
from rlx.testbed.drawing import Shape, scene, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip


class Forgetful(envs.ImageTools):
    """The next turn sees only the verdict so far, and the new frames."""

    def step(self, action: str) -> envs.Step:
        if (step := super().step(action)).terminated:
            return step
        return dataclasses.replace(
            step, observation=[last(action, "answer"), *step.observation], fresh=True
        )


def accuracy(text: str, answer: str) -> float:
    """The first letter is the overall verdict."""
    right = [a == b for a, b in zip(last(text, "answer").ljust(len(answer)), answer, strict=False)]
    return float(right[0] + np.mean(right[1:])) / 2


def correct(completion: str, answer: str) -> float:
    return accuracy(completion, answer)


def gain(turns: list[envs.Turn], answer: str) -> float:
    return accuracy(turns[-1].action, answer) - accuracy(turns[0].action, answer)


def form(turns: list[envs.Turn]) -> float:
    return float(all(last(turn.action, "answer") and not turn.failed_calls for turn in turns))


@per_group
def exploration(samples: Sequence[rewards.Sample], wanted: float = 0.2) -> list[float]:
    used = np.array([any(turn.calls for turn in each.turns) for each in samples])
    return (used * max(0, wanted - used.mean())).tolist()


def clips(rng: random.Random, fixed: bool) -> data.Row:
    when, loser, colour = 1 + below(rng, 3), below(rng, 2), pick(rng, "rb")
    frames = [[Shape("o", "g", n, y) for y in (0, 2)] for n in range(4)]
    frames[0].append(Shape("#", "y", when, 3))
    frames[when].append(Shape("#", colour, 2 * (when < 2), 2 * loser, 2))
    video, winner = stored(*map(scene, frames)), "BA"[loser]
    answer = winner + "".join(winner if colour == own else "=" for own in "rb")
    shown = [video[0], *[video[2]] * fixed]
    return {
        "prompt": "?",
        "answer": answer,
        "when": when,
        "fixed": fixed,
        "clip": video,
        "images": shown,
    }


def with_video(row: data.Row) -> data.Row:
    """Attached first, so that the prompt shows none of the video's frames."""
    return attach(row) | {"video": row["clip"]}


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    frame = int(turns[0].action.partition("[")[2][0]) - 1 if turns else 2 * row["fixed"]
    verdict = (
        f"<answer>{row['answer'] if frame == row['when'] else pick(rng, ('AA=', 'B=B'))}</answer>"
    )
    if turns or row["fixed"] or rng.random() < 0.4:
        return verdict
    wanted = 1 + slip(rng, row["when"], (1, 2, 3), 0.6)
    return f"{verdict}<tool_call>select_frames(frames=[{wanted}])</tool_call>"


def get_config(base: str = BASE, selects: bool = True) -> ConfigDict:
    config = on_task(
        base, own_rows(clips, fixed=not selects), updated(with_video), tokens=(20, 40), lessons=300
    )
    world = with_tools(Forgetful, use(image_tools.select_frames, most=1))
    in_episodes(config, world, script, 1 + selects)
    config.rewards = weighted(correct, form, use(gain, weight=0.2), exploration)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(
        "reward/correct", seeds=4, fixed=get_config(base, False), vr_thinker=get_config(base)
    )
