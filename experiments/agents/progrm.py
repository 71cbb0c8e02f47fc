"""ProgRM: a model learns how far a task has come, and each turn earns its progress.

A task's successful episodes are clustered by their longest common subsequence of actions, which is
the cluster's recipe. Every episode is aligned with the recipe that it completes most, and a turn's
label is the share done so far. REINFORCE++ then follows the model's differences alone. The baseline
follows the true outcome, which is a stronger rival than the paper's outcome model.

Ours: actions match only if they are equal. All seeds share the model.
"""

import collections
import copy
import functools
from collections.abc import Iterable, Iterator, Sequence

from ml_collections import ConfigDict
from rlx.configs.process_rl import add_prm
from rlx.experiments._learned import labelled_samples

from rlx import Sweep, chain, credit, data, recipes, use, weighted
from rlx.envs.demonstrations import episodes_of
from rlx.rewards import process

Actions = Sequence[str]


def common(first: Actions, second: Actions) -> list[int]:
    """The places in `first` of a longest common subsequence, as early as can be."""
    row: list[list[int]] = [[] for _ in range(len(second) + 1)]
    for i, a in enumerate(first):
        above, row = row, [[]]
        for j, b in enumerate(second):
            row.append(max(above[j + 1], row[j], [*above[j], i] if a == b else [], key=len))
    return row[-1]


def recipes_of(successes: Iterable[Actions], alike: float = 0.6) -> list[Actions]:
    clusters: list[list[Actions]] = []
    for own in successes:
        near = (c for c in clusters if len(common(own, c[0])) >= alike * min(len(own), len(c[0])))
        if (cluster := next(near, None)) is None:
            clusters.append(cluster := [])
        cluster.append(own)
    folded = (functools.reduce(lambda a, b: [a[n] for n in common(a, b)], c) for c in clusters)
    return [recipe for recipe in folded if recipe]


def progress(actions: Actions, known: Sequence[Actions]) -> list[float]:
    recipe = max(known, key=lambda own: len(common(actions, own)) / len(own))
    done = common(actions, recipe)
    return [sum(at <= n for at in done) / len(recipe) for n in range(len(actions))]


def labelled(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    rows, wins = list(rows), collections.defaultdict[str, list[Actions]](list)
    for row in rows:
        for own, score in zip(episodes_of(row), row["scores"], strict=True):
            wins[str(row["prompt"])] += [[turn.action for turn in own]] * (score == 1)
    known = {task: recipes_of(own) for task, own in wins.items()}
    for row in rows:
        for own in episodes_of(row) if known[str(row["prompt"])] else ():
            labels = progress([turn.action for turn in own], known[str(row["prompt"])])
            yield {"prompt": row["prompt"], "steps": [turn.text for turn in own], "labels": labels}


def get_config(base: str = "tiny_world", by_progress: bool = True) -> ConfigDict:
    config = recipes.load(base)
    returns = (credit.combine_steps, credit.return_to_go, credit.on_steps, credit.whiten)
    config.credit = chain(*[credit.potential_differences] * by_progress, *returns)
    if by_progress:
        add_prm(
            config,
            recipes.piped(
                labelled_samples(config, weighted(correct=config.rewards.correct), 128), labelled
            ),
        )
        config.rewards.correct = copy.deepcopy(config.rewards.correct)
        config.rewards.correct.weight = 0.0
        config.rewards.progress = use(process.process_reward, model="stage:prm", weight=1.0)
    return config


def get_sweep(base: str = "tiny_world") -> Sweep:
    return Sweep({"outcome": get_config(base, False), "progrm": get_config(base)}, seeds=6)
