"""Zoom-Zero: a policy finds a moment in a coarse video, and is tested on that moment in detail.

It earns for its format, its answer, its intervals' overlap, and a right second answer from the
sharp frames that it chose. Each is standardised apart. The overlap counts on all tokens but the
answer's, and the answer on those before the intervals. The baseline is GRPO on the sum.

A shape is red for a frame or two, and only then has the kind that is asked for. Blurring stands in
for fewer tokens a frame. The second pass sees the first frame that was chosen.
"""

import itertools
import random
import re
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from PIL import ImageFilter
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, ask, compared, in_tags, last, on_task, own_rows, part_of

from rlx import Sweep, chain, credit, data, rewards, use, weighted
from rlx.data import images
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.boxes import points_in
from rlx.testbed import shapes
from rlx.testbed.drawing import scene, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip


def moment(rng: random.Random) -> data.Row:
    path, start, kind = shapes.path(rng), below(rng, 4), pick(rng, "x#")
    end = min(start + 1 + below(rng, 2), 4)
    frames = [
        scene([s._replace(colour="r", kind=kind) if start <= n < end else s])
        for n, s in enumerate(path)
    ]
    said = slip(rng, start, range(4), 0.5)
    reply = in_tags(slip(rng, kind, "x#", 0.5)) + f"<glue>[({said},{said + end - start})]</glue>"
    row = {"prompt": "when", "answer": kind, "intervals": [[start, end]], "completion": reply}
    blurred = (frame.filter(ImageFilter.BoxBlur(2)) for frame in frames)
    return row | {"video": stored(*blurred), "sharp": stored(*frames)}


def with_second_pass(row: data.Row, rng: random.Random) -> list[data.Row]:
    second = {
        "prompt": "what",
        "image": row["sharp"][row["intervals"][0][0]],
        "completion": row["answer"],
    }
    return [row, *[second] * (rng.random() < 0.5)]


def overlap(completion: str, intervals: Any) -> float:
    return rewards.interval_iou(last(completion, "glue"), intervals)


@batch_reward(verifies=False)
def zoomed(groups: Groups) -> Float[np.ndarray, "B G"]:
    def chosen(row: data.Row, reply: str) -> str:
        spans = points_in(last(reply, "glue"))
        frames = [x for n, x in enumerate(row["sharp"]) if any(a <= n + 0.5 <= b for a, b in spans)]
        return "".join(str(images.picture(frame)) for frame in frames[:1])

    rows = [row for row, own in zip(groups.rows, groups.replies, strict=True) for _ in own]
    shown = list(map(chosen, rows, itertools.chain(*groups.replies)))
    answers = ask(groups, [f"{frame}what" for frame in shown], "policy")
    right = [
        bool(x) and own == [row["answer"]] for x, own, row in zip(shown, answers, rows, strict=True)
    ]
    return np.reshape(right, groups.rollouts.lengths.shape)


@batch_reward("token", verifies=False)
def outside(groups: Groups, block: str) -> Float[np.ndarray, "B G T"]:
    """0 on the tokens that begin within a match of `block`, and else 1."""
    found = np.ones(groups.rollouts.tokens.shape)
    for b, g in np.ndindex(found.shape[:2]):
        pieces = groups.chat.pieces(groups.tokens[b][g])
        starts = np.cumsum([0, *map(len, pieces)])[:-1]
        for match in re.finditer(block, "".join(pieces), re.DOTALL):
            found[b, g, : len(starts)] *= (starts < match.start()) | (match.end() <= starts)
    return found


def get_config(base: str = BASE, selective: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(moment), tokens=(36, 18), lessons=300)
    config.stages.sft.data = part_of(own_rows(moment), "train", 1024, varied(with_second_pass))
    form = use(rewards.tags, names=("think", "answer", "glue"))
    config.rewards = weighted(correct=shapes.correct, format=form, iou=overlap, zoom=zoomed)
    if selective:
        for reward in config.rewards.values():
            reward.weight = 1 / 3
        config.rewards.not_answer = use(outside, block="<answer>.*?</answer>", weight=0.0)
        config.rewards.not_glue = use(outside, block="<glue>.*", weight=0.0)
        config.credit = chain(
            apart=credit.standardize,
            iou=use(credit.multiply, by="not_answer", channels=("iou",)),
            answer=use(credit.multiply, by="not_glue", channels=("correct",)),
            combine=credit.combine,
        )
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(
        "reward/iou", seeds=4, summed=get_config(base, False), zoom_zero=get_config(base)
    )
