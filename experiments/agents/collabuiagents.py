"""CollabUIAgents: a critic rates each agent's proposal, and DPO prefers the good ones to worse.

Three agents propose an action in two rounds, along a graph that is drawn anew for each episode. The
commonest proposal is taken. For each that the critic approves, an adversary writes a worse one. The
baseline approves every proposal of a successful episode.

Naming the next digit stands in for using a phone. The critic is a script that errs one time in ten,
and the adversary picks another digit. The agents share their weights, and hear only their own
round.
"""

import random
from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict
from rlx.experiments._judging import pipe, varied
from rlx.experiments.agents._tasks import commonest, digits, own_task

from rlx import Sweep, data, envs, use
from rlx.envs.demonstrations import episodes_of


def wanted(row: data.Row) -> str:
    return str((int(row["answer"]) + 1) % 4)


def other_than(digit: str, rng: random.Random) -> str:
    return [each for each in "0123" if each != digit][int(rng.random() * 3)]


class Council(envs.Scripted):
    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        heard_by = [[m for m in range(n) if rng.random() < 0.5] for n in range(3)]
        proposals: list[str] = []
        for n in range(6):
            heard = "".join(proposals[n - n % 3 + m][:1] for m in heard_by[n % 3])
            proposals.append((yield envs.Step(f"{row['prompt']}:{heard}", fresh=True)))
        return envs.Step(reward=float(commonest(proposals) == wanted(row)))


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    return wanted(row) if rng.random() < 0.35 else other_than(wanted(row), rng)


def preferences(row: data.Row, rng: random.Random, critic: bool) -> Iterator[data.Row]:
    for own, result in zip(episodes_of(row), row["scores"], strict=True):
        for turn in own:
            if ((turn.action == wanted(row)) != (rng.random() < 0.1)) if critic else result:
                yield {
                    "prompt": turn.seen,
                    "chosen": turn.action,
                    "rejected": other_than(turn.action, rng),
                }


def get_config(base: str = "tiny", critic: bool = True) -> ConfigDict:
    bench, config = own_task(base, digits, Council, script, 6)
    tried = bench.attempts(
        "tried", config, pipe(config.data, use(data.steps.take, count=32)), False
    )
    pairs = pipe(tried, varied(preferences, critic=critic))
    config.model.name, config.steps = bench.scorer("dpo", pairs, config.model.name, "dpo", 24), 0
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"by_outcome": get_config(base, False), "by_critic": get_config(base)}, seeds=6)
