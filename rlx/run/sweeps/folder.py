"""The folder that holds one sweep. docs/sweeps.md describes its files."""

import dataclasses
import hashlib
import json
import re
from typing import Any, Literal

from rlx.errors import InputError
from rlx.storage import RunFolder, strict_json
from rlx.storage.folder import Folder

FORMAT_VERSION = 1
MANIFEST, STATUS, TRIALS = "sweep.json", "status", "trials"
_OUTCOME = ("status", "cause", "final", "start", "inputs")


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run of a sweep, and what has become of it."""

    name: str
    arm: str
    parameters: dict[str, Any]  # Its point of the grid, by dotted key.
    seed: int
    status: Literal["pending", "running", "done", "failed"] = "pending"
    cause: str = ""  # Of a failure.
    final: dict[str, float | None] = dataclasses.field(default_factory=dict)  # By metric.
    start: dict[str, float | None] = dataclasses.field(default_factory=dict)
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)  # Data and model fingerprints.


def trial_name(arm: str, parameters: dict[str, Any], seed: int) -> str:
    """Safe as a file's name, and the same whatever other trials the sweep has."""
    point = f"-{_digest(parameters)}" if parameters else ""
    return f"{_stem(arm)}{point}-seed{seed}"


def _stem(arm: str) -> str:
    stem = re.sub(r"[^a-z0-9_]+", "_", arm.lower())[:40]
    return stem if stem == arm else f"{stem}.{_digest(arm)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What the last command asked for. The first trial's arm is the baseline."""

    experiment: str
    metric: str
    goal: str
    changes: list[str]  # The flags by which the command departed from the experiment's file.
    trials: list[Trial]
    configs: dict[str, dict[str, Any]]  # By arm, before the grid and the seed are applied.
    code: dict[str, dict[str, str]]  # By arm, a fingerprint of each of the user's files.

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(trial.arm for trial in self.trials))

    def encode(self) -> bytes:
        keys = ("name", "arm", "parameters", "seed")
        trials = [{key: getattr(trial, key) for key in keys} for trial in self.trials]
        record = {"format_version": FORMAT_VERSION, **vars(self), "trials": trials}
        return strict_json.encode(record, indent=2)


class SweepFolder(Folder):
    """A sweep's files, in a local or gs:// folder. It can be read while workers are at it."""

    def exists(self) -> bool:
        with self.reading() as store:
            return store.read(MANIFEST) is not None

    def read_manifest(self) -> Manifest:
        record = self.read_object(MANIFEST)
        if record is None:
            raise InputError(f"{self.path} is not a sweep folder: it has no {MANIFEST}.")
        self.check_version(record, FORMAT_VERSION)
        try:
            fields = {field.name: record[field.name] for field in dataclasses.fields(Manifest)}
            return Manifest(**{**fields, "trials": [Trial(**t) for t in record["trials"]]})
        except (KeyError, TypeError):
            raise InputError(
                f"{self.path} is not a sweep folder: rlx did not write its {MANIFEST}."
            ) from None

    def read_trials(self) -> list[Trial]:
        return [self.read_trial(trial) for trial in self.read_manifest().trials]

    def read_trial(self, trial: Trial) -> Trial:
        """`trial` as it stands now. It is still "running" if its worker has died."""
        record = self.read_object(status_file(trial))
        if record is None:
            return Trial(trial.name, trial.arm, trial.parameters, trial.seed)
        known = {key: record[key] for key in _OUTCOME if key in record}
        return dataclasses.replace(trial, **{"status": "running", **known})

    def stored_trials(self, arm: str) -> list[Trial]:
        """The names and statuses of an arm's started trials, those of earlier commands too."""
        with self.reading() as store:
            names = {*store.children(TRIALS), *store.children(STATUS)}
        mine = {name.removesuffix(".json") for name in names if name.startswith(f"{_stem(arm)}-")}
        return [self.read_trial(Trial(name, arm, {}, seed=-1)) for name in sorted(mine)]

    def run_folder(self, trial: Trial) -> RunFolder:
        """It holds nothing until the trial has started."""
        return RunFolder(self.path / TRIALS / trial.name)


def status_file(trial: Trial) -> str:
    """A trial's lease, which its holder replaces with the result in one conditional write."""
    return f"{STATUS}/{trial.name}.json"
