"""Three roles with weights of their own pass on two digits. Each sees only the last one's text."""

import random
from collections.abc import Sequence

from ml_collections import ConfigDict
from rlx.experiments._judges import TaskBench
from rlx.experiments.agents._tasks import digits, own_task

from rlx import data, envs

SLIPS = {"builder": 0.2, "summariser": 0.15, "answerer": 0.3}


def pairs(part: str = "train", count: int = 1024) -> list[data.Row]:
    return digits(part, count, size=2)


class Pipeline(envs.Scripted):
    roles = tuple(SLIPS)

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        text = yield envs.Step()
        for role in self.roles[1:]:
            text = yield envs.Step(role[0] + text[:2], role=role)
        return envs.Step(reward=float(text[:2] == row["answer"]))


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    """A digit that slips is lost, and the ending is a matter of style."""
    given = upcoming.seen[1:] or row["prompt"]
    kept = ("_" if rng.random() < SLIPS[upcoming.role] else x for x in given)
    return "".join(kept) + ".!"[rng.random() < 0.5]


def on_pipeline(base: str) -> tuple[TaskBench, ConfigDict]:
    bench, config = own_task(base, pairs, Pipeline, script, 3, 32)
    config.episodes.separate, config.loss.policy.average = Pipeline.roles[1:], "tokens"
    return bench, config
