"""From a reward's name to its rater."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx.config import Component, as_config, dump, override, parse
from rlx.config.names import JudgeName, ScorerName, named
from rlx.config.stages import locate_stage, map_texts, stages_in
from rlx.errors import InputError
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.judges import OWN
from rlx.jobs.scorers.settings import is_scorer
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.models.sources import as_run, start_of
from rlx.rewards.protocol import is_batch, is_judged
from rlx.run.rating.judge_names import trained_judge
from rlx.run.rating.models import Learned, Recipe
from rlx.run.rating.names import is_model, reward_config
from rlx.run.rating.rater import Rater
from rlx.run.rating.rules import Judged, Rules
from rlx.storage import RunFolder

_KEYS = {"rewards", "reward_sources", "correctness", "grading", "reply"}
_MODEL_KEYS = {"model", "prompts", "compute"}


def open_rater(
    reward: str,
    cleanup: contextlib.ExitStack,
    options: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Rater:
    """`reward` is as for `rlx score`, or any config with rewards, or the folder of its run."""
    own, options = as_config(ActorSettings()), options or {}
    if config := judge_of_run(reward):
        override(config, {f"rewards.judge.{name}": value for name, value in options.items()})
    elif not is_model(reward):
        config = reward_config(reward, options)
    elif not (config := run_config(reward)).get("rewards") or is_scorer(reward):
        override(own, overrides or {})
        return Learned(config, TrainedScorer.open(reward, parse(ActorSettings, own)), options)
    else:
        override(config, {f"rewards.{name}": value for name, value in options.items()})
    rewards = parse(ActorSettings, {"rewards": config.rewards}).rewards
    reads_models = any(map(is_batch, rewards.values()))
    for key in set(config) & (_KEYS | _MODEL_KEYS if reads_models else _KEYS):
        own[key] = config[key]
    own.model.lora.rank = None
    override(own, overrides or {})
    settings = parse(ActorSettings, own)
    settings.check()
    for stage in stages_in(dump(settings)):
        raise InputError(f"{reward} needs its stage {stage}. Train it, and name the run's folder.")
    if not reads_models:
        return Rules(config, settings, cleanup)
    if any(map(_needs_a_policy, settings.batch_functions.values())):
        return Recipe(config, settings, cleanup)
    return Judged(config, settings, cleanup)


def judge_of_run(name: str) -> ConfigDict | None:
    """A config with the judge that a run has trained, if it did."""
    is_run = is_model(name) and as_run(name)
    return trained_judge(name, run_config(name).to_dict()) if is_run else None


def _needs_a_policy(reward: Component) -> bool:
    others = named(reward, ScorerName) or set(named(reward, JudgeName)) & set(OWN)
    return bool(others) or not is_judged(reward)


def run_config(name: str) -> ConfigDict:
    """That of a run, with the folders of its stages and its start. Empty for any other model."""
    if not (found := as_run(name)):
        return ConfigDict()
    run = RunFolder(found[0])
    config = map_texts(lambda text: locate_stage(text, run.read_stages()), run.read_config())
    return as_config(config | {"model": config["model"] | {"name": start_of(run)}})
