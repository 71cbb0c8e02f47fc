"""A scalar reward model, by Bradley-Terry: on the testbed, or as `reward_model:FILE` on your pairs.

    rlx train reward_model --workdir runs/rm
    rlx train reward_model:pairs.jsonl --workdir runs/rm --model Qwen/Qwen3-0.6B

A row holds `chosen` and `rejected`, and a tenth of the prompts is held out. The result is a reward
like any other: `use(learned.reward_model, model="runs/rm")`, or `rlx score runs/rm FILE`.
"""

from ml_collections import ConfigDict
from rlx.configs._pairs import on_pairs

from rlx import recipes


def get_config(file: str | None = None) -> ConfigDict:
    config = on_pairs(recipes.reward_model(), file)
    config.optimizer.learning_rate = 2e-5 if file else 1e-3
    return config
