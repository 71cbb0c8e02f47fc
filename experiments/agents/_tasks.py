"""What the experiments with an environment of their own share."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict
from rlx.configs._agents import tiny_agent
from rlx.experiments._judges import TaskBench

from rlx import chain, credit, data, recipes, use, weighted
from rlx.config import Part
from rlx.rewards import turns


def own_task(
    base: str,
    task: Callable[..., Any],
    environment: Part,
    script: Part,
    most: int,
    tokens: int = 56,
) -> tuple[TaskBench, ConfigDict]:
    """GRPO on the environment's result, after SFT on `script`. A real base lends only its model."""
    bench, config = TaskBench(base), tiny_agent(task, environment, script, most, tokens)
    config.rewards, sft = weighted(correct=turns.result), config.stages.sft
    if not bench.is_tiny:
        real = recipes.load(base)
        for job in (config, sft):
            job.compute, job.prompts.max_tokens = copy.deepcopy(real.compute), 512
        sft.model.name, sft.optimizer.learning_rate = real.model.name, 2e-5
        config.optimizer, config.sampling.max_tokens = real.optimizer, 8 * tokens
    bench.stages["sft"], config.stages = sft, {}
    return bench, config


def by_role(*first: Part) -> ConfigDict:
    """A chain that compares each turn's reward with those of its role."""
    return chain(*first, use(credit.among_turns, by="role"), credit.on_steps)


def digits(part: str = "train", count: int = 1024, size: int = 1) -> list[data.Row]:
    rng = random.Random(f"digits:{part}")
    drawn = ("".join(str(int(rng.random() * 4)) for _ in range(size)) for _ in range(count))
    return [{"prompt": text, "answer": text} for text in drawn]


def commonest(votes: Sequence[str]) -> str:
    return max(votes, key=votes.count)


def chance(rng: random.Random, weights: Mapping[str, float]) -> str:
    left = rng.random() * sum(weights.values())
    return next(name for name, weight in weights.items() if (left := left - weight) <= 0)
