"""Training a pairwise judge: on the testbed, or as `judge:FILE` on your pairs.

    rlx train judge --workdir runs/judge
    rlx train judge:pairs.jsonl --workdir runs/judge --model Qwen/Qwen3-0.6B
    rlx eval runs/judge more_pairs.jsonl

On the testbed it imitates a scripted teacher's reasoning, and GRPO then pays for right verdicts.
Your pairs have no reasoning, so there it learns by SFT to name the better reply at once. A tenth of
their prompts is held out. docs/judges.md shows how to add reasoning.
"""

import functools

from ml_collections import ConfigDict
from rlx.configs.tiny import get_sft

from rlx import data, judges, recipes, use, weighted
from rlx.judges import lessons
from rlx.rewards import judge_training
from rlx.testbed import copying


def tiny_sft(rows: ConfigDict, steps: int, model: str = "untrained:tiny") -> ConfigDict:
    """A stage of SFT at the testbed's sizes, which all trials of a sweep share."""
    job = get_sft("sums")
    job.data, job.model.name, job.prompts.max_tokens = rows, model, 64
    job.steps = job.optimizer.decay_updates = steps
    job.batch_size = 12
    return job


def on_verdicts(config: ConfigDict, judge: ConfigDict) -> ConfigDict:
    """Makes an RL config pay for right verdicts, on rows from `lessons.questions`."""
    config.rewards = weighted(right=use(judge_training.right_verdict, judge=judge))
    config.correctness, config.reward_sources = (), {}
    return config


def on_testbed() -> ConfigDict:
    config, judge = recipes.load("tiny"), copying.judge("pairwise")

    def questions(part: str, count: int, both_orders: bool = False) -> ConfigDict:
        cases = use(lessons.pairs, both_orders=both_orders)
        asked = use(lessons.questions, judge=judge, critic=copying.critic)
        return recipes.piped(use(copying.rated, part=part, count=count), cases, asked)

    config.stages.sft = tiny_sft(questions("train", 2048), steps=400)
    config.data, config.evaluation.data = questions("train", 512), questions("held_out", 128, True)
    config.prompts.max_tokens, config.evaluation.samples = 44, 8
    return on_verdicts(config, judge)


def on_pairs(train: ConfigDict, held_out: ConfigDict) -> ConfigDict:
    config = recipes.load("sft:-")
    asked = use(lessons.questions, judge=judges.pairwise("policy", direct=True, soft=True))
    config.data = recipes.piped(train, lessons.pairs, asked)
    config.evaluation.data = recipes.piped(held_out, lessons.pairs, asked)
    # With both orders of a pair in one batch, a taste for a place gets no gradient.
    config.prompts.linked, config.prompts.too_long = 2, "drop"
    return config


def get_config(file: str | None = None) -> ConfigDict:
    if not file:
        return on_testbed()
    rows = functools.partial(use, data.load, path=file, held_out=0.1)
    return on_pairs(rows(part="train"), rows(part="held_out"))
