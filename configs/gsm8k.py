"""The standard GRPO recipe on GSM8K: `gsm8k` downloads it, `gsm8k:DIR` reads your copy.

    rlx train gsm8k --workdir runs/gsm8k --model Qwen/Qwen2.5-1.5B-Instruct
    rlx train gsm8k:data/gsm8k --workdir runs/gsm8k --config.steps=5

DIR holds train.jsonl and test.jsonl, with the columns `question` and `answer`. The download needs
the `hf` extra. The sizes suit a first run on a CPU; on an accelerator raise `batch_size` and
`sampling.max_tokens`, and set `evaluation.limit=None` for the whole test set.
"""

from ml_collections import ConfigDict

from rlx import data, recipes, rewards, use, weighted

TEMPLATE = "{question}\nWork it out step by step, and end with #### and the number."


def split(folder: str, name: str) -> ConfigDict:
    if folder:
        return use(data.load, path=f"{folder.rstrip('/')}/{name}.jsonl", template=TEMPLATE)
    return use(data.load, path="hf:openai/gsm8k:main", split=name, template=TEMPLATE)


def get_config(folder: str = "") -> ConfigDict:
    config = recipes.rl()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.data = split(folder, "train")
    config.rewards = weighted(correct=rewards.math)

    config.steps = 500
    config.batch_size = 2
    config.prompts.max_tokens = 320
    config.sampling.group_size = 8
    config.sampling.max_tokens = 192
    config.loss.kl.weight = 0.04
    config.optimizer.learning_rate = 3e-6

    config.evaluation.data = split(folder, "test")
    config.evaluation.limit = 32
    config.evaluation.temperature = 0.0
    config.evaluate_every = 100

    config.compute.row_tokens = 2048
    return config
