"""The flags that fit a recipe to your model, file and rewards, without a config file."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from rlx import recipes
from rlx.cli.arguments import with_name
from rlx.config import Weighted, parse, use, weighted
from rlx.errors import InputError
from rlx.rewards.protocol import is_stepwise

logger = logging.getLogger("rlx")


def of_recipe(flags: Namespace) -> dict[str, Any]:
    """The keyword arguments of `recipes.load`."""
    return {"model": flags.model, "template": flags.template, "columns": dict(flags.column)}


def pay(configs: Sequence[ConfigDict], rewards: Sequence[str]) -> None:
    """Replaces the rewards of each config by those that `--reward` names."""
    if not rewards:
        return
    if not all("rewards" in config for config in configs):
        raise InputError("--reward needs a recipe that has rewards, such as rl:FILE.")
    if any(config.rewards != configs[0].rewards for config in configs):
        raise InputError("--reward would undo how the arms differ. Set the rewards in their base.")
    for config in configs:
        _replace(config, config.rewards, rewards, "config")


def _replace(job: ConfigDict, old: ConfigDict, rewards: Sequence[str], key: str) -> None:
    """Also in the stages that pay as the last job does, such as rounds of rejection sampling."""
    for name, stage in job.stages.items():
        _replace(stage, old, rewards, f"{key}.stages.{name}")
    if "rewards" not in job:
        return
    if job.rewards != old:
        logger.warning(f"--reward leaves {key}.rewards as they are: {', '.join(job.rewards)}.")
        return
    job.rewards = weighted(**_members(rewards))
    job.correctness, job.reward_sources = (), {}
    if _pays_steps(job.rewards) and job.get("credit") == recipes.rl().credit:
        job.credit = recipes.step_credit()  # GRPO's chain takes one number a sample.


def _pays_steps(rewards: ConfigDict) -> bool:
    members = parse(dict[str, Weighted], rewards, "config.rewards").values()
    return any(member.weight and is_stepwise(member) for member in members)


def _members(rewards: Sequence[str]) -> dict[str, ConfigDict]:
    from rlx.run.rating.names import is_model, reward_config

    members: dict[str, ConfigDict] = {}
    for text in rewards:
        name, reward = with_name(text)
        found = _of_model(reward) if is_model(reward) else reward_config(reward, {}).rewards
        for own, member in found.items():
            own = name if name and len(found) == 1 else own
            if own in members:
                raise InputError(f"Two rewards are called {own!r}. Write --reward NAME={reward}.")
            members[own] = member
    return members


def _of_model(name: str) -> ConfigDict:
    from rlx.models.sources import as_run
    from rlx.rewards.learned import reward_model
    from rlx.rewards.process import process_reward
    from rlx.run.rating.judge_names import trained_judge
    from rlx.storage import RunFolder

    run = as_run(name)
    trained = RunFolder(run[0]).read_config() if run else {}
    if config := trained_judge(name, trained):
        return config.rewards
    if trained.get("backbone", {}).get("steps"):
        return weighted(prm=use(process_reward, model=name))
    return weighted(learned=use(reward_model, model=name))
