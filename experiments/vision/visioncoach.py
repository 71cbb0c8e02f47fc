"""VisionCoach: where a group does badly, the policy is shown the way, and imitates its answer.

Its reasoning cites an object, a box and a time. It earns for the answer, the tags, the box, and a
time near the key frame's, within a tolerance that narrows. A weak group is sampled again with all
but the object darkened. Up to two of those samples join the GSPO loss at 0.1, if their answer beats
the old group's mean and their box the new one's. The baseline has no coaching.

Two cluttered frames stand in for video. Ours: darkening is the only aid, a group is weak by its
answers and boxes, and its samples are imitated after the plain prompt.
"""

import random
import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict
from PIL import Image
from rlx.experiments._vision import BASE, ask, compared, in_tags, last, on_task, own_rows

from rlx import Sweep, chain, credit, data, rewards, use, weighted
from rlx.data import images
from rlx.data.forced import Forced
from rlx.data.images import reshown
from rlx.rewards.batch import Groups
from rlx.testbed import shapes
from rlx.testbed.drawing import scatter, scene, spell_box, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import nudged, pick, slip
from rlx.types import Rollouts, Scores

CLAIM = re.compile(r"(\w+)(\[[^\]]*\])@(\d{1,4})")


@rewards.itemized
def delays(completion: str, time: int) -> list[float]:
    return [abs(int(at) - time) for *_, at in CLAIM.findall(last(completion, "think"))] or [1e3]


@credit.transform(init=lambda: jnp.zeros(()))
def timely(scores: Scores, rollouts: Rollouts, state: Array, steps: float) -> tuple[Scores, Array]:
    sigma, own = jnp.maximum(1, 4 * (1 - state / steps)), scores["delays"]
    near = own.replace(values=jnp.exp(-((own.values / sigma) ** 2) / 2), weight=1.0)
    return scores | {"delays": near}, state + 1


def spatial(
    completion: str, name: str, box: Any, time: int, image_size: Any, image_frame: Any
) -> float:
    claims = CLAIM.findall(last(completion, "think"))
    fitting = [
        text
        for who, text, at in claims
        if (who in name or name in who) and abs(int(at) - time) <= 1
    ]
    return float(
        np.mean([rewards.box_iou(x, box, image_size, image_frame) for x in fitting] or [0])
    )


def darkened(row: data.Row) -> Any:
    def change(frames: list[images.Picture]) -> list[Image.Image]:
        dark = [frame.open().point(lambda x: x // 4) for frame in frames]
        dark[row["time"]].paste(frames[row["time"]].open().crop(row["box"]), row["box"][:2])
        return dark

    return reshown(row["prompt"], change)


def coached(groups: Groups, weak: float = 1.1) -> Rollouts:
    def marks(row: data.Row, texts: Sequence[str]) -> np.ndarray:
        columns = [row[name] for name in ("name", "box", "time", "image_size", "image_frame")]
        return np.array([[shapes.correct(x, row["answer"]), spatial(x, *columns)] for x in texts])

    old = list(map(marks, groups.rows, groups.replies))
    hard = [b for b, own in enumerate(old) if own.sum(1).mean() < weak]
    again = (
        ask(groups, [darkened(groups.rows[b]) for b in hard], "policy", len(old[0])) if hard else []
    )
    kept = [[Forced(), Forced()] for _ in old]
    for b, texts in zip(hard, again, strict=True):
        answers, boxes = marks(groups.rows[b], texts).T
        better = np.flatnonzero((answers > old[b][:, 0].mean()) & (boxes > boxes.mean()))
        for n, g in enumerate(better[:2]):
            kept[b][n] = Forced(target=groups.chat.encode_part(texts[g], ended=True))
    return groups.force(kept)


def cluttered(rng: random.Random) -> data.Row:
    (key, *others), time = scatter(rng, ["r", *(pick(rng, "gb") for _ in range(3))]), below(rng, 2)
    key = key._replace(kind=pick(rng, "x#"))
    thought = f"r{spell_box(nudged(rng, key.box, 0.6))}@{slip(rng, time, (0, 1), 0.5)}"
    row = {"prompt": "r", "name": "r", "box": key.box, "time": time, "answer": key.kind}
    video = stored(*(scene([*others, *[key] * (n == time)]) for n in range(2)))
    return row | {"video": video, "completion": in_tags(slip(rng, key.kind, "x#", 0.5), thought)}


def get_config(base: str = BASE, coaches: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(cluttered), tokens=(20, 20), lessons=500)
    config.rewards = weighted(shapes.correct, rewards.tags, spatial, use(delays, weight=0.0))
    mean = use(credit.reduce, how="mean", channels=("delays",))
    config.credit = chain(
        use(timely, steps=float(config.steps)), mean, credit.combine, credit.standardize
    )
    config.loss.policy.ratio, config.loss.kl.weight = "sequence_mean", 0.04
    if coaches:
        config.imitation.targets, config.imitation.loss.imitation.weight = use(coached), 0.1
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(
        "reward/spatial", seeds=4, gspo=get_config(base, False), coached=get_config(base)
    )
