"""Finding configs: files, and the recipes and experiments that ship with rlx."""

import ast
import copy
import difflib
import functools
import importlib
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

from ml_collections import ConfigDict

from rlx.config import adapting, as_config, chain, load_file, resolve, use
from rlx.config.components import Part
from rlx.config.references import describe
from rlx.errors import InputError, suggest
from rlx.sweeps import Sweep

__all__ = [
    "assessment",
    "critic",
    "editing",
    "labelling",
    "like",
    "load",
    "load_sweep",
    "online",
    "piped",
    "preference",
    "process_reward_model",
    "rejection_sampling",
    "reward_model",
    "rl",
    "sft",
    "step_credit",
    "step_labelling",
    "written_by",
]

T = TypeVar("T")
_NO_ARGUMENT = "takes no argument. For GRPO on a file of your own, use rl:FILE"


class Shipped(NamedTuple):
    module: str
    summary: str


@functools.cache
def shipped(kind: str) -> dict[str, Shipped]:
    """The files of `configs` or `experiments` by name. None is imported, so this is quick."""
    root = Path(importlib.import_module(f"rlx.{kind}").__path__[0])
    return {
        file.stem: Shipped(
            ".".join(["rlx", kind, *file.relative_to(root).with_suffix("").parts]),
            (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0],
        )
        for file in sorted(root.rglob("[!_]*.py"))
    }


def defaults(job: str) -> ConfigDict:
    """Every key of a job, given as `module:name`, at its default."""
    return as_config(resolve(job).Settings())  # type: ignore[attr-defined]


def rl() -> ConfigDict:
    """The RL job's defaults: GRPO, still without data and rewards."""
    return defaults("rlx.jobs.rl:RL")


def sft() -> ConfigDict:
    """The defaults of supervised fine-tuning, still without data."""
    return defaults("rlx.jobs.sft:SFT")


def rejection_sampling() -> ConfigDict:
    """The defaults of the job that keeps a model's best samples, still without data and rewards."""
    return defaults("rlx.jobs.rejection:RejectionSampling")


def reward_model() -> ConfigDict:
    """The defaults of training a reward model: a scalar head and Bradley-Terry, without data."""
    return defaults("rlx.jobs.reward_model:RewardModel")


def process_reward_model() -> ConfigDict:
    """The defaults of training a scorer of steps: cross-entropy on step labels, without data."""
    return defaults("rlx.jobs.process_reward_model:ProcessRewardModel")


def preference() -> ConfigDict:
    """The defaults of training a policy on preferences: DPO, still without data."""
    return defaults("rlx.jobs.preference:Preference")


def labelling() -> ConfigDict:
    """The defaults of the job that scores completions for a later stage: no data or rewards."""
    return defaults("rlx.jobs.labelling:Labelling")


def step_labelling() -> ConfigDict:
    """The defaults of the job that gives steps Monte Carlo labels: no data or rewards."""
    return defaults("rlx.jobs.step_labelling:StepLabelling")


def assessment() -> ConfigDict:
    """The defaults of the job that compares rewards with labelled replies: no data or rewards."""
    return defaults("rlx.jobs.assessment:Assessment")


def editing() -> ConfigDict:
    """The defaults of the job that changes a model's weights by a rule: pruning."""
    return defaults("rlx.jobs.editing:Editing")


def like(source: ConfigDict, job: ConfigDict, *keys: str) -> ConfigDict:
    """`job`, with copies of the model, mesh, compute and further `keys` of `source`."""
    for key in ("model", "mesh", "compute", *keys):
        job[key] = copy.deepcopy(source[key])
    return job


def piped(source: ConfigDict, *steps: Part, **named: Part) -> ConfigDict:
    """A data source: the rows of a copy of `source`, after the data `steps`."""
    return use("rlx.data:pipeline", source=copy.deepcopy(source), steps=chain(*steps, **named))


def written_by(stage: str) -> ConfigDict:
    """A data source: the rows that a stage has sampled or labelled."""
    return use("rlx.data:load", path=f"stage:{stage}/data/*.jsonl")


def online(model: str) -> ConfigDict:
    """A member of `config.online`: the reward model `model`, which goes on learning during RL."""
    return as_config(resolve("rlx.jobs.online:OnlineSettings")(model))


def critic() -> ConfigDict:
    """A value for `config.critic`: a second copy of the model, which learns to predict returns."""
    return as_config(resolve("rlx.jobs.rl_settings:CriticSettings")())


def step_credit() -> ConfigDict:
    """A value for `config.credit`, for rewards that judge each step, such as a trained PRM.

    A step gets how far its own score falls short of the group's mean, plus the rewards of its
    whole reply. Scores are not summed along a reply, which would pay for every further step.
    """
    return chain(
        "rlx.credit:clip_steps",
        use("rlx.credit:combine_steps", on="every"),
        use("rlx.credit:standardize", pool="steps"),
        "rlx.credit:on_steps",
    )


def load(
    name: str,
    *,
    model: str | None = None,
    template: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> ConfigDict:
    """The config of a file or a shipped name. What follows a colon is passed to `get_config`.

    `model` replaces the model that the recipe starts from, in whichever stages name it. `template`
    and `columns` are those of `data.load`, for every file that it reads, held-out parts included.
    """
    return _adapted(_call(name, "get_config", ConfigDict), model, template, columns)


def load_sweep(
    name: str,
    *,
    model: str | None = None,
    template: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Sweep:
    """A file's `get_sweep`. Without one, its config against its `base` recipe, or else alone.

    The options are those of `load`, for every arm.
    """
    sweep = _as_written(name)
    for config in sweep.arms.values():
        _adapted(config, model, template, columns)
    return sweep


def _adapted(
    config: ConfigDict, model: str | None, template: str | None, columns: Mapping[str, str] | None
) -> ConfigDict:
    if model:
        adapting.start_from(config, model)
    if template is not None or columns:
        adapting.read_files_as(config, template, columns or {})
    return config


def _as_written(name: str) -> Sweep:
    if hasattr(find(name), "get_sweep"):
        return _call(name, "get_sweep", Sweep)
    config, argument = load(name), name.partition(":")[2]
    first = next(iter(inspect.signature(find(name).get_config).parameters.values()), None)
    base = (argument or first.default) if first and first.name == "base" else None
    if not isinstance(base, str):
        return Sweep({Path(name.partition(":")[0]).stem: config})
    return Sweep({"baseline": load(base), "method": config})


def find(name: str) -> ModuleType:
    """The module behind a file or a shipped name."""
    where = name.partition(":")[0]
    if where.endswith(".py"):
        return load_file(where)
    known = shipped("experiments") | shipped("configs")
    if re.search(r"\.(csv|tsv|jsonl?|parquet)(\.gz)?$", where, re.IGNORECASE):
        raise InputError(
            f"{where} is data, and a config belongs in its place: rl:{where} for GRPO, or sft:, "
            "dpo:, reward_model: or rlhf: before the file."
        )
    if where not in known:
        hint = (
            suggest(where, known) if difflib.get_close_matches(where, known) else "See `rlx list`."
        )
        raise InputError(f"{where!r} is no shipped config and no .py file. {hint}")
    return importlib.import_module(known[where].module)


def _call(name: str, function: str, kind: type[T]) -> T:
    where, _, argument = name.partition(":")
    module = find(name)
    if not callable(get := getattr(module, function, None)):
        raise InputError(f"{where} has no function {function}.")
    arguments = [argument] if argument else []
    try:
        inspect.signature(get).bind(*arguments)
    except TypeError:
        usage = f"needs an argument, as in {where}:" if not argument else _NO_ARGUMENT
        names = "" if argument else next(iter(inspect.signature(get).parameters)).upper()
        raise InputError(f"{where} {usage}{names}.") from None
    try:
        result = get(*arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{where}: {describe(error, module.__file__ or '')}") from error
    if not isinstance(result, kind):
        wanted = "an rlx.Sweep" if kind is Sweep else "a config"
        raise InputError(f"{function} in {where} returned {type(result).__name__}, not {wanted}.")
    return result
