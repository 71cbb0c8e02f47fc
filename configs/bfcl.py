"""GRPO on tool calls from the Berkeley Function Calling Leaderboard: `bfcl:DIR`.

    rlx train bfcl:data/bfcl --workdir runs/bfcl

DIR holds files such as BFCL_v4_simple_python.json, and possible_answer/. A fifth of each is held
out. BFCL is a test set, so a model trained on it has no score there. The other settings are
`gsm8k`'s.
"""

from typing import Any

from ml_collections import ConfigDict

from rlx import recipes, rewards, use, weighted
from rlx.data import datasets, structured

TEMPLATE = (
    "Tools: {function}\n\nRequest: {question.0.0.content}\n\n"
    "Reason inside <think></think>. Then put your calls inside <tool_call></tool_call>, one "
    '{"name": ..., "parameters": ...} a line. If no tool fits, reply inside <response></response>.'
)


def layout(completion: str, calls: Any) -> float:
    """1 for the reasoning, followed by the block that the request needs."""
    needed = "tool_call" if structured(calls) else "response"
    return rewards.tags(completion, names=("think", needed))


def get_config(folder: str) -> ConfigDict:
    config = recipes.load("gsm8k")
    config.data = use(datasets.bfcl, folder=folder, template=TEMPLATE)
    config.evaluation.data = use(datasets.bfcl, folder=folder, template=TEMPLATE, part="held_out")
    config.rewards = weighted(correct=rewards.tool_calls, format=use(layout, weight=0.0))
    config.prompts.max_tokens = 1024
    config.prompts.too_long = "drop"
    return config
