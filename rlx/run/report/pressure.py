"""The chart of gold against KL, in the coordinates of its picture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlx.evals.overoptimization import Law
from rlx.run.report.runs import Run, Series

WIDTH, HEIGHT, MAX_DOTS = 300, 150, 400


def chart(series: Series) -> dict[str, Any] | None:
    """None unless its runs have the measure `reference_kl`."""
    gold = next((run.config["gold"] for run in series.runs if run.config.get("gold")), "accuracy")
    points = np.array([point for run in series.runs for point in _points(run, gold)]).reshape(-1, 2)
    kl, gain = points[np.isfinite(points).all(1)].T
    if not (kl > 0).any() or not gain.any():
        return None
    d, law = np.sqrt(np.maximum(kl, 0)), Law.fit("rl", kl, gain)
    along = np.linspace(0, d.max(), 60 if law else 0)
    fitted = law(along**2) if law else along
    low, high = (f([0, *gain, *fitted]) for f in (np.min, np.max))

    def placed(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
        points = np.stack([WIDTH * x / d.max(), HEIGHT * (high - y) / (high - low)], 1)
        return points.round(1).tolist()

    return {
        "name": series.name,
        "gold": gold,
        "law": law,
        "widest": d.max(),
        "dots": placed(d, gain)[:: len(d) // MAX_DOTS + 1],
        "line": " ".join(f"{x},{y}" for x, y in placed(along, fitted)),
        "zero": round(HEIGHT * high / (high - low), 1),
        "ticks": [(0, high), (HEIGHT, low)],
    }


def _points(run: Run, gold: str) -> Iterator[tuple[float, float]]:
    kl, values = (
        dict(run.curves.get(f"eval/{n}", np.empty((2, 0))).T) for n in ("reference_kl", gold)
    )
    return ((kl[step], values[step] - values.get(0, np.nan)) for step in kl if step in values)
