"""Potentials from rankings: an agent earns the rise in a learned score of its own view.

A ranker is asked K times whether the view after an action is better than that before. A model
learns the share of its votes by Bradley-Terry, and the difference of its scores is added to the
team's reward. Waiting earns nothing. The baseline has only the team's reward. All arms are PPO over
the turns.

One agent must stand on a switch, so that the other can pass a door. They choose from the same
state. A script that is right three times in four stands in for the language model that ranks. Ours:
the votes are smoothed, the shaping has the weight 0.3, and the critic sees only the acting agent's
view. One return runs over both agents' turns, so an agent also gains from the other's later
shaping, which the paper keeps apart.
"""

import random
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judging import pipe, varied
from rlx.experiments.agents._tasks import chance, digits, own_task

from rlx import Sweep, chain, credit, data, envs, recipes, use
from rlx.config import ScorerName
from rlx.envs.demonstrations import episodes_of
from rlx.rewards.batch import Groups, batch_reward

MOVES, ROUNDS = {"l": -1, "r": 1}, 4


class Door(envs.Scripted):
    roles = ("switcher", "walker")

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        switcher = walker = 0
        for _ in range(ROUNDS):
            first = yield envs.Step(f"s{switcher}", role="switcher", fresh=True)
            second = yield envs.Step(f"w{walker}", role="walker")
            walker = min(max(walker + MOVES.get(second, 0), 0), 1 + (switcher == 2))
            switcher = min(max(switcher + MOVES.get(first, 0), 0), 2)
            if walker == 2:
                break
        return envs.Step(reward=float(walker == 2))


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    return chance(rng, {"r": 0.45, "l": 0.25, "w": 0.3})


def ranked(row: data.Row, rng: random.Random, votes: int) -> Iterator[data.Row]:
    (own,) = episodes_of(row)
    for before, after in (
        (a.seen, b.seen) for a, b in zip(own, own[2:], strict=False) if a.seen != b.seen
    ):
        share = sum((after > before) == (rng.random() < 0.75) for _ in range(votes))
        yield {
            "prompt": "view",
            "chosen": after,
            "rejected": before,
            "preference": (share + 0.1) / (votes + 0.2),
        }


@batch_reward("step", verifies=False)
def rise(groups: Groups, model: ScorerName) -> list[list[list[float]]]:
    """An agent's last action has no later view, and earns nothing."""
    views = sorted({turn.seen for group in groups.turns for own in group for turn in own})
    scores = groups.scorer(model)([{"prompt": "view"}], [views]).rewards[0]
    worth = dict(zip(views, np.asarray(scores).tolist(), strict=True))

    def of(own: Sequence[envs.Turn]) -> list[float]:
        gains = [
            (worth[b.seen] - worth[a.seen]) * (a.action in MOVES)
            for a, b in zip(own, own[2:], strict=False)
        ]
        return [*gains, 0.0, 0.0][: len(own)]

    return [list(map(of, group)) for group in groups.turns]


def get_config(base: str = "tiny", votes: int = 4) -> ConfigDict:
    bench, config = own_task(base, digits, Door, script, 2 * ROUNDS)
    config.critic, config.loss.policy.average = recipes.critic(), "tokens"
    config.critic.optimizer.learning_rate = 5 * config.optimizer.learning_rate
    config.credit = chain(use(credit.critic_step_gae, discount=0.99), credit.whiten)
    if votes:
        few = use(digits, count=16)
        rows = pipe(few, bench.stages["sft"].data.steps.scripted, varied(ranked, votes=votes))
        config.rewards.rise = use(
            rise, model=bench.scorer("potential", rows, config.model.name), weight=0.3
        )
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {"sparse": 0, "one_vote": 1, "four_votes": 4}
    return Sweep({name: get_config(base, votes) for name, votes in arms.items()}, seeds=5)
