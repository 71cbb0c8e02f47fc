"""What a step cost. Its metrics start with `time/`, since they depend on the hardware."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator

import jax


class Meter:
    """A job shares one with its sampler and learners. Nothing that a run computes reads it."""

    def __init__(self, peak_flops: Callable[[], float] = lambda: math.nan) -> None:
        self._peak_flops = peak_flops  # Asked late, since it may have to be measured.
        self.start()

    def start(self) -> None:
        """Begins a step."""
        self.flops = 0.0  # What the model needs, without padding or recomputation.
        self._began = time.perf_counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._fill: dict[str, tuple[int, int]] = {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Adds the block's seconds to `time/<name>`, and names it in a profiler's trace."""
        began = time.perf_counter()
        with jax.profiler.TraceAnnotation(name):
            yield
        self._seconds[name] += time.perf_counter() - began

    def fill(self, name: str, used: int, computed: int) -> None:
        """Counts towards `time/<name>`: the share of computed tokens that were of no use."""
        before = self._fill.get(name, (0, 0))
        self._fill[name] = (before[0] + int(used), before[1] + int(computed))

    def read(self, tokens: int) -> dict[str, float]:
        """The step's metrics so far."""
        seconds = time.perf_counter() - self._began
        metrics = {
            **self._seconds,
            **{name: 1 - used / all if all else 0.0 for name, (used, all) in self._fill.items()},
            "tokens_per_second": tokens / seconds,
            "mfu": self.flops / seconds / self._peak_flops(),
        }
        return {f"time/{name}": value for name, value in metrics.items()}
