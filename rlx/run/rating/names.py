"""What the name of a reward stands for: a function, a config, a judge or a model."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from rlx import recipes, rewards
from rlx.config import load_file, override, reference, resolve, use, weighted
from rlx.config.adapting import file_sources
from rlx.config.components import parameters
from rlx.errors import InputError, suggest
from rlx.run.rating.judge_names import named_judge
from rlx.storage import RunFolder

Reward: TypeAlias = str | os.PathLike[str] | Callable[..., Any]


def name_of(reward: Reward) -> str:
    """A reward as it would be written on the command line."""
    if isinstance(reward, str | os.PathLike):
        return os.fspath(reward)
    if not callable(reward):
        raise InputError(
            f"A reward is a function, a name or a path here, not a {type(reward).__name__}. "
            "Give its settings as `options`."
        )
    return reference(reward)


def reward_config(reward: str, options: Mapping[str, Any]) -> ConfigDict:
    """A config whose `rewards` are what `reward` names, with the options set."""
    if is_model(reward):
        raise InputError(
            f"{reward} is taken for a reward model, which cannot say what is correct. Name a "
            "verifier, and apply the model to the saved samples with `rlx score`."
        )
    if config := named_judge(reward):
        override(config, {f"rewards.judge.{option}": value for option, value in options.items()})
        return config
    function, key = named_function(reward), "rewards"
    if function is None:
        config = _recipe(reward)
    else:
        name = reward.rpartition(":")[2].replace(".", "_")
        member, key = use(function), f"rewards.{name}"
        if "completions" in parameters(function):
            member, key = use(rewards.trl, function=function), f"{key}.function"
        config = ConfigDict({"rewards": weighted(**{name: member})})
    override(config, {f"{key}.{option}": value for option, value in options.items()})
    return config


def is_model(reward: str) -> bool:
    """A folder that is not named like a shipped reward or config, an address, or a hub id."""
    if (
        reward in rewards.SHIPPED
        or reward in recipes.shipped("configs")
        or reward.partition(":")[0].endswith(".py")
    ):
        return False
    is_folder = os.path.isdir(os.path.expanduser(re.sub(r"@\w+$", "", reward)))
    return (
        is_folder or reward.startswith("gs://") or bool(re.fullmatch(r"[\w.-]+/[\w.@-]+", reward))
    )


def training_file(reward: str) -> Mapping[str, Any]:
    """The options of `data.load` with which a run read its file. Empty for any other reward."""
    if not is_model(reward):
        return {}
    from rlx.models.sources import as_run  # It imports JAX, which a plain function can do without.

    run = as_run(reward)
    sources = file_sources(RunFolder(run[0]).read_config().get("data")) if run else []
    return sources[0] if sources else {}


def named_function(reward: str) -> Any:
    """The function that `reward` names, or None if it should be a config."""
    place, _, name = reward.rpartition(":")
    if place.endswith(".py"):  # It may be a config and its argument.
        module = load_file(place)
        is_config = hasattr(module, "get_config") and not callable(getattr(module, name, None))
        return None if is_config else resolve(reward)
    if place and ":" not in place and "/" not in place:
        with contextlib.suppress(InputError):
            return resolve(reward)
    return rewards.SHIPPED.get(reward)


def _recipe(reward: str) -> ConfigDict:
    try:
        config = recipes.load(reward)
    except InputError as error:
        if ":" in reward or "." in reward:
            raise
        hint = suggest(reward, rewards.SHIPPED)
        raise InputError(f"There is no reward {reward!r}. {hint} As a config: {error}") from None
    if not config.get("rewards"):
        raise InputError(f"The config {reward} has no rewards. For a folder, write ./{reward}.")
    return config
