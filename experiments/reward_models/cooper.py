"""Cooper: the reward model goes on learning beside the policy (arXiv:2508.05613).

It reads the question, the reference answer and the reply, and first learns from samples on which a
rule and a judge agree. In each step of GRPO it then learns to prefer the first sample that the rule
accepts to a wrong rewrite of it. The rule pays the policy nothing, and what it refuses is never
taken for wrong. The baseline keeps the model `frozen`, and both run twice as long as the base.

A comparison of last numbers stands in for the judge, and a changed number for the assistant model's
rewrite. Group size and KL are the base's, and the model learns at 2.5 times the policy's rate.

    rlx sweep cooper:gsm8k:data/gsm8k --workdir runs/cooper
"""

import re

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._learned import labelled_samples, scorer_for

from rlx import Sweep, data, losses, recipes, use, weighted
from rlx.recipes import piped
from rlx.rewards import examples, learned

NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")


def same_last_number(completion: str, answer: str) -> bool:
    given, wanted = (NUMBER.findall(str(text))[-1:] for text in (completion, answer))
    return bool(given) and given[0].replace(",", "") == "".join(wanted).replace(",", "")


def agreed(row: data.Row) -> data.Row:
    votes = zip(row["rewards"]["rule"], row["rewards"]["judge"], strict=True)
    return {"scores": None, "labels": [rule if rule == judge else None for rule, judge in votes]}


def with_wrong_number(reply: str, rng: np.random.Generator) -> str | None:
    """Changes the last number wherever it occurs, so that the reply still agrees with itself."""
    if not (numbers := NUMBER.findall(reply)):
        return None
    right = numbers[-1]
    wrong = f"{right[:-1]}{(int(right[-1]) + rng.integers(1, 10)) % 10}"
    return NUMBER.sub(lambda found: wrong if found[0] == right else found[0], reply)


def with_frozen_model(base: str) -> ConfigDict:
    config, rule = recipes.load(base), recipes.load(base).rewards.correct
    samples = labelled_samples(config, weighted(rule=rule, judge=same_last_number))
    rows = piped(samples, use(data.steps.update, by=agreed))
    config.stages.rm = rm = scorer_for(config, rows, batch_size=3)
    rm.backbone.template, rm.loss = "{prompt}\n{answer}", weighted(losses.binary)
    config.rewards.correct.weight = 0.0
    config.rewards.learned = use(
        learned.reward_model, model="stage:rm", squash="sigmoid", weight=1.0
    )
    config.steps *= 2
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    config = with_frozen_model(base)
    config.online.rm = online = recipes.online("stage:rm")
    online.examples = use(examples.against_rewrites, rewrite=with_wrong_number)
    online.optimizer.learning_rate = config.stages.rm.optimizer.learning_rate / 2
    config.rewards.learned.model = "online:rm"
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"frozen": with_frozen_model(base), "cooper": get_config(base)}, seeds=6)
