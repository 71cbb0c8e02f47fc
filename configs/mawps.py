"""A reward that gets hacked: the quickstart's bonus for finishing, on MAWPS: `mawps:DIR`.

    rlx train mawps:data/mawps --workdir runs/mawps

DIR holds train.csv and dev.csv, whose `Question` has placeholders for its `Numbers`. The model
seldom solves one within 24 tokens, so in most groups only the bonus tells the samples apart.
docs/performance.md has what happens.
"""

import re

from ml_collections import ConfigDict

from rlx import data, recipes, use


def filled_in(row: data.Row) -> data.Row:
    numbers = [number.removesuffix(".0") for number in str(row["numbers"]).split()]
    return {"prompt": re.sub(r"number(\d+)", lambda found: numbers[int(found[1])], row["prompt"])}


def get_config(folder: str) -> ConfigDict:
    config = recipes.load("quickstart")
    for job, name in ((config, "train"), (config.evaluation, "dev")):
        rows = use(data.load, path=f"{folder}/{name}.csv")
        job.data = recipes.piped(rows, use(data.steps.update, by=filled_in))
    config.steps, config.sampling.max_tokens = 20, 24
    config.prompts.max_tokens, config.prompts.too_long = 96, "drop"
    return config
