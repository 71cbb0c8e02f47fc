"""GRPO on text-to-SQL in Spider's layout, scored by running the queries: `spider:DIR`.

    rlx train spider:data/spider --workdir runs/spider

DIR holds dev.json and database/<db_id>/<db_id>.sqlite. If it has train_spider.json, that is trained
on; otherwise a fifth of the databases in dev.json is held out. The other settings are `gsm8k`'s.
"""

from ml_collections import ConfigDict

from rlx import recipes, rewards, use, weighted
from rlx.data import datasets

TEMPLATE = (
    "A SQLite database has these tables:\n{schema}\n\nQuestion: {question}\n"
    "Reason inside <think></think>, then give one SQL query inside <answer></answer>."
)


def get_config(folder: str) -> ConfigDict:
    config = recipes.load("gsm8k")
    config.data = use(datasets.spider, folder=folder, template=TEMPLATE)
    config.evaluation.data = use(datasets.spider, folder=folder, template=TEMPLATE, part="held_out")
    config.rewards = weighted(correct=rewards.sql, format=use(rewards.tags, weight=0.0))
    config.prompts.max_tokens = 1024
    config.prompts.too_long = "drop"
    return config
