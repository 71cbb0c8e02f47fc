"""From a sweep's trials to its comparison."""

import dataclasses
import json
import math
import os
import statistics
from collections.abc import Sequence
from typing import Any

from rlx.evals import comparison
from rlx.evals.comparison import Estimate, Values, Verdict
from rlx.run.sweeps.folder import Manifest, SweepFolder, Trial


@dataclasses.dataclass(frozen=True)
class Row:
    """An arm at one grid point. What no trial has given yet is None."""

    arm: str
    parameters: dict[str, Any]
    seeds: int  # Those that gave a value.
    start: float | None
    value: Estimate | None
    difference: Estimate | None = None  # From the baseline, as is the verdict.
    verdict: Verdict | None = None
    identical: bool = False  # Whether it trained just as the baseline did.


@dataclasses.dataclass(frozen=True)
class Comparison:
    experiment: str
    metric: str
    goal: str
    changes: list[str]
    complete: bool  # Whether every trial is done.
    rows: list[Row]  # Each arm at its best grid point, with the baseline first.
    points: list[Row]  # Each arm at every grid point, without verdicts. Empty if there is no grid.
    notes: list[str]  # Sentences that a reader of the table needs.


def compare(workdir: str | os.PathLike[str]) -> Comparison:
    """The comparison of a sweep as it stands. An arm with unfinished trials is inconclusive."""
    folder = SweepFolder(workdir)
    manifest = folder.read_manifest()
    return compare_trials(manifest, [folder.read_trial(trial) for trial in manifest.trials])


def compare_trials(manifest: Manifest, trials: Sequence[Trial]) -> Comparison:
    metric, goal = manifest.metric, manifest.goal
    arms = {arm: _by_point([t for t in trials if t.arm == arm]) for arm in manifest.arms}
    values = {arm: [_values(point, metric) for point in points] for arm, points in arms.items()}
    points = {arm: [_row(point, metric) for point in arms[arm]] for arm in arms}
    baseline, *methods = arms
    waiting = {trial.arm for trial in trials if trial.status in ("pending", "running")}
    rows = [points[arm][comparison.best(values[arm], goal)] for arm in arms]
    for index, arm in enumerate(methods, start=1):
        difference, verdict = comparison.judge(values[arm], values[baseline], goal, len(methods))
        rows[index] = dataclasses.replace(
            rows[index],
            difference=None if math.isnan(difference.mean) else difference,
            # To stop at the first look that shows a win would inflate the error rate.
            verdict="inconclusive" if waiting & {arm, baseline} else verdict,
            identical=_is_identical(arms[arm], arms[baseline], metric),
        )
    has_grid = any(trial.parameters for trial in trials)
    return Comparison(
        experiment=manifest.experiment,
        metric=metric,
        goal=goal,
        changes=manifest.changes,
        complete=all(trial.status == "done" for trial in trials),
        rows=rows,
        points=[row for arm in arms for row in points[arm]] if has_grid else [],
        notes=_notes(trials, rows, metric),
    )


def _by_point(trials: Sequence[Trial]) -> list[list[Trial]]:
    points: dict[str, list[Trial]] = {}
    for trial in trials:
        points.setdefault(json.dumps(trial.parameters), []).append(trial)
    return list(points.values())


def _values(trials: Sequence[Trial], metric: str) -> Values:
    return {trial.seed: trial.final.get(metric) for trial in trials}


def _row(trials: Sequence[Trial], metric: str) -> Row:
    values = comparison.present(_values(trials, metric))
    starts = comparison.present({trial.seed: trial.start.get(metric) for trial in trials})
    return Row(
        arm=trials[0].arm,
        parameters=trials[0].parameters,
        seeds=len(values),
        start=statistics.fmean(starts) if starts else None,
        value=comparison.estimate(values) if values else None,
    )


def _is_identical(method: list[list[Trial]], baseline: list[list[Trial]], metric: str) -> bool:
    """Whether each of the method's finished trials has a twin among the baseline's."""
    ours, theirs = ([t for p in arm for t in p if t.status == "done"] for arm in (method, baseline))
    pairs = [(trial, [t for t in theirs if t.seed == trial.seed]) for trial in ours]
    found = [any(_are_twins(a, b, metric) for b in others) for a, others in pairs if others]
    return bool(found) and all(found)


def _are_twins(a: Trial, b: Trial, metric: str) -> bool:
    # Rewards and losses can differ, as by a constant, while the updates do not.
    keys = {"mean:grad_norm", "last:grad_norm"} & {*a.final, *b.final}
    keys = keys or {key for key in a.final if ":time/" not in key}
    pairs = ((a.final.get(key), b.final.get(key)) for key in keys | {metric})
    return all(
        x == y if x is None or y is None else math.isclose(x, y, rel_tol=1e-5) for x, y in pairs
    )


def _notes(trials: Sequence[Trial], rows: Sequence[Row], metric: str) -> list[str]:
    notes = [f"{t.name} failed: {t.cause}" for t in trials if t.status == "failed"]
    if waiting := sum(trial.status in ("pending", "running") for trial in trials):
        notes.append(f"{waiting} of {len(trials)} trials have not finished.")
    if empty := [t.name for t in trials if t.status == "done" and t.final.get(metric) is None]:
        notes.append(f"No finite {metric} came from {', '.join(empty)}.")
    for arm in (row.arm for row in rows):
        for point in _by_point([t for t in trials if t.arm == arm and t.inputs]):
            first = point[0].inputs
            if changed := [k for t in point for k in first if t.inputs.get(k) != first[k]]:
                notes.append(f"The {changed[0]} of {arm} changed between its seeds.")
                break
    if len({t.inputs["held-out data"] for t in trials if "held-out data" in t.inputs}) > 1:
        notes.append("The trials were not all evaluated on the same held-out data.")
    for row in rows[1:]:
        if row.identical:
            notes.append(
                f"{row.arm} trained exactly as {rows[0].arm} did, so its method has no effect here."
            )
        elif min(row.seeds, rows[0].seeds) < comparison.MIN_SEEDS:
            notes.append(f"A verdict on {row.arm} needs {comparison.MIN_SEEDS} seeds or more.")
        elif row.difference and not row.difference.is_bounded and not waiting:
            notes.append(
                f"The difference of {row.arm} has no interval: there are too few seeds for so "
                "many comparisons, or all gave the same difference. Add seeds."
            )
    return notes
