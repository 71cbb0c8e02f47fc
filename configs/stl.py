"""SFT and then GRPO, from requirements to temporal logic: on the testbed, or as `stl:FILE`.

    rlx train stl --workdir runs/stl
    rlx train stl:requirements.jsonl --workdir runs/stl

A row holds a requirement as `prompt` and its formula as `answer`, and a tenth of the prompts is
held out. On a file, the other settings are `sft`'s and `gsm8k`'s.
"""

from typing import Any

from ml_collections import ConfigDict
from rlx.configs._toys import tiny_on

from rlx import InputError, data, recipes, rewards, use, weighted
from rlx.testbed import requirements


def check_formula(answer: Any) -> None:
    if not isinstance(answer, str) or not answer.strip():
        raise InputError(f"`answer` should be the reference formula, not {answer!r:.60}.")


@rewards.checked_by(check_formula)
def same_formula(completion: str, answer: str) -> float:
    """1 if the reply is `answer`, apart from white space."""
    return float("".join(completion.split()) == "".join(answer.split()))


def on_file(file: str) -> ConfigDict:
    config = recipes.load("gsm8k")
    config.stages.sft, config.model.name = recipes.load(f"sft:{file}"), "stage:sft"
    rows = {"path": file, "held_out": 0.1, "columns": {"completion": "answer"}}
    for job in (config.stages.sft, config):
        job.data = use(data.load, **rows)
        job.evaluation.data = use(data.load, **rows, part="held_out")
    return config


def get_config(file: str | None = None) -> ConfigDict:
    config = on_file(file) if file else tiny_on(requirements.requests, 32, 20)
    config.rewards = weighted(correct=same_formula)
    return config
