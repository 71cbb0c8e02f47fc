"""Active-Zero: a searcher finds images, a questioner asks about them, and a solver learns.

They train in turn. With p the share of the solver's commonest answer, the first two earn 0.9 min(p,
1 - p) + 0.1 format, less the share of the batch that repeats them. The solver then learns that
answer on the questions with p from 0.3 to 0.8. The baseline trains only the solver.

There is one round, and one model starts all three roles. The pool's images are trivial, fair or
mere noise, and a query is a key into it. Ours: counts of bytes or pixels stand in for BLEU and for
image embeddings, and a question is one of two words.
"""

import collections
import copy
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from PIL import Image
from rlx.experiments._judging import pipe, vectors
from rlx.experiments._vision import (
    BASE,
    add_stage,
    ask,
    compared,
    labelling,
    on_task,
    own_rows,
    part_of,
)
from scipy.cluster import hierarchy

from rlx import Sweep, data, recipes, rewards, use, weighted
from rlx.data import images
from rlx.data.images import markers
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import shapes
from rlx.testbed.drawing import scatter, scene, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip

QUESTIONS, VOTES = ("count", "colour"), 8


def retrieved(query: str) -> tuple[Image.Image, dict[str, str]] | None:
    if not re.fullmatch("[a-e][0-9]{2}", query):
        return None
    rng = random.Random(query)
    number, colour = 2 + below(rng, 5) if query[0] == "c" else 1, pick(rng, "rgb")
    image = scene(scatter(rng, colour * number))
    if query[0] in "de":
        image = Image.frombytes("RGB", image.size, bytes(below(rng, 256) for _ in range(3072)))
    return image, {"count": str(number), "colour": colour}


def repetition(points: Float[np.ndarray, "N E"], threshold: float) -> Float[np.ndarray, " N"]:
    """Each one's cluster, as a share of all."""
    if len(points) < 2:
        return np.ones(len(points))
    tree = hierarchy.linkage(points + 1e-9, "average", "cosine").clip(0)
    clusters = hierarchy.fcluster(tree, threshold, "distance")
    return np.bincount(clusters)[clusters] / len(points)


def payoff(votes: Sequence[str] | None, repeated: float) -> float:
    if votes is None:
        return -0.9 - repeated
    p = max(map(votes.count, votes)) / len(votes)
    return 0.9 * min(p, 1 - p) + 0.1 - repeated


def challenge(groups: Groups, shown: Sequence[str], questions: Sequence[str], repeated: Any) -> Any:
    votes = ask(
        groups, [image + q for image, q in zip(shown, questions, strict=True)], "reference", VOTES
    )
    usable = (
        own if image and q in QUESTIONS else None
        for own, image, q in zip(votes, shown, questions, strict=True)
    )
    return np.reshape(list(map(payoff, usable, repeated)), groups.rollouts.lengths.shape)


@batch_reward(verifies=False)
def searching(groups: Groups) -> Float[np.ndarray, "B G"]:
    queries = [text for group in groups.replies for text in group]
    found = [(retrieved(query) or [None])[0] for query in queries]
    shown = [str(images.picture(image)) if image else "" for image in found]
    pixels = np.stack([np.array(image or scene([]), float).ravel() for image in found])
    questions = [text for (text,) in ask(groups, [f"{image}ask" for image in shown], "reference")]
    return challenge(
        groups, shown, questions, repetition(vectors(queries), 0.5) + repetition(pixels, 0.1)
    )


@batch_reward(verifies=False)
def questioning(groups: Groups) -> Float[np.ndarray, "B G"]:
    shown = [
        markers(row) for row, own in zip(groups.rows, groups.replies, strict=True) for _ in own
    ]
    questions = [text for group in groups.replies for text in group]
    return challenge(groups, shown, questions, repetition(vectors(questions), 0.5))


def lesson(rng: random.Random, role: str | None = None) -> data.Row:
    query = f"{'c' if role == 'test' else pick(rng, 'abcde')}{below(rng, 100):02}"
    (image, truth), question = retrieved(query) or (scene([]), {}), pick(rng, QUESTIONS)
    role = role or pick(rng, ("find", "ask", "solve", "solve"))
    if role == "find":
        return {"prompt": role, "completion": query}
    said = slip(rng, truth[question], "123456" if question == "count" else "rgb", 0.5)
    row = {"prompt": question, "completion": said, "answer": truth[question]}
    return ({"prompt": role, "completion": question} if role == "ask" else row) | {
        "images": stored(image)
    }


def found_images(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    found = (retrieved(query) for row in rows for query in row["completions"])
    return ({"prompt": "ask", "images": stored(own[0])} for own in found if own)


def asked(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    return ({"prompt": row["completions"][0] or "?", "images": row["images"]} for row in rows)


def by_majority(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    for row in rows:
        ((answer, count),) = collections.Counter[str](row["completions"]).most_common(1)
        if 0.3 <= count / len(row["completions"]) <= 0.8:
            yield {"prompt": row["prompt"], "images": row["images"], "answer": answer}


def get_config(base: str = BASE, active: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(lesson), lessons=500)
    config.evaluation.data = part_of(own_rows(lesson, role="test"), "held_out", 64)
    rows = part_of(own_rows(lesson, role="find"), "train", 8)
    for role, reward, onward in (
        ("searcher", searching, found_images),
        ("questioner", questioning, asked),
    ):
        if active:
            stage = add_stage(config, role)
            stage.data, stage.rewards, stage.steps = copy.deepcopy(rows), weighted(reward), 8
        labelling(config, f"{role}_output", rows, f"stage:{role if active else 'sft'}")
        rows = pipe(recipes.written_by(f"{role}_output"), onward)
    config.prompts.max_tokens += config.sampling.max_tokens  # A question is a whole reply.
    labelling(config, "votes", rows, "stage:sft")
    config.data = pipe(recipes.written_by("votes"), by_majority)
    config.rewards = weighted(use(shapes.correct, weight=0.9), use(rewards.finished, weight=0.1))
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(seeds=4, uniform=get_config(base, False), active_zero=get_config(base))
