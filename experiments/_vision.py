"""What the experiments on images share. All draw their own: a real base lends only its model."""

import copy
import random
import zlib
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict
from rlx.configs._agents import taught
from rlx.configs.tiny_vlm import on_images
from rlx.experiments._judging import pipe

from rlx import Sweep, chain, data, recipes, use, weighted
from rlx.config import Component, Part
from rlx.rewards import calls_in
from rlx.rewards.batch import Groups
from rlx.rewards.extraction import tagged
from rlx.testbed import shapes

BASE = "tiny_vlm"


def drawn(make: Component, part: data.Part = "train", count: int = 1024) -> list[data.Row]:
    """The rows that `make(rng)` gives."""
    return shapes.generate(make.fn.__name__, part, count, make)


def own_rows(make: Any, **options: Any) -> ConfigDict:
    return use(drawn, make=use(make, **options))


def part_of(source: Part, part: str, count: int, *steps: Part) -> ConfigDict:
    rows = copy.deepcopy(source) if isinstance(source, ConfigDict) else use(source)
    rows.part, rows.count = part, count
    return pipe(rows, *steps) if steps else rows


def on_task(
    base: str, source: Part, *steps: Part, tokens: tuple[int, int] = (16, 16), lessons: int = 400
) -> ConfigDict:
    """GRPO on the rows of `source` after data `steps`, from so many steps of SFT on them.

    `tokens` are the testbed's limits on a prompt and a reply.
    """
    config = on_images(shapes.names, *tokens)
    sft, config.rewards = config.stages.sft, weighted(correct=shapes.correct)
    sft.data, config.data = (part_of(source, "train", n, *steps) for n in (2048, 256))
    config.evaluation.data, config.evaluation.samples = part_of(source, "held_out", 64, *steps), 4
    sft.steps = sft.optimizer.decay_updates = lessons
    if base != BASE:
        real = recipes.load(base)
        for job in (config, sft):
            job.compute, job.prompts.max_tokens = copy.deepcopy(real.compute), 1024
            job.prompts.images.processor = real.prompts.images.processor
            job.model.frozen_tower = real.model.frozen_tower
        sft.model.name, sft.optimizer.learning_rate = real.model.name, 2e-5
        config.optimizer, config.sampling.max_tokens = real.optimizer, 6 * tokens[1]
    return config


def in_episodes(config: ConfigDict, environment: Part, script: Part, turns: int) -> ConfigDict:
    """With an environment, in which the first model imitates `script`."""
    config.stages.sft.data = taught(config.stages.sft.data, environment, script, turns)
    config.episodes.environment, config.episodes.max_turns = copy.deepcopy(environment), turns
    config.episodes.turn_tokens = config.sampling.max_tokens // 2
    config.episodes.observation_tokens = 8
    return config


def with_tools(kind: Any, *tools: Part, **options: Any) -> ConfigDict:
    """SFT shows how to call them, so the prompt need not."""
    return use(kind, tools=chain(*tools), parse=calls_in, **options)


def add_stage(config: ConfigDict, name: str, job: ConfigDict | None = None) -> ConfigDict:
    """A copy of `job`, or of the config itself, as its next stage. It evaluates nothing."""
    config.stages[name] = stage = copy.deepcopy(job or config)
    stage.stages = {}
    if "evaluation" in stage:
        stage.evaluation.data = None
    return stage


def labelling(config: ConfigDict, name: str, rows: ConfigDict, model: str) -> ConfigDict:
    """A stage in which `model` answers the rows."""
    keys = ("prompts", "sampling", "grading")
    job = add_stage(config, name, recipes.like(config, recipes.labelling(), *keys))
    job.data, job.model.name, job.sample, job.batch_size = rows, model, True, 64
    job.rewards = weighted("rlx.rewards:finished")
    return job


def reward_model(config: ConfigDict, rows: Any, held_out: Any, steps: int) -> ConfigDict:
    """The job that trains one from the config's first model, after the config's stages."""
    job = recipes.like(config.stages.sft, recipes.reward_model(), "prompts", "checkpoint_every")
    job.stages, job.model.name = copy.deepcopy(config.stages), "stage:sft"
    job.data, job.evaluation.data, job.batch_size = rows, held_out, 12
    job.steps = job.optimizer.decay_updates = steps
    job.optimizer.learning_rate = 0.4 * config.stages.sft.optimizer.learning_rate
    job.optimizer.warmup_updates = 10
    return job


def ask(groups: Groups, prompts: Sequence[Any], model: str, count: int = 1) -> list[list[str]]:
    """A model's replies to other prompts than the batch's."""
    sampler, tokens = groups.sampler, list(map(groups.chat.encode, prompts))
    key = jax.random.fold_in(groups.key, zlib.crc32(repr(tokens).encode()))
    found = sampler(groups.model(model).variables, sampler.padded(tokens), key, group_size=count)
    return [sampler.texts(found, b) for b in range(len(prompts))]


def last(text: str, tag: str) -> str:
    return "".join(tagged(text, tag)[-1:])


def in_tags(answer: Any, thought: Any = ".") -> str:
    return f"<think>{thought}</think><answer>{answer}</answer>"


def thinking(row: data.Row, rng: random.Random) -> list[data.Row]:
    """Its demonstration in tags. One in ten forgets to think."""
    whole = in_tags(row["completion"])
    return [row | {"completion": whole if rng.random() < 0.9 else whole.partition("</think>")[2]}]


def start_of(config: ConfigDict) -> ConfigDict:
    config.steps = 0
    return config


def compared(metric: str = "accuracy", goal: Any = "max", seeds: int = 5, **arms: Any) -> Sweep:
    return Sweep(arms, metric, goal, seeds=seeds)
