"""AgentRM: a value model of partial episodes guides a fixed policy.

Episodes are sampled as trees, and equal histories are merged. One that is met twice or more has the
mean outcome below it as its value, which the model learns by squared error. `best_of_n` picks among
6 whole episodes. `beam` keeps the best 2 after each turn, and goes on three times from each. The
baseline takes one sample, and `greedy` the likeliest actions.

Ours: a fixed tree for the paper's UCB, one task for training and test, and only its explicit model.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs.process_rl import add_prm
from rlx.experiments._learned import labelled_samples
from rlx.experiments.agents._tasks import own_task

from rlx import Sweep, data, losses, recipes, use, weighted
from rlx.config import ScorerName
from rlx.envs.demonstrations import episodes_of
from rlx.envs.episodes import Episode
from rlx.rewards import turns
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import corridor


def valued(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    every = [
        (row["prompt"], [turn.text for turn in own], score or 0)
        for row in rows
        for own, score in zip(episodes_of(row), row["scores"], strict=True)
    ]
    below = collections.defaultdict(list)
    for prompt, steps, score in every:
        for n in range(len(steps)):
            below[str(prompt), *steps[: n + 1]].append(score)
    for prompt, steps, _ in every:
        each = [below[str(prompt), *steps[: n + 1]] for n in range(len(steps))]
        if len(each[0]) > 1:
            labels = [float(np.mean(own)) if len(own) > 1 else None for own in each]
            yield {"prompt": prompt, "steps": steps, "labels": labels}


@batch_reward(verifies=False)
def searched(
    groups: Groups,
    model: ScorerName | None = None,
    width: int = 0,
    size: int = 6,
    temperature: float = 1.0,
) -> Float[np.ndarray, "B G"]:
    """The result of the episode that the search ends with."""

    def ranked(some: Mapping[int, Sequence[Episode]]) -> dict[int, list[int]]:
        if not model:
            return {b: [0] for b in some}
        rows = [groups.rows[b] for b, own in some.items() for _ in own]
        steps = [[turn.text for turn in each.turns] for own in some.values() for each in own]
        values = np.reshape(
            [v.rewards[-1] for v in groups.scorer(model).steps(rows, steps)], (-1, size)
        )
        return dict(zip(some, np.argsort(-values, kind="stable").tolist(), strict=True))

    def keep(some: Mapping[int, Sequence[Episode]]) -> dict[int, list[int]]:
        return {b: (order[:width] * size)[:size] for b, order in ranked(some).items()}

    played = groups.play(group_size=size, temperature=temperature, select=keep if width else None)
    best = [
        played.episodes[b][order[0]]
        for b, order in ranked(dict(enumerate(played.episodes))).items()
    ]
    return np.array([[turns.result(each.turns)] for each in best]) + np.zeros(
        groups.rollouts.lengths.shape
    )


def get_config(base: str = "tiny", method: str = "beam") -> ConfigDict:
    bench, config = own_task(base, corridor.starts, corridor.Corridor, corridor.script, 8)
    config = bench.finish(config)
    options = {"one": {"size": 1}, "greedy": {"size": 1, "temperature": 0.0}}.get(method)
    if not options:
        rows = labelled_samples(config, weighted(correct=turns.result), 256)
        config.stages["label"].tree.branches = (2, 2, 2)
        add_prm(config, recipes.piped(rows, valued)).loss = weighted(losses.regression)
    own: Any = options or {"model": "stage:prm", "width": 2 * (method == "beam")}
    config.rewards.searched = use(searched, **own, weight=0.0)
    config.steps, config.evaluation.samples = 0, 1
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    methods = ("one", "greedy", "best_of_n", "beam")
    return Sweep({name: get_config(base, name) for name in methods}, "reward/searched", seeds=5)
