"""GRPO on generated arithmetic with SmolLM2-135M-Instruct; needs no data file.

    rlx train quickstart --workdir runs/quickstart

Takes a few minutes on 2 CPU cores. docs/performance.md has the scores to expect.
"""

from ml_collections import ConfigDict

from rlx import recipes, rewards, testbed, use, weighted


def get_config() -> ConfigDict:
    config = recipes.rl()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.data = use(testbed.arithmetic)
    config.rewards = weighted(correct=use(rewards.math), finished=use(rewards.finished, weight=0.2))

    config.steps = 14
    config.batch_size = 4
    config.prompts.max_tokens = 64
    config.sampling.group_size = 8
    config.sampling.max_tokens = 16
    config.optimizer.learning_rate = 1e-5

    config.evaluation.data = use(testbed.arithmetic, part="held_out")
    config.evaluation.limit = 64
    config.evaluation.samples = 2

    config.compute.remat = False
    config.compute.row_tokens = 384
    return config
