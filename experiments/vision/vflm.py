"""VFLM: a policy lays out text on a background, sees the rendering, and revises it.

Only the last layout counts: a visual score, and 0.25 each for the characters that can be read off
it and that were written. That is centred in its group, each turn gains or loses 0.1 for its format,
and the batch's tokens are whitened. The baseline sees only the background again.

A layout is a quadrant and a digit, in place of SVG. Scripts stand in for OCR and the learned visual
reward: a digit on clutter is illegible. The metric is the legibility.
"""

import collections
import dataclasses
import random
import re
from collections.abc import Sequence

from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, in_episodes, on_task, own_rows

from rlx import Sweep, chain, credit, data, envs, rewards, use, weighted
from rlx.data import images
from rlx.testbed import drawing
from rlx.testbed.drawing import Shape, scene, stored
from rlx.testbed.problems import below
from rlx.testbed.shapes import pick, slip


def character_accuracy(given: str, wanted: str, background: str = "") -> float:
    ours, theirs = (
        collections.Counter(given) - collections.Counter(background),
        collections.Counter(wanted),
    )
    return (ours & theirs).total() / max((ours | theirs).total(), 1)


@dataclasses.dataclass
class Canvas(envs.Scripted):
    feedback: bool = True

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        action, facts = (yield envs.Step()), {"legible": 0.0, "score": 0.0}
        while re.fullmatch("[0-3][0-9]", action):
            place, canvas = int(action[0]), images.picture(row["images"][0]).open()
            if self.feedback:
                drawing.write(canvas, int(action[1]), 16 * (place % 2) + 3, 16 * (place // 2), 3)
            is_clear = place == row["free"]
            legible, written = (
                character_accuracy(x, row["text"]) for x in (action[1] * is_clear, action[1])
            )
            facts = {"legible": legible, "score": 0.5 * is_clear + 0.25 * (legible + written)}
            action = yield envs.Step(str(images.picture(canvas)), info=facts)
        return envs.Step(info=facts | {"malformed": action != "."})


def last_layout(turns: list[envs.Turn], *, fact: str) -> float:
    return next((turn.info[fact] for turn in reversed(turns) if fact in turn.info), 0.0)


@rewards.stepwise
def form(turns: list[envs.Turn]) -> list[float]:
    return [1.0 if turn.info and not turn.info.get("malformed") else -1.0 for turn in turns]


def poster(rng: random.Random) -> data.Row:
    free, text = below(rng, 4), str(below(rng, 4))
    clutter = (
        Shape("#", pick(rng, "rgb"), 2 * (n % 2), n // 2 * 2, 2) for n in range(4) if n != free
    )
    return {"prompt": text, "text": text, "free": free, "images": stored(scene(clutter))}


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    if turns and (len(turns) == 3 or rng.random() < (0.9 if turns[-1].info["legible"] else 0.5)):
        return "."
    return f"{slip(rng, row['free'], range(4), 0.9)}{row['text']}"


def get_config(base: str = BASE, feedback: bool = True) -> ConfigDict:
    config = on_task(base, own_rows(poster), tokens=(16, 48), lessons=300)
    in_episodes(config, use(Canvas, feedback=feedback), script, 4).loss.kl.weight = 0.001
    config.rewards = weighted(
        legible=use(last_layout, fact="legible", weight=0.0),
        score=use(last_layout, fact="score"),
        format=use(form, weight=0.1),
    )
    centre, add = use(credit.center, channels=("score",)), use(credit.combine_steps, on="every")
    config.credit = chain(centre, add, credit.on_steps, credit.whiten)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(seeds=4, no_feedback=get_config(base, False), vflm=get_config(base))
