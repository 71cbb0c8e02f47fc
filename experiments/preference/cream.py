"""CREAM: self-rewarding DPO that trusts its pairs as far as two rounds agree on them.

A round ranks the policy's samples by its own implicit reward, and by the previous model's. The
mean of (Kendall's tau + 1) / 2 is the soft label of each best-and-worst pair. The baseline has the
label 1. `--config.stages.prefer_2.data.steps.pairs.per_prompt=true` uses each prompt's own.

Ours: one round on the base's rewards, shared by all trials, stands in for the seed data. Implicit
rewards are log-ratios to the model before it, which itself ranks by its mean log-probability.
Samples with the same text count once. On the testbed both arms fall below their start: the implicit
reward comes to favour answers that lack a digit, and the rounds mostly agree on that.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs.iterated_dpo import add_round

from rlx import Sweep, data, recipes, use, weighted
from rlx.config import ModelName
from rlx.rewards.batch import Groups, batch_reward

ROUNDS = 3  # Of self-rewarding, after the first.


@batch_reward(verifies=False)
def implicit(groups: Groups, model: ModelName, start: ModelName | None) -> Float[np.ndarray, "B G"]:
    def logprob(name: str) -> np.ndarray:
        reader = dataclasses.replace(groups.model(name), temperature=1.0)
        return reader.read(groups.rollouts).sum(-1)

    return logprob(model) - logprob(start) if start else logprob(model) / groups.rollouts.lengths


def consistency(row: data.Row) -> float:
    """(tau-b + 1) / 2, or NaN if either model ranks all the samples alike."""
    distinct = sorted({*map(row["completions"].index, row["completions"])})
    scores = np.array([row["rewards"][name] for name in ("current", "previous")], float)
    a, b = np.sign(scores[:, distinct, None] - scores[:, None, distinct])
    scale = math.sqrt((a * a).sum() * (b * b).sum())
    return float((a * b).sum() / scale + 1) / 2 if scale else math.nan


def soft_pairs(rows: Iterable[data.Row], per_prompt: bool = False) -> Iterator[data.Row]:
    rated = [(row, consistency(row)) for row in rows]
    mean = statistics.fmean([own for _, own in rated if not math.isnan(own)] or [0.5])
    for row, own in rated:
        label = own if per_prompt and not math.isnan(own) else mean
        yield from (pair | {"preference": label} for pair in data.pairs.from_scores([row]))


def get_config(base: str = "tiny:sorting", soft: bool = True) -> ConfigDict:
    config = recipes.load(base)
    previous = start = config.model.name
    for stage in add_round(config, 1):
        stage.fixed_seed = True
    for n in range(2, ROUNDS + 2):
        mine, prefer = add_round(config, n)
        mine.sampling.group_size, mine.sampling.temperature = 5, 0.8
        mine.correctness, mine.reward_sources = (), {}
        mine.rewards = weighted(
            current=use(implicit, model="policy", start=start),
            previous=use(implicit, model=previous, start=start if n > 2 else None, weight=0.0),
        )
        previous = mine.model.name
        if soft:
            prefer.data.steps.pairs = use(soft_pairs)
    config.steps = 0
    return config


def get_sweep(base: str = "tiny:sorting") -> Sweep:
    arms = {"dpo": get_config(base, soft=False), "cream": get_config(base)}
    return Sweep(arms, "reward", seeds=5)
