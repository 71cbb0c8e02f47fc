"""What the testbed's recipes with several turns share."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict
from rlx.configs._toys import tiny_on

from rlx import recipes, use
from rlx.config import Part
from rlx.envs import demonstrations


def taught(rows: ConfigDict, environment: Part, script: Part, turns: int) -> ConfigDict:
    """A script's episodes, as conversations to imitate."""
    played = use(demonstrations.scripted, environment=environment, script=script, max_turns=turns)
    return recipes.piped(rows, played, demonstrations.to_imitate)


def tiny_agent(
    task: Callable[..., Any], environment: Part, script: Part, turns: int, tokens: int = 48
) -> ConfigDict:
    """`tiny`, whose first model imitates `script`. The caller sets the rewards."""
    config = tiny_on(task, prompt_tokens=16, reply_tokens=tokens)
    config.stages.sft.data = taught(config.stages.sft.data, environment, script, turns)
    config.episodes.environment = (
        environment if isinstance(environment, ConfigDict) else use(environment)
    )
    config.episodes.max_turns, config.episodes.turn_tokens = turns, 6
    config.episodes.observation_tokens = 8
    return config
