"""The rows of a benchmark, and means of their points that carry their own uncertainty."""

import collections
import dataclasses
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from rlx.data.rows import Row
from rlx.evals.estimators import central

RESAMPLES = 2000

Estimate = Float[np.ndarray, " 1+R"]
"""A figure, followed by its value in each bootstrap resample. Arithmetic carries both along."""


@dataclasses.dataclass(frozen=True)
class Item:
    """One row. Its `texts` are rival replies, or in a benchmark of steps, one solution's steps."""

    row: Row
    place: str
    subset: str
    texts: Sequence[str]
    pairs: Sequence[tuple[int, int]] = ()  # Each better text, with a worse one.

    @property
    def prompt(self) -> str:
        return json.dumps(self.row["prompt"])


def means(
    points: Iterable[tuple[str, Hashable, Mapping[str, float | Sequence[float]]]],
) -> dict[str, dict[str, Estimate]]:
    """From (subset, cluster, named points), each name's mean in each subset.

    A cluster, such as the rows of one prompt, is resampled whole, and within its subset.
    """
    tallies = collections.defaultdict[str, dict[Hashable, dict[str, list[float]]]](dict)
    for subset, cluster, named in points:
        own = tallies[subset].setdefault(cluster, collections.defaultdict(list))
        for name, values in named.items():
            own[name] += np.ravel(values).tolist()
    rng = np.random.default_rng(0)
    return {subset: _resampled([*tallies[subset].values()], rng) for subset in sorted(tallies)}


def _resampled(
    clusters: Sequence[Mapping[str, list[float]]], rng: np.random.Generator
) -> dict[str, Estimate]:
    names, size = [*dict.fromkeys(n for c in clusters for n in c if c[n])], len(clusters)
    table = np.array(
        [[f(c.get(n, [])) for f in (sum, len) for n in names] for c in clusters], float
    )
    draws = (np.bincount(rng.choice(size, size), minlength=size) for _ in range(RESAMPLES))
    totals, counts = np.split(np.array([table.sum(0), *(draw @ table for draw in draws)]).T, 2)
    with np.errstate(invalid="ignore"):
        return dict(zip(names, totals / counts, strict=True))


def average(estimates: Iterable[Estimate], weights: Iterable[float] | None = None) -> Estimate:
    return np.average([*estimates], 0, None if weights is None else [*weights])


def named(prefix: str, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {f"{prefix}/{name}": estimate for name, estimate in estimates.items()}


def interval(estimate: Estimate) -> list[float]:
    """95%, over the resamples in which the figure exists."""
    return central(estimate[1:][~np.isnan(estimate[1:])])
