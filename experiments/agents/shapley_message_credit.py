"""Shapley credit for messages: an agent's value φ is divided among its messages by a judge.

With labels s from -1 to 1, each of its T messages gets (φ + |φ| (s - mean s)) / T. The baseline
gives the team's result to all. The claim is a better result.

This is our reading of a paper without experiments. Three agents speak twice. One sees the first
digit, and two see the second. Each digit that someone reports earns a half, and any `x` costs a
half. An absent agent is silent, and a script is the judge. Failed episodes are credited in the same
way; `first_harmful` finds where the paper would make a preference pair instead, and no arm uses it.
"""

import bisect
import random
from collections.abc import Callable, Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments.agents._pipeline import pairs
from rlx.experiments.agents._tasks import by_role, chance, own_task

from rlx import Sweep, data, envs, use
from rlx.config import Component
from rlx.envs import teams
from rlx.judges import Case
from rlx.rewards import turns
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import copying

PLACES = {"a": 0, "b": 1, "c": 1}


class Meeting(envs.Scripted):
    roles = tuple(PLACES)

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        known, is_spoilt = set(), False
        for role in self.roles * 2:
            digit = row["answer"][PLACES[role]]
            said = yield envs.Step(role + digit, role=role, fresh=True)
            known |= {PLACES[role]} if said == digit else set()
            is_spoilt |= said == "x"
        return envs.Step(reward=(len(known) - is_spoilt) / 2)


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    return chance(
        rng, {upcoming.seen[1]: 0.3, "-": 0.5, "x": 0.4 if upcoming.role == "c" else 0.05}
    )


def labels(case: Case, rng: np.random.Generator) -> str:
    return {case.row["seen"][1:]: ">4", "x": ">0"}.get(str(case.texts["reply"]), ">2")


def divided(value: float, labels: Sequence[float]) -> np.ndarray:
    return (value + abs(value) * (np.array(labels) - np.mean(labels))) / len(labels)


def first_harmful(count: int, is_spoilt: Callable[[int], bool]) -> int:
    """`is_spoilt(n)` judges the messages through number n. It gives `count` if none is."""
    return bisect.bisect_left(range(count), True, key=is_spoilt)


@batch_reward("step", verifies=False)
def messages(groups: Groups, judge: Component) -> list[list[list[float]]]:
    def of(
        own: Sequence[envs.Turn], values: dict[str, float], rated: list[float] | None
    ) -> list[float]:
        found, roles = np.zeros(len(own)), np.array([turn.role for turn in own])
        for role, value in values.items():
            found[roles == role] = divided(value, (2 * np.array(rated) - 1)[roles == role])
        return found.tolist()

    parts = (
        groups.turns,
        teams.contributions(groups, "shapley"),
        turns.judged_turns(groups, judge, 0.5),
    )
    return [list(map(of, *each)) for each in zip(*parts, strict=True)]


vars(messages)["provides"] = ("seen",)


def get_config(base: str = "tiny", method: str = "messages") -> ConfigDict:
    bench, config = own_task(base, pairs, Meeting, script, 6)
    if method != "broadcast":
        judge = copying.judge("pointwise", None, template="{seen}|{reply}", script=labels)
        own = use(messages, judge=judge) if method == "messages" else use(teams.shapley)
        config.rewards.correct.weight, config.credit, own.weight = 0.0, by_role(), 1.0
        config.rewards.credit = own
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    methods = ("broadcast", "shapley", "messages")
    return Sweep({name: get_config(base, name) for name in methods}, "reward/correct", seeds=6)
