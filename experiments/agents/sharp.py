"""SHARP: a worker is credited with what the team would lose without it (arXiv:2602.08335).

One policy plays a planner and its workers. Each earns 0.9 accuracy + 0.9 credit + 0.1 for a valid
reply, and is compared within its role. The planner's credit is the mean of its workers' gains. The
baseline gives the team's result to all. The claim is fewer `harmful` replies.

The planner calls any of three workers, and the last digit that is given stands. `u` sees the
answer, `i` nothing, and `h` a wrong digit. Any may pass. A reply's form stands in for valid tool
calls.
"""

import random
import re
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict
from rlx.experiments.agents._tasks import by_role, digits, own_task

from rlx import Sweep, data, envs, use
from rlx.envs import teams
from rlx.rewards.batch import Groups, batch_reward

WORKERS = "uih"


class Crew(envs.Scripted):
    roles = ("planner", *WORKERS)

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        plan, given = (yield envs.Step("plan")), ""
        views = {"u": row["answer"], "i": "-", "h": str((int(row["answer"]) + 1) % 4)}
        for worker in (name for name in WORKERS if name in plan):
            reply = yield envs.Step(worker + views[worker], role=worker)
            given = reply if reply.isdigit() else given
        return envs.Step(reward=float(given == row["answer"]))


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    if not turns:
        return "".join(name if rng.random() < 0.7 else "." for name in WORKERS)
    return upcoming.seen[1] if rng.random() < 0.7 else "-"


def pay(
    accuracy: float, gains: Mapping[str, float], valid: Mapping[str, float]
) -> dict[str, float]:
    """`gains` are the workers'."""
    planner = sum(max(gain, 0) for gain in gains.values()) / max(len(gains), 1)
    return {
        who: 0.9 * (accuracy + x) + 0.1 * valid.get(who, 0)
        for who, x in {**gains, "planner": planner}.items()
    }


@batch_reward("step", verifies=False)
def credited(groups: Groups) -> list[list[list[float]]]:
    def of(turns: Sequence[envs.Turn], gains: dict[str, float]) -> list[float]:
        valid = {turn.role: bool(re.fullmatch(r"\d|-", turn.action)) for turn in turns[1:]}
        workers = {who: gain for who, gain in gains.items() if who != "planner"}
        return teams.spread(turns, pay(sum(turn.reward for turn in turns), workers, valid))

    each = zip(groups.turns, teams.contributions(groups, "leave_one_out"), strict=True)
    return [list(map(of, *pair)) for pair in each]


def harmful(turns: list[envs.Turn]) -> float:
    return float(any(turn.role == "h" and turn.action.isdigit() for turn in turns))


def get_config(base: str = "tiny", marginal: bool = True) -> ConfigDict:
    bench, config = own_task(base, digits, Crew, script, 4, 40)
    config.rewards.harmful = use(harmful, weight=0.0)
    if marginal:
        config.rewards.correct.weight, config.credit = 0.0, by_role()
        config.rewards.credited = use(credited, weight=1.0)
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep(
        {"broadcast": get_config(base, False), "sharp": get_config(base)}, "reward/harmful", "min"
    )
