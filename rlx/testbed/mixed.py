"""Two tasks in one: sums, which a rule may check, and sorting, which plays an open-ended task."""

from pydantic import PositiveInt

from rlx.data.rows import Part, Row
from rlx.testbed.ordering import sorting
from rlx.testbed.running_sums import sums


def sums_and_sorting(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """In turns, with the `source` `verifiable` or `open`. `quality` is the gold score of both."""
    half = (count + 1) // 2
    pairs = zip(sums(part, half), sorting(part, half), strict=True)
    both = [(a | {"source": "verifiable"}, b | {"source": "open"}) for a, b in pairs]
    return [row for pair in both for row in pair][:count]
