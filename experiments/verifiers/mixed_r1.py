"""Mixed-R1: one policy on four tasks, each with the reward that suits its answers.

Choices must match, numbers be within 0.01, and boxes earn their overlap. Free text earns BMAS: the
mean best cosine between the embeddings of its tokens and the reference's, taken both ways. The tags
add 0.5. The baseline trains on the choices alone, and both are tested on the mixture.

Shapes and charts stand in for its data. Ours: the embeddings are the starting model's, and groups
of equal rewards are replaced during the run, not beforehand.
"""

import random
import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, compared, last, on_task, thinking

from rlx import Sweep, compiling, credit, data, rewards, use, weighted
from rlx.config import ModelName
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import shapes
from rlx.testbed.drawing import KINDS, scatter, scene, stored
from rlx.testbed.shapes import pick, slip

TASKS = ("choice", "number", "box", "text")


def bmas(given: Float[np.ndarray, "N E"], true: Float[np.ndarray, "M E"]) -> float:
    if not len(given):
        return 0.0
    given, true = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (given, true))
    return float(((given @ true.T).max(1).mean() + (given @ true.T).max(0).mean()) / 2)


@batch_reward(verifies=False)
def routed(groups: Groups, model: ModelName = "reference") -> Float[np.ndarray, "B G"]:
    def embeddings() -> np.ndarray:
        reader = groups.model(model)
        whole = compiling.program(reader.blueprint.layout, jnp.float32)
        return np.asarray(whole(reader.variables["params"]["embed_tokens"]))

    def score(row: data.Row, text: str) -> float:
        if row["task"] == "box":
            return rewards.box_iou(text, row["box"], row["image_size"], row["image_frame"])
        if row["task"] == "text":
            table = groups.once("embeddings", embeddings)
            return bmas(*(table[groups.chat.encode_part(x)] for x in (text, row["answer"])))
        if row["task"] == "number" and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
            return float(abs(float(text) - float(row["answer"])) <= 0.01)
        return float(text == row["answer"])

    pairs = zip(groups.rows, groups.replies, strict=True)
    return np.array([[score(row, last(x, "answer").strip()) for x in own] for row, own in pairs])


def caption(rng: random.Random) -> data.Row:
    (shape,) = scatter(rng, pick(rng, "rgb"), largest=2)
    said = slip(rng, shape.colour, "rgb", 0.5) + slip(rng, shape.kind, KINDS, 0.5)
    row = {"prompt": "say", "answer": shape.colour + shape.kind, "completion": said}
    return row | {"images": stored(scene([shape]))}


def mixed(part: Any = "train", count: int = 1024, tasks: tuple[str, ...] = TASKS) -> list[data.Row]:
    size, makers = count // len(tasks), (shapes.names, shapes.charts, shapes.boxes)
    rows = [*(make(part, size) for make in makers), shapes.generate("say", part, size, caption)]
    each = dict(zip(TASKS, rows, strict=True))
    return [row | {"task": task} for task in tasks for row in each[task]]


def get_config(base: str = BASE, tasks: tuple[str, ...] = TASKS) -> ConfigDict:
    config = on_task(base, mixed, varied(thinking), lessons=700)
    config.data.source.tasks, config.group_filter = tasks, use(credit.mixed_outcomes)
    config.rewards = weighted(routed, format=use(rewards.tags, weight=0.5))
    config.correctness = ("routed",)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared("reward/routed", single=get_config(base, TASKS[:1]), mixed=get_config(base))
