"""From the folders that the user names to series of runs and comparisons."""

import contextlib
import dataclasses
import json
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from rlx.config import differences
from rlx.errors import InputError
from rlx.run.report.runs import Run, Series, read_run
from rlx.run.sweeps.compare import Comparison, compare_trials
from rlx.run.sweeps.folder import MANIFEST, SweepFolder, Trial
from rlx.storage import RunFolder
from rlx.storage.run_folder import CONFIG

MAX_SERIES = 40  # More would be unreadable, so the others' logs are not even read.
MAX_STAGES = 10

_NO_SETTING = re.compile(r"(stages\.[^.]+\.)*(seed|stage_dir)")


@dataclasses.dataclass
class Contents:
    names: list[str]  # Of the folders.
    series: list[Series] = dataclasses.field(default_factory=list)  # Stages come last.
    undrawn: list[Run] = dataclasses.field(default_factory=list)
    comparisons: dict[str, Comparison] = dataclasses.field(default_factory=dict)  # By folder.
    notes: list[str] = dataclasses.field(default_factory=list)


def read(paths: Sequence[epath.Path]) -> Contents:
    paths = list(dict.fromkeys(own for path in paths for own in _inside(path) or [path]))
    contents, runs = Contents(_short_names(paths)), []
    listed: list[Series] = []
    for name, path in zip(contents.names, paths, strict=True):
        with (folder := SweepFolder(path)).reading() as store:
            files = store.children()
        if MANIFEST in files:
            prefix = f"{name}/" if len(paths) > 1 else ""
            contents.comparisons[name], points = _list_sweep(folder, prefix)
            listed += points
        elif CONFIG in files:
            runs.append(read_run(name, RunFolder(path)))
        else:
            raise InputError(
                f"{path} is neither a run folder nor a sweep folder: there is no {CONFIG} or "
                f"{MANIFEST} in it, and no such folder either."
            )
    listed = sorted([*listed, *_by_settings(runs)], key=lambda one: one.is_minor)
    drawn = [
        dataclasses.replace(one, runs=[run if run.config else _load(run) for run in one.runs])
        for one in listed[:MAX_SERIES]
    ]
    contents.undrawn = [run for one in listed[MAX_SERIES:] for run in one.runs]
    if contents.undrawn:
        contents.notes.append(
            f"Curves, held-out results, configs and samples cover {MAX_SERIES} of the "
            f"{len(listed)} settings, with each sweep's best grid points first."
        )
    contents.series = drawn + _read_stages(drawn, contents.notes)
    for run in (run for one in contents.series for run in one.runs):
        if run.status == "unreadable":
            contents.notes.append(f"{run.name} is left out. {run.error}")
    return contents


def _inside(path: epath.Path) -> list[epath.Path]:
    """The runs and sweeps directly in a folder that is itself neither."""
    with RunFolder(path).reading() as store:
        names = store.children()
    if CONFIG in names or MANIFEST in names:
        return []
    return [path / name for name in names if _is_run_or_sweep(path / name)]


def _is_run_or_sweep(path: epath.Path) -> bool:
    """An exported model has a config.json too."""
    with contextlib.suppress(InputError):
        with (folder := RunFolder(path)).reading() as store:
            names = store.children()
        return MANIFEST in names or (CONFIG in names and folder.read_config() is not None)
    return False


def setting_differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """`differences`, apart from seeds and from where stages are kept."""
    return {key: pair for key, pair in differences(a, b).items() if not _NO_SETTING.fullmatch(key)}


def describe(parameters: Mapping[str, Any]) -> str:
    """A grid point. A key loses its first parts unless another ends as it does."""
    ends = [key.rpartition(".")[2] for key in parameters]
    return ", ".join(
        f"{end if ends.count(end) == 1 else key}={value}"
        for end, (key, value) in zip(ends, parameters.items(), strict=True)
    )


def _list_sweep(folder: SweepFolder, prefix: str) -> tuple[Comparison, list[Series]]:
    """The comparison, and the grid points from best to worst. Their runs are not yet loaded."""
    manifest = folder.read_manifest()
    trials = [folder.read_trial(trial) for trial in manifest.trials]
    comparison = compare_trials(manifest, trials)
    members: dict[str, list[Trial]] = {}
    for trial in trials:
        members.setdefault(json.dumps([trial.arm, trial.parameters]), []).append(trial)
    sign = -1 if comparison.goal == "max" else 1
    ranked = sorted(comparison.points, key=lambda r: (0, sign * r.value.mean) if r.value else (1,))
    series: list[Series] = []
    for row in (*comparison.rows, *ranked):
        name = f"{prefix}{row.arm} {describe(row.parameters)}".strip()
        runs = [
            Run(f"{name}, seed {t.seed}", folder.run_folder(t), t.seed, _status(t), t.cause)
            for t in members.pop(json.dumps([row.arm, row.parameters]), [])
        ]
        if runs:
            series.append(Series(name, runs, is_minor=len(series) >= len(comparison.rows)))
    return comparison, series


def _status(trial: Trial) -> str:
    return "unfinished" if trial.status == "running" else trial.status


def _load(run: Run) -> Run:
    """Reads a run that the user did not name, so that its damage does not stop the report."""
    try:
        with run.folder.reading() as store:
            if run.status != "done" and CONFIG not in store.children():
                return run
        loaded = read_run(run.name, run.folder)
    except InputError as error:
        cause = f"{run.error} {error}".strip()
        return dataclasses.replace(run, status="unreadable", error=cause)
    status = "failed" if run.status == "failed" else loaded.status
    return dataclasses.replace(loaded, status=status, error=run.error)


def _read_stages(series: Sequence[Series], notes: list[str]) -> list[Series]:
    """Each stage folder once, though many runs share it."""
    found: dict[str, Run] = {}
    parents = [run for one in series for run in one.runs]
    for parent in parents:
        for name, path in parent.stages.items():
            if path not in found:
                stage = Run(f"stage {name} of {parent.name}", RunFolder(path), None, "done")
                found[path] = _load(stage)
                parents.append(found[path])
    grouped = _by_settings(list(found.values()))
    if len(grouped) > MAX_STAGES:
        notes.append(f"Only {MAX_STAGES} of the {len(grouped)} earlier stages are shown.")
    names = [one.runs[0].name.partition(" of ")[0] for one in grouped]
    return [
        Series(name if names.count(name) == 1 else one.runs[0].name, one.runs, is_stage=True)
        for name, one in zip(names, grouped[:MAX_STAGES], strict=False)
    ]


def _by_settings(runs: Sequence[Run]) -> list[Series]:
    """Two runs with the same seed are no sample of seeds, so they stay apart."""
    groups: list[list[Run]] = []
    for run in runs:
        for group in groups:
            is_new_seed = all(run.seed != other.seed for other in group)
            if is_new_seed and not setting_differences(group[0].config, run.config):
                group.append(run)
                break
        else:
            groups.append([run])
    stems = [os.path.commonprefix([run.name for run in group]) for group in groups]  # noqa: RUF071
    series = []
    for stem, group in zip(stems, groups, strict=True):
        name = group[0].name
        if len(group) > 1:
            is_telling = stem and sum(run.name.startswith(stem) for run in runs) == len(group)
            name = f"{stem}*" if is_telling else f"{name} and {len(group) - 1} more"
        series.append(Series(name, group))
    return series


def _short_names(paths: Sequence[epath.Path]) -> list[str]:
    """The fewest last parts of the paths that tell them all apart."""
    parts = [os.fspath(path).split("/") for path in paths]
    for count in range(1, max(map(len, parts))):
        names = [posixpath.join(*own[-count:]) for own in parts]
        if len(set(names)) == len(names):
            return names
    return [os.fspath(path) for path in paths]
