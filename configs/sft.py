"""Supervised fine-tuning on your conversations: `sft:FILE`.

    rlx train sft:chats.jsonl --workdir runs/sft --model Qwen/Qwen2.5-1.5B-Instruct

A row holds `messages`, or a `prompt` and a `completion`. A twentieth of the prompts is held out.
The result is a model like any other: `--model runs/sft`.
"""

from ml_collections import ConfigDict

from rlx import data, recipes, use


def get_config(file: str) -> ConfigDict:
    config = recipes.sft()
    config.data = use(data.load, path=file, held_out=0.05)
    config.evaluation.data = use(data.load, path=file, held_out=0.05, part="held_out")
    config.evaluation.limit = 256

    config.steps = 100
    config.batch_size = 8
    config.prompts.max_tokens = 1024
    config.compute.row_tokens = 1024
    config.optimizer.learning_rate = 2e-5
    config.optimizer.warmup_updates = 10
    return config
