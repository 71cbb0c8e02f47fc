"""POLAR: the reward is how much a reply seems to share a reference's author (arXiv:2507.05197).

Pre-training needs no ranking: with one of a policy's samples as the reference, another of its
samples should beat that of a different policy. Then come a few ranked triples, whose best is the
`reference`. The baseline has only those. On an `rlhf` base, RL is paid by the resulting model.

Pre-training reads the lists `samples` and `policies`. On the testbed six scripts stand in for the
policies, and there are 64 ranked triples. Fields are cut by characters, and `|` is the separator.

    rlx sweep polar:reward_model:pairs.jsonl --workdir runs/polar
    rlx train polar:rlhf --workdir runs/polar-rl
"""

import itertools
import random
from collections.abc import Iterator
from typing import Literal

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import as_stage

from rlx import InputError, Sweep, data, recipes, use
from rlx.data.labels import listed, unlabelled
from rlx.recipes import piped
from rlx.testbed.ordering import BASE, FLOURISH, sorting_row
from rlx.testbed.preferences import best_first, short_lists, unequal_attempts
from rlx.testbed.problems import below, spell

Order = Literal["rising", "falling", "given"]
ORDERS: tuple[Order, ...] = ("rising", "falling", "given")
POLICIES = [(order, mark) for mark in ("", FLOURISH) for order in ORDERS]  # Of the testbed.


def triples(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    """One for each policy with two samples, against a random different sample of another."""
    samples, own = listed(row, "samples"), dict[str, list[str]]()
    for policy, sample in zip(listed(row, "policies", len(samples)), samples, strict=True):
        own.setdefault(data.as_text(policy), []).append(sample)
    for policy, texts in own.items():
        others = itertools.chain(*(own[name] for name in own if name != policy))
        if len(texts) > 1 and (rivals := [text for text in others if text != texts[1]]):
            rival = rivals[int(rng.random() * len(rivals))]
            yield unlabelled(row) | {"reference": texts[0], "chosen": texts[1], "rejected": rival}


def frame(row: data.Row, characters: PositiveInt = 768) -> data.Row:
    """What the model reads before a reply. A prompt keeps its end, and a reference its start."""
    if not (reference := data.as_text(data.lookup(row, "reference"))).strip():
        raise InputError("the `reference` is empty.")
    if isinstance(prompt := row["prompt"], list):
        prompt = "\n".join(data.as_text(turn["content"]) for turn in prompt)
    return {"frame": f"{prompt[-characters:]}\n{reference[:characters]}|{prompt[-characters:]}"}


def framed(job: ConfigDict, *steps: ConfigDict) -> ConfigDict:
    for part in (job, job.evaluation):
        part.data = piped(part.data, *steps, use(data.steps.update, by=frame))
    return job


def with_references(part: data.Part = "train", count: PositiveInt = 2048) -> list[data.Row]:
    """Three ranked answers, `reference`, `chosen` and `rejected`, and unranked `samples`.

    The samples are two each from three `policies`: scripts with their own order and flourish.
    """
    rows = []
    for digits, rng in short_lists(part, count):
        row, ranked = (
            sorting_row(digits),
            best_first(digits, unequal_attempts(digits, rng, (0.3,) * 3)),
        )
        row |= dict(zip(("reference", "chosen", "rejected"), ranked, strict=True))
        authors = sorted(POLICIES, key=lambda _: rng.random())[:3] * 2
        samples = [_scripted(digits, rng, order) + mark for order, mark in authors]
        rows.append(row | {"samples": samples, "policies": list(map("".join, authors))})
    return rows


def _scripted(digits: list[int], rng: random.Random, order: Order) -> str:
    ordered = digits if order == "given" else sorted(digits, reverse=order == "falling")
    return "=" + spell([below(rng, BASE) if rng.random() < 0.15 else d for d in ordered])


def get_config(base: str = "reward_model", pretrained: bool = True) -> ConfigDict:
    config = recipes.load(base)
    model, planted = config.stages.get("rm", config), is_tiny(config)
    model.backbone.template = "{frame}"
    if planted:
        for job in (config, model):
            job.data = use(with_references)
            job.evaluation.data = use(with_references, part="held_out", count=256)
        model.batch_size, model.prompts.max_tokens = 10, 48
        if "label" in config.stages:  # The triples take the place of its pairs.
            del config.stages.label
    if pretrained:
        pretrain = framed(as_stage(model), use(data.steps.augment, by=triples, originals=False))
        model.stages["pretrain"], model.model.name = pretrain, "stage:pretrain"
    if planted:
        if pretrained:
            pretrain.steps = pretrain.optimizer.decay_updates = 150
            pretrain.data.source.count, pretrain.evaluation.limit = 512, 128
        model.data.count, model.steps, model.optimizer.decay_updates = 64, 40, 40
    framed(model)
    return config if model is config else framed(config)


def get_sweep(base: str = "reward_model") -> Sweep:
    return Sweep({"triples_only": get_config(base, False), "polar": get_config(base)}, seeds=6)
