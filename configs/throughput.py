"""The workload that benchmarks/throughput.py times: `throughput:FILE`, in GSM8K's layout.

    rlx train throughput:gsm8k/test.jsonl --workdir runs/throughput

Two questions in file order, 8 samples of up to 64 tokens each, and one full AdamW update a step,
in float32, with no KL and no evaluation. The reward is meaningless but cheap, and varies.
"""

from ml_collections import ConfigDict

from rlx import data, recipes, use, weighted


def digit_share(completion: str) -> float:
    return sum(map(str.isdigit, completion)) / max(len(completion), 1)


def get_config(file: str) -> ConfigDict:
    config = recipes.rl()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.model.dtype = "float32"
    config.data = use(data.load, path=file, template="{question}")
    config.shuffle = False
    config.rewards = weighted(digit_share)

    config.steps = 6
    config.batch_size = 2
    config.sampling.group_size = 8
    config.sampling.max_tokens = 64

    config.compute.remat = False
    return config
