"""From a `Sweep` to its trials, each with a config that has been checked."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from rlx.config import dump, override, reference
from rlx.config.components import section
from rlx.errors import InputError
from rlx.jobs.base import Settings, parse_settings
from rlx.run.fingerprints import fingerprint_code
from rlx.run.sweeps.folder import Manifest, Trial, trial_name
from rlx.storage import strict_json
from rlx.sweeps import Sweep

# A run may resume with these changed, but its result would not be the same.
_AFFECT_RESULTS = {"steps", "evaluate_every", "stages"}


@dataclasses.dataclass(frozen=True)
class Plan:
    manifest: Manifest
    configs: dict[str, ConfigDict]  # By trial, still without its seed.
    settings: dict[str, Settings]  # By arm, before the grid and the seed are applied.
    free_keys: set[str]  # Those that may change while the sweep is under way.

    def config(self, trial: Trial, stage_dir: str | os.PathLike[str]) -> ConfigDict:
        config = _copy(self.configs[trial.name])
        config.seed = trial.seed
        config.stage_dir = parse_settings(config)[1].stage_dir or os.fspath(stage_dir)
        return config


def make_plan(
    sweep: Sweep, experiment: str, overrides: Mapping[str, str], changes: Sequence[str] = ()
) -> Plan:
    """`overrides` and the grid apply to each arm that has their key, and some arm must."""
    unknown: dict[str, InputError | None] = {}
    points = [{key: _as_typed(key, v) for key, v in point.items()} for point in sweep.points()]
    variants: dict[str, tuple[int, str, dict[str, Any], ConfigDict]] = {}
    bases, code, free_keys, seeds = dict[str, Settings](), {}, {"seed"}, range(0)
    for arm, config in sweep.arms.items():
        settings = _vary(arm, config, overrides, unknown)[1]
        if not seeds:
            seeds = range(settings.seed, settings.seed + sweep.seeds)
            _vary(arm, config, {**overrides, "seed": str(seeds[-1])}, unknown)
        free_keys |= set(settings.MAY_CHANGE) - _AFFECT_RESULTS
        bases[arm], code[arm] = settings, dict[str, str]()
        for index, point in enumerate(points):
            varied, settings, used = _vary(arm, config, {**overrides, **point}, unknown, check=True)
            stored = strict_json.plain(dump(settings))
            # As parsed, so that 1e-3 on the command line is the same trial as 0.001 in a file.
            parameters = {key: _look_up(stored, key) for key in point if key in used}
            variants.setdefault(trial_name(arm, parameters, 0), (index, arm, parameters, varied))
            code[arm] |= fingerprint_code(stored)
    if error := next(filter(None, unknown.values()), None):
        raise error

    trials, configs = [], {}
    for seed in seeds:  # Outermost, so that each arm is tried early, and pairs finish together.
        for _, arm, parameters, config in sorted(variants.values(), key=lambda v: v[0]):
            trials.append(Trial(trial_name(arm, parameters, seed), arm, parameters, seed))
            configs[trials[-1].name] = config
    harmless = free_keys - {"seed"}
    flags = [f"--config.{k}={v}" for k, v in overrides.items() if k.split(".")[0] not in harmless]
    dumped = strict_json.plain(dump(bases))
    manifest = Manifest(
        experiment, sweep.metric, sweep.goal, [*changes, *flags], trials, dumped, code
    )
    return Plan(manifest, configs, bases, free_keys)


def _vary(
    arm: str,
    config: ConfigDict,
    assignments: Mapping[str, str],
    unknown: dict[str, InputError | None],
    check: bool = False,
) -> tuple[ConfigDict, Any, set[str]]:
    """The changed config, its settings and the keys used. `unknown` gains keys that no arm has."""
    config, used = _copy(config), set()
    stands_for_the_start = config.get("steps") == 0
    try:
        # Outer keys first, as one can replace the function whose options the others set.
        for key in sorted(assignments, key=lambda key: key.removesuffix(".fn").count(".")):
            if key == "steps" and stands_for_the_start:
                continue
            try:
                override(config, {key: assignments[key]})
            except InputError as error:
                if not str(error).startswith("Unknown key"):
                    raise
                unknown.setdefault(key, error)
            else:
                unknown[key] = None
                used.add(key)
        settings = parse_settings(config)[1]
        if check:
            settings.check()
    except InputError as error:
        where = "".join(f", {key}={text}" for key, text in assignments.items())
        raise InputError(f"In the arm {arm!r}{where}: {error}") from error
    return config, settings, used


def _as_typed(key: str, value: Any) -> str:
    """A value as it would be given on the command line."""
    if isinstance(value, str):
        return value
    try:
        return reference(value) if callable(value) else json.dumps(strict_json.plain(value))
    except TypeError:
        raise InputError(
            f"The values of {key} can be numbers, text, lists or functions. To compare values "
            f"of type {type(value).__name__}, make an arm for each."
        ) from None


def _look_up(config: Any, key: str) -> Any:
    for name in key.removesuffix(".fn").split("."):
        config = config[name]
    return config.get("fn", config) if isinstance(config, dict) else config


def _copy(config: Any) -> Any:
    if not isinstance(config, ConfigDict | Mapping):
        return config
    return section({key: _copy(value) for key, value in config.items()})
