"""Four intents of Banking77 with a one-word answer: `banking77:DIR`, a model for your own CSV.

    rlx train banking77:data/banking77 --workdir runs/banking77

DIR holds train.csv and test.csv, with the columns `text` and `category`. Chance is 0.25;
docs/performance.md has the score to expect.
"""

import re

from ml_collections import ConfigDict

from rlx import data, recipes, rewards, use, weighted

WORDS = {
    "lost_or_stolen_card": "lost",
    "exchange_rate": "exchange",
    "change_pin": "pin",
    "request_refund": "refund",
}
TEMPLATE = (
    'Message: "{text}"\nWhich topic is it: lost, exchange, pin or refund? Answer with one word.'
)


def intent(completion: str, category: str) -> float:
    """1 if the right topic is the only one named."""
    named = set(re.findall(r"\w+", completion.lower())) & set(WORDS.values())
    return float(named == {WORDS[category]})


def get_config(folder: str) -> ConfigDict:
    def rows(name: str) -> ConfigDict:
        path = f"{folder.rstrip('/')}/{name}.csv"
        return use(data.load, path=path, template=TEMPLATE, where={"category": list(WORDS)})

    config = recipes.rl()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.data = rows("train")
    config.rewards = weighted(correct=intent, finished=use(rewards.finished, weight=0.2))

    config.steps = 50
    config.batch_size = 4
    config.prompts.max_tokens = 160
    config.sampling.group_size = 8
    config.sampling.max_tokens = 6
    config.optimizer.learning_rate = 1e-5

    config.evaluation.data = rows("test")

    config.compute.remat = False
    config.compute.row_tokens = 512
    return config
