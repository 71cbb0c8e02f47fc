"""Benchmarks for rewards: their files, and their own scoring rules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlx.data.rows import Row
from rlx.evals import calibration
from rlx.evals.benchmarks import layouts, rules
from rlx.evals.benchmarks.layouts import recognize as recognize
from rlx.evals.benchmarks.tally import Item as Item
from rlx.evals.benchmarks.tally import interval


class Benchmark(NamedTuple):
    read: Callable[[Row, str], Item]  # From a row and its place.
    rule: Callable[..., rules.Figures]


SHIPPED = {
    "pairs": Benchmark(layouts.pairs, rules.pairs),
    "rewardbench": Benchmark(layouts.rewardbench, rules.rewardbench),
    "rewardbench_2": Benchmark(layouts.rewardbench_2, rules.rewardbench_2),
    "rm_bench": Benchmark(layouts.rm_bench, rules.rm_bench),
    "llmbar": Benchmark(layouts.llmbar, rules.llmbar),
    "processbench": Benchmark(layouts.processbench, rules.processbench),
}


def summarize(
    name: str, items: Sequence[Item], scores: rules.Scores, **options: Any
) -> dict[str, Any]:
    """A benchmark's figures with their `intervals`, and the calibration on its pairs."""
    figures = SHIPPED[name].rule(items, scores, **options)
    gaps = np.concatenate([rules.gaps(item, own) for item, own in zip(items, scores, strict=True)])
    return {
        **{figure: float(estimate[0]) for figure, estimate in figures.items()},
        **calibration.of_pairs(gaps),
        "intervals": {figure: interval(estimate) for figure, estimate in figures.items()},
    }
