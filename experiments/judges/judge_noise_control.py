"""Judge noise control: average a judge's samples, and ask a larger one where they differ.

`ensemble` averages 8 ratings. `switch` takes 3, and asks the large judge if their deviation is over
a tenth of the scale. `blend` mixes the two by a sigmoid of it. In `growing`, the large judge is
asked once more often for a wider deviation. The claim is that the best of four replies is more
often alone on top than by one rating. Each trial counts its `judge/judgments`.

On the testbed both judges are noisy scripts that like a flourish. They cannot read, so no arm has
the paper's other two remedies: a sentence in the judge's `template`, and a scored example among its
`shots`. Elsewhere the teacher is both, and the large one takes 4 samples. Ours: fixed thresholds.
"""

import functools
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench

from rlx import Sweep, use
from rlx.config import Component
from rlx.judges import Case, Judging, Judgments, panels
from rlx.rewards import judged


def get_config(base: str = "judge", method: str = "ensemble") -> ConfigDict:
    bench = Bench(base)
    small = functools.partial(bench.noisy, "pointwise", noise=1.5, drift=0.0, bias=0.5)
    large = functools.partial(bench.noisy, "pointwise", noise=0.5, drift=0.0, bias=0.5)
    once = bench.either(1, 4)
    switch = use(panels.escalating, first=small(3), second=large(once), threshold=0.1)
    judge = {
        "one": small(1),
        "ensemble": small(8),
        "switch": switch,
        "blend": use(panels.escalating, first=small(3), second=large(once), sharpness=90.0),
        "growing": use(growing, first=small(3), second=large(once)),
    }[method]
    return bench.assess(bench.rated("held_out", 256, size=4), use(judged.pointwise, judge=judge))


def growing(
    judging: Judging,
    cases: Sequence[Case],
    first: Component,
    second: Component,
    low: float = 0.05,
    high: float = 0.2,
    most: int = 4,
) -> Judgments:
    """The second judge decides, by 1 call at a deviation of `low` and by `most` at `high`."""
    values = ([one.values for one in own if not one.failure] for own in first(judging, cases))
    counts = np.interp([np.std(x) if x else high for x in values], [low, high], [1, most]).round()
    found: Judgments = [[] for _ in cases]
    for count in np.unique(counts).astype(int).tolist():
        some, samples = np.flatnonzero(counts == count).tolist(), count * second.options["samples"]
        for n, own in zip(
            some, second(judging, [cases[n] for n in some], samples=samples), strict=True
        ):
            found[n] = own
    return found


def get_sweep(base: str = "judge") -> Sweep:
    methods = ("one", "ensemble", "switch", "blend", "growing")
    return Sweep({method: get_config(base, method) for method in methods}, "best")
