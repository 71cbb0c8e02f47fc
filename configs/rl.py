"""GRPO on your prompts, with your reward: `rl:FILE`.

    rlx train rl:tickets.csv --reward mine.py:right_topic --template "{text}" --workdir runs/rl

Without --reward, the `math` verifier compares each reply with the column `answer`. A tenth of the
prompts is held out. The sizes suit a first run on a CPU; --model names another model.
"""

from ml_collections import ConfigDict

from rlx import data, recipes, rewards, use, weighted


def get_config(file: str) -> ConfigDict:
    config = recipes.rl()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.data = use(data.load, path=file, held_out=0.1)
    config.rewards = weighted(correct=rewards.math)

    config.steps = 50
    config.batch_size = 4
    config.sampling.group_size = 8
    config.sampling.max_tokens = 64
    config.optimizer.learning_rate = 1e-5

    config.evaluation.data = use(data.load, path=file, held_out=0.1, part="held_out")
    config.evaluation.limit = 64
    config.evaluation.samples = 2

    config.compute.row_tokens = 1024
    return config
