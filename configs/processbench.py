"""A SmolLM2-135M process reward model on human first-error labels: `processbench:DIR`.

    rlx train processbench:data --workdir runs/processbench

DIR holds `mr_gsm8k/`, `processbench/` and `gsm8k_model_solutions/`. All three draw on GSM8K's test
questions, and the same quarter of those is held out of each. The stage `prm` learns from the rest
of the first two, and is tested on ProcessBench. The last job only picks the best of four solutions.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict

from rlx import chain, data, recipes, use, weighted
from rlx.data.solutions import OUTCOME
from rlx.evals import steps

SOLVERS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


def in_part(rows: Iterable[data.Row], part: data.Part) -> Iterator[data.Row]:
    """By a question's letters alone, since the three sets differ in spacing."""
    for row in rows:
        letters = re.sub("[^a-z]", "", row["prompt"].lower())
        if (hashlib.sha256(letters.encode()).digest()[0] % 4 == 0) == (part != "train"):
            yield row


def plain(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    """Without the numbering, which only one of the sets has."""
    for row in rows:
        yield row | {"steps": [re.sub(r"^Step \d+: *", "", step) for step in row["steps"]]}


def four_solutions(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    for row in rows:
        for solver in (row[name] for name in SOLVERS):
            lines = solver["solution"].splitlines()
            known = {"labels": [None] * len(lines), OUTCOME: solver["is_correct"]}
            yield {"prompt": row["prompt"], "steps": lines} | known


def get_config(folder: str) -> ConfigDict:
    bench = use(data.load, path=f"{folder}/processbench/gsm8k.json")
    mr = use(data.load, path=f"{folder}/mr_gsm8k/processed_test.json")
    solved = use(data.load, path=f"{folder}/gsm8k_model_solutions/example_model_solutions.jsonl")
    train, held_out = use(in_part, part="train"), use(in_part, part="held_out")

    prm, config = recipes.load("prm:-"), recipes.load("prm:-")
    for job in (prm, config):
        job.evaluation.limit, job.batch_size, job.checkpoint_every = None, 8, 32
        job.prompts.chat_template, job.compute.remat = False, False
        job.compute.row_tokens, job.loss.steps.balanced = 768, True
        job.backbone.layers = 16  # Of 30, which halves the cost.
    both = use(data.mixture, sources=weighted(processbench=bench, mr_gsm8k=mr))
    prm.data = recipes.piped(both, train, plain)
    prm.evaluation.data = recipes.piped(both, held_out, plain)
    prm.evaluation.by = "source"
    prm.steps = prm.optimizer.decay_updates = 128
    prm.optimizer.learning_rate = 5e-5

    config.stages.prm, config.model.name, config.steps = prm, "stage:prm", 0
    config.data = prm.data
    config.evaluation.data = recipes.piped(solved, held_out, four_solutions)
    config.evaluation.measures = chain(steps.majority_vote)
    return config
