"""The CSV files that the page offers."""

import math
from collections.abc import Sequence
from typing import Any

from rlx.run.report.runs import Series
from rlx.storage import safe_csv

MAX_CELLS = 500_000


def metrics(series: Sequence[Series], notes: list[str]) -> bytes:
    """One row for each run and step, unsmoothed. Step 0 has the first evaluation."""
    runs = [(one.name, run) for one in series for run in one.runs]
    names = sorted({name for _, run in runs for name in run.curves})
    stride = max(1, math.ceil(sum(run.step for _, run in runs) * len(names) / MAX_CELLS))
    if stride > 1:
        notes.append(f"The metrics CSV has one step in {stride}, and each run's last.")
    rows: list[list[Any]] = [["series", "run", "seed", "step", *names]]
    for label, run in runs:
        by_step: dict[int, dict[str, float]] = {}
        for name, curve in run.curves.items():
            is_kept = (curve[0] % stride == 0) | (curve[0] == run.step)
            for step, value in curve[:, is_kept].T.tolist():
                by_step.setdefault(int(step), {})[name] = value
        for step, values in sorted(by_step.items()):
            rows.append([label, run.name, run.seed, step, *map(values.get, names)])
    return safe_csv.encode(rows)


def samples(files: Sequence[dict[str, Any]]) -> bytes:
    """One row for each sample on the page."""
    rows = [
        {
            "run": file["run"],
            "step": file["step"],
            "group": group["group"],
            "row": group["row"],
            "prompt": group["prompt"],
            **{
                name: sample.get(name)
                for name in ("completion", "finished", "length", "advantage", "reward")
            },
            **{f"reward/{name}": value for name, value in sample["rewards"].items()},
            **{f"error/{name}": error for name, error in sample["errors"].items()},
        }
        for file in files
        for group in file["groups"]
        for sample in group["samples"]
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return safe_csv.encode([names, *(map(row.get, names) for row in rows)])
