"""A sparse text world: fetch the key from room 2, and bring it to the door in room 0.

The actions are `l` and `r` to move, `t` to take, and `w` to wait. An observation is the room, with
`k` once the key is held, and else `-`. Only the door pays.
"""

import dataclasses
import random
from collections.abc import Sequence

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.data.turns import Turn
from rlx.envs import Environment, Step
from rlx.testbed.problems import below

ROOMS, KEY, ACTIONS = 4, 2, "lrtw"


def starts(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """There are only four, so both parts have the same."""
    return [{"prompt": f"{n % ROOMS}-"} for n in range(count)]


def after(state: str, action: str) -> str:
    """Only an action's first letter counts."""
    room = min(max(int(state[0]) + {"l": -1, "r": 1}.get(action[:1], 0), 0), ROOMS - 1)
    return f"{room}{'k' if action[:1] == 't' and room == KEY else state[1]}"


def best_action(state: str) -> str:
    if state[1] == "k" or int(state[0]) > KEY:
        return "l"
    return "t" if int(state[0]) == KEY else "r"


@dataclasses.dataclass
class Corridor(Environment):
    def reset(self, row: Row, seed: int) -> Step:
        self.state = row["prompt"]
        return Step(state=self.state)

    def step(self, action: str) -> Step:
        self.state = after(self.state, action)
        return Step(self.state, float(self.state == "0k"), terminated=self.state == "0k")


def script(
    row: Row,
    turns: Sequence[Turn],
    upcoming: Turn,
    rng: random.Random,
    slips: Share = 0.7,
    predicts: bool = False,
) -> str:
    """A share `slips` of its actions is random. If it `predicts`, it also guesses the next room."""
    state = upcoming.seen or row["prompt"]
    action = ACTIONS[below(rng, 4)] if rng.random() < slips else best_action(state)
    guess = state[0] if rng.random() < 0.5 else after(state, action)[0]
    return action + guess * predicts
