"""GenAgent: an agent prompts an image generator, looks at the result, and tries again.

It earns 0.7 if the last image meets every requirement, and -0.2 if a turn is malformed. It earns
0.3 more if each image was better than the one before, or half that if the last still fails. Of 12
episodes, 8 are kept, evenly over their numbers of rounds. The baseline has no reward for improving.

Scripts stand in for the generator and both judges. The generator heeds a colour and a kind by
chance, which `!` raises.
"""

import random
import re
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._vision import BASE, compared, in_episodes, on_task, own_rows

from rlx import Sweep, chain, credit, data, envs, use, weighted
from rlx.data import images
from rlx.testbed.drawing import Shape, scene
from rlx.testbed.shapes import pick, slip
from rlx.types import Rollouts, Scores

ROUNDS = 3


class Generator(envs.Scripted):
    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        wanted, action = row["prompt"], (yield envs.Step())
        for _ in range(ROUNDS):
            if not re.fullmatch("[rgb][o#]!?", action):
                break
            errors = 0.3 if "!" in action else 0.8
            shape = Shape(
                slip(rng, action[1], "o#", errors), slip(rng, action[0], "rgb", errors), 1, 1, 2
            )
            met = (shape.colour == wanted[0]) + (shape.kind == wanted[1])
            action = yield envs.Step(str(images.picture(scene([shape]))), info={"met": met})
        return envs.Step(info={"malformed": action != "."})


def scores(turns: Sequence[envs.Turn]) -> list[int]:
    return [turn.info["met"] for turn in turns if "met" in turn.info]


def passes(turns: list[envs.Turn]) -> float:
    return float(scores(turns)[-1:] == [2])


def malformed(turns: list[envs.Turn]) -> float:
    return float(turns[-1].info.get("malformed", True))


def improves(turns: list[envs.Turn]) -> float:
    gains = np.diff(scores(turns))
    return float(len(gains) > 0 and (gains > 0).all()) * (0.5 + 0.5 * passes(turns))


@credit.transform(needs=("steps",))
def even_rounds(scores: Scores, rollouts: Rollouts, keep: int = 8) -> Scores:
    """Takes the first of each number of turns, then the second, and so on."""
    rounds = jnp.asarray(rollouts.steps).max(-1)
    ranks = jnp.tril(rounds[:, :, None] == rounds[:, None], -1).sum(-1)
    kept = jnp.argsort(jnp.argsort(ranks)) < keep
    return {name: own.replace(valid=own.valid & kept) for name, own in scores.items()}


def request(rng: random.Random) -> data.Row:
    return {"prompt": pick(rng, "rgb") + pick(rng, "o#")}


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    stops = len(turns) == ROUNDS or (turns and rng.random() < (0.9 if passes([*turns]) else 0.4))
    return "." if stops else row["prompt"] + "!" * (rng.random() < 0.3)


def get_config(base: str = BASE, pairs: bool = True) -> ConfigDict:
    config = in_episodes(
        on_task(base, own_rows(request), tokens=(8, 48)), use(Generator), script, ROUNDS + 1
    )
    config.rewards = weighted(
        use(passes, weight=0.7), use(malformed, weight=-0.2), use(improves, weight=0.3 * pairs)
    )
    config.sampling.group_size, config.credit = (
        12,
        chain(even_rounds, credit.combine, credit.standardize),
    )
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(seeds=4, pointwise=get_config(base, False), genagent=get_config(base))
