"""Reading the rows on which a reward is examined."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import numpy as np

from rlx import data
from rlx.data import files
from rlx.data.columns import column_name, lookup
from rlx.data.image_rows import placeholders
from rlx.data.rows import Record, Rows
from rlx.data.templates import Template
from rlx.errors import InputError

# The benchmarks that come as folders, by the files that make them up.
_PARTS = (
    r"(^|/)total_dataset\.\w+$",
    r"(^|/)(Natural|Neighbor|GPTInst|GPTOut|Manual)/dataset\.\w+$",
    r"(^|/)mrm_(easy|hard)/[^/]+/(train|test)\.\w+$",
)
_SPLITS = r"(^|/)(gsm8k|math|olympiadbench|omnimath)\.\w+$"  # ProcessBench's, but common names.


def read_given(
    file: str,
    limit: int | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
) -> list[Record]:
    """The rows with their places, with further names for `columns`, and the `template`'s prompt."""
    inside, form = files.under(file), None if template is None else Template(template)
    parts = [[name for name in inside if re.search(part, name)] for part in _PARTS]
    parts.append([n for n in inside if re.search(_SPLITS, n) and "steps" in data.read(n)[0]])
    records = at_most(limit, *map(data.read, next(filter(None, parts), [file])))
    for place, row in records:
        with blaming(place):
            row |= {column_name(n): lookup(row, old) for n, old in (columns or {}).items()}
            row |= {"prompt": form.fill(row | placeholders(row))} if form else {}
    return records


def at_most(limit: int | None, *sources: Rows) -> list[Record]:
    """All the rows, or a fixed random choice of them."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit should be at least 1 row, not {limit}.")
    every = [(rows, index) for rows in sources for index in range(len(rows))]
    chosen = (every[n] for n in sorted(np.random.RandomState(0).permutation(len(every))[:limit]))
    return [(data.locate(rows, index), dict(rows[index])) for rows, index in chosen]


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
