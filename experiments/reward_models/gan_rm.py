"""GAN-RM: the reward is the chance that a sample is a target and not the generator's own.

An MLP on frozen features learns to tell 200 unpaired targets from the generator's samples. It then
labels the best and the worst of a fresh pool, and is fitted again with those. The arms use it to
pick the best of 10, for SFT on the best, and for two rounds of DPO with a new judge in each.
`delivered` is the accuracy of the picked answer, or in the other arms, of any one sample.

Text stands in for images, and the generator's starting weights for CLIP. The targets are perfect
demonstrations on the testbed, and elsewhere the column `answer`. The base's rewards are only
watched. The pool's size, the number of labels taken from it and the balanced classes are ours.
On the testbed the judge barely tells right from wrong, and mostly learns the targets' flourish.

    rlx sweep gan_rm:gsm8k:data/gsm8k --workdir runs/gan_rm
"""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.configs.iterated_dpo import GRADING, TASK, add_round

from rlx import Sweep, data, heads, losses, recipes, use, weighted
from rlx.data.labels import completions_of, numbers, unlabelled
from rlx.evals import measures
from rlx.recipes import piped, written_by
from rlx.rewards import learned

TARGETS, POOL, EXTREMES = 200, 64, 64


def target(row: data.Row, column: str) -> data.Row:
    return {"completions": [data.as_text(data.lookup(row, column))], "labels": [True]}


def ordinary(row: data.Row) -> data.Row:
    return {"labels": [False] * len(completions_of(row))}


def label_extremes(
    rows: Iterable[data.Row], count: PositiveInt, column: str = "scores"
) -> Iterator[data.Row]:
    """Of all the rows' completions, the `count` best with a true `label`, and as many worst.

    Each gets a row. No completion is in both classes, so there may be fewer.
    """
    scored = []
    for row in rows:
        texts, blank = completions_of(row), unlabelled(row)
        each = zip(np.atleast_1d(numbers(row, column)).tolist(), texts, strict=True)
        scored += [(score, blank, text) for score, text in each if not math.isnan(score)]
    scored.sort(key=lambda entry: entry[0])
    for n in range(min(count, len(scored) // 2)):
        for label, (_, blank, text) in ((True, scored[-1 - n]), (False, scored[n])):
            yield blank | {"completion": text, "label": label}


def delivered(evaluated: measures.Evaluated) -> dict[str, float]:
    if "target" in evaluated.graded.outcomes:
        return {"delivered": measures.best_of_n(evaluated)["best_of_n"]}
    return {"delivered": float(evaluated.correct.mean())}


def pay(job: ConfigDict, judge: str) -> None:
    for reward in job.rewards.values():
        reward.weight = 0.0
    job.rewards.target = use(learned.reward_model, model=judge, squash="sigmoid", weight=1.0)


def add_judge(config: ConfigDict, n: int, encoder: str) -> str:
    """Adds the stages that fit a judge against the present policy, and names the last."""

    def sample(name: str, seed: int) -> ConfigDict:
        config.stages[name] = job = recipes.like(config, recipes.labelling(), *TASK, *GRADING)
        job.data = piped(config.data, use(data.steps.take, count=POOL, seed=seed))
        job.sample, job.seed, job.model.lora.rank = True, seed, None
        return job

    def fit(name: str, rows: ConfigDict) -> str:
        config.stages[name] = job = recipes.like(config, recipes.reward_model(), "prompts")
        job.model.name, job.model.lora.rank, job.backbone.frozen = encoder, None, True
        job.head, job.loss = use(heads.mlp), weighted(use(losses.binary, balanced=True))
        job.data, job.steps, job.batch_size, job.checkpoint_every = rows, 60, 64, 0
        job.prompts.max_tokens += config.sampling.max_tokens + 4
        job.optimizer.learning_rate = 1e-2 if is_tiny(config) else 1e-3
        return f"stage:{name}"

    read = use(data.steps.update, by=use(target, column="answer"))
    targets = piped(config.data, use(data.steps.take, count=TARGETS, seed=0), read)
    if "slips" in targets.source:
        targets.source.slips, read.by.column = 0.0, "completion"
    sample(f"draw_{n}", 1000 * n + 100)
    known = (use(data.steps.update, by=ordinary), use(data.steps.extend, source=targets))
    rows = piped(written_by(f"draw_{n}"), *known, data.pairs.unpair)
    first = fit(f"first_{n}", rows)
    pay(sample(f"pool_{n}", 1000 * n + 200), first)
    extremes = piped(written_by(f"pool_{n}"), use(label_extremes, count=EXTREMES))
    return fit(f"judge_{n}", piped(rows, use(data.steps.extend, source=extremes)))


def get_config(
    base: str = "tiny:sorting",
    way: Literal["none", "best_of_n", "sft", "dpo"] = "best_of_n",
    rounds: int = 1,
) -> ConfigDict:
    config = recipes.load(base)
    encoder = config.model.name
    if way == "best_of_n":
        pay(config, add_judge(config, 1, encoder))
    for n in range(1, rounds + 1) if way in ("sft", "dpo") else ():
        judge = add_judge(config, n, encoder)
        mine, prefer = add_round(config, n)
        pay(mine, judge)
        if way == "sft":
            prefer.loss = weighted(losses.language_model)
    config.steps, config.evaluation.samples, config.evaluation.temperature = 0, 10, None
    config.evaluation.measures.delivered = use(delivered)
    return config


def get_sweep(base: str = "tiny:sorting") -> Sweep:
    arms = {"start": get_config(base, "none"), "best_of_n": get_config(base)}
    arms |= {"sft": get_config(base, "sft"), "dpo": get_config(base, "dpo", rounds=2)}
    return Sweep(arms, "delivered", seeds=4)
