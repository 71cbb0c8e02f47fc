"""What the testbed's further recipes share."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from rlx import recipes, use


def is_tiny(config: ConfigDict) -> bool:
    """Whether it runs on the testbed, whose rows are generated and may be replaced."""
    return "sft" in config.stages and config.stages.sft.model.name == "untrained:tiny"


def tiny_on(task: Callable[..., Any], prompt_tokens: int, reply_tokens: int) -> ConfigDict:
    """`tiny` with another task's rows and limits. The caller sets the rewards."""
    config = recipes.load("tiny")
    config.stages.sft.data = use(task, count=config.stages.sft.data.count)
    config.stages.sft.prompts.max_tokens = prompt_tokens + reply_tokens
    config.data = use(task, count=config.data.count)
    config.evaluation.data = use(task, part="held_out", count=config.evaluation.data.count)
    config.prompts.max_tokens = prompt_tokens
    config.sampling.max_tokens = reply_tokens
    return config
