"""A process reward model, by cross-entropy: on the testbed, or as `prm:FILE` on your step labels.

    rlx train prm --workdir runs/prm
    rlx train prm:steps.jsonl --workdir runs/prm --model Qwen/Qwen3-0.6B

A row is in TRL's layout or in ProcessBench's, and a tenth of the prompts is held out. The result
scores steps in RL, as `--reward runs/prm`, and in `rlx eval --search`.
"""

from ml_collections import ConfigDict
from rlx.configs.tiny import get_sft, on_task

from rlx import data, recipes, testbed, use


def get_config(file: str | None = None) -> ConfigDict:
    config = recipes.process_reward_model()
    config.optimizer.warmup_updates = 10
    if file:
        config.data = use(data.load, path=file, held_out=0.1)
        config.evaluation.data = use(data.load, path=file, held_out=0.1, part="held_out")
        config.evaluation.limit = 512
        config.prompts.max_tokens, config.compute.row_tokens = 1024, 1152
        config.optimizer.learning_rate = 2e-5
        return config
    on_task(config, "sums")
    config.stages.sft, config.model.name = get_sft("sums"), "stage:sft"
    config.data = use(testbed.solved_sums, count=4096)
    config.evaluation.data = use(testbed.solved_sums, part="held_out", count=512)
    config.backbone.separator = ""  # These steps keep their own `;`.
    config.steps, config.batch_size, config.prompts.max_tokens = 400, 16, 40
    config.optimizer.learning_rate = 2e-3
    config.optimizer.b2, config.optimizer.decay_updates = 0.99, 400
    return config
