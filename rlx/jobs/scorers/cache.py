"""Features that no training changes, computed once for each row and kept in memory."""

from collections.abc import Callable, Sequence

import numpy as np

from rlx.data import stacking
from rlx.data.batches import Prompts
from rlx.data.comparisons import Example
from rlx.data.order import Stream
from rlx.jobs.scorers.scorer import Found


class FeatureCache:
    """A row is always computed among the rows that the stream first showed it with.

    Rounding depends on a row's company, so that is what lets a resumed run find the same bits.
    """

    def __init__(
        self,
        stream: Stream,
        block: int,
        read: Callable[[Sequence[int]], Prompts],
        compute: Callable[[Sequence[Example], int], Found],
    ) -> None:
        self._stream, self._block, self._read, self._compute = stream, block, read, compute
        self._homes: dict[int, int] = {}  # Each row's first block, as far as `_walked`.
        self._walked = 0
        self._known: dict[int, Found] = {}

    def of(self, batch: Prompts) -> Found:
        rows = list(map(self._row, batch.indices))
        size = stacking.group_size(batch.examples)

        def widened(name: str, x: np.ndarray) -> np.ndarray:
            missing = 0 if name == "prompt" else size - len(x)
            return np.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1)) if missing else x

        return {name: np.stack([widened(name, row[name]) for row in rows]) for name in rows[0]}

    def _row(self, index: int) -> Found:
        while index not in self._homes:
            self._homes.setdefault(self._stream.index(self._walked), self._walked // self._block)
            self._walked += 1
        if index not in self._known:
            self._fill(self._homes[index])
        return self._known[index]

    def _fill(self, block: int) -> None:
        positions = range(block * self._block, (block + 1) * self._block)
        indices = dict.fromkeys(map(self._stream.index, positions))
        rows = self._read([n for n in indices if self._homes.setdefault(n, block) == block])
        examples = rows.examples + [Example()] * (self._block - len(rows.examples))
        found = self._compute(examples, stacking.group_size(examples))
        for b, (index, example) in enumerate(zip(rows.indices, examples, strict=False)):
            count = len(example.completions)
            own = {name: x[b] if name == "prompt" else x[b, :count] for name, x in found.items()}
            self._known[index] = {name: x.copy() for name, x in own.items()}
