"""GRPO on predicting what MBPP's programs print and return: `mbpp_traces:FILE`.

    rlx train mbpp_traces:data/mbpp/mbpp.jsonl --workdir runs/traces

FILE has the columns `code` and `test_list`. The programs get print statements, and run in the
sandbox when the data is loaded. A fifth of them is held out. The other settings are `gsm8k`'s.
"""

import functools

from ml_collections import ConfigDict

from rlx import recipes, rewards, use, weighted
from rlx.data import datasets

TEMPLATE = (
    "```python\n{program}\n```\nFollow this program, and then the call {call}. For each line that "
    "is printed, reason inside <reason></reason> and give the line inside <print></print>. End "
    "with the call's value inside <answer></answer>."
)


def get_config(file: str) -> ConfigDict:
    rows = functools.partial(use, datasets.traced_programs, path=file, template=TEMPLATE)
    config = recipes.load("gsm8k")
    config.data = rows()
    config.evaluation.data = rows(part="held_out")
    config.rewards = weighted(
        correct=rewards.returned_value, states=use(rewards.each_state, weight=0.0)
    )
    config.reply.step_end = "</print>"
    config.reply.answer_mark = "<answer>"
    config.prompts.max_tokens = 640
    config.prompts.too_long = "drop"
    config.sampling.max_tokens = 384
    return config
