"""AvatarShield: a detector of fake clips earns a bonus if the order of the frames helps it.

A second group sees the frames shuffled, and is not trained on. If the first group's accuracy is
over 0.8 times the second's, its right samples earn 0.3 more. The baseline has no bonus. Since GRPO
standardises, the bonus matters only in groups whose formats differ.

A fake is a moving shape that jumps once, or has faint specks. Ours: the residual of the first frame
is a further image for the one tower, and blurring stands in for the autoencoder. There is no term
for length.
"""

import random

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict
from PIL import ImageChops, ImageFilter
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, ask, compared, on_task, own_rows, thinking

from rlx import Sweep, data, rewards, use
from rlx.data import images
from rlx.data.images import reshown
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import shapes
from rlx.testbed.drawing import scene, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip


def bonus(right: Bool[np.ndarray, "B G"], shuffled: Bool[np.ndarray, "B G"]) -> np.ndarray:
    return 1.0 * right * (right.mean(1) > 0.8 * shuffled.mean(1))[:, None]


@batch_reward(verifies=False)
def temporal(groups: Groups) -> Float[np.ndarray, "B G"]:
    rng, right = groups.rng(), np.asarray(groups.rollouts.correct)

    def shuffle(shown: list[images.Picture]) -> list[images.Picture]:
        return [shown[0], *(shown[1 + n] for n in rng.permutation(len(shown) - 1))]

    again = ask(
        groups, [reshown(row["prompt"], shuffle) for row in groups.rows], "policy", right.shape[1]
    )
    pairs = zip(groups.rows, again, strict=True)
    return bonus(
        right, np.array([[shapes.correct(x, row["answer"]) for x in own] for row, own in pairs])
    )


def clip(rng: random.Random) -> data.Row:
    path, flaw = shapes.path(rng, 3), pick(rng, ("", "", "jump", "specks"))
    path[1] = path[1]._replace(y=(path[1].y + 2 * (flaw == "jump")) % 4)
    frames = [scene([each]) for each in path]
    for _ in range(24 * (flaw == "specks")):
        frames[0].putpixel((below(rng, 32), below(rng, 32)), (24, 24, 24))
    residual = ImageChops.difference(frames[0], frames[0].filter(ImageFilter.BoxBlur(1))).point(
        lambda x: 8 * x
    )
    row = {
        "prompt": "?",
        "answer": (answer := "rf"[bool(flaw)]),
        "completion": slip(rng, answer, "rf", 0.4),
    }
    return row | {"images": stored(residual), "video": stored(*frames)}


def get_config(base: str = BASE, with_bonus: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(clip), varied(thinking), tokens=(32, 8), lessons=300)
    config.rewards.format = use(rewards.tags)
    if with_bonus:
        config.rewards.temporal = use(temporal, weight=0.3)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(grpo=get_config(base, False), avatarshield=get_config(base))
