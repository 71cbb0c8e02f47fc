"""Reading the rows on which a reward is examined."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rlx import data
from rlx.data import files
from rlx.data.columns import column_name, lookup, with_plain_names
from rlx.data.image_rows import prompt_from
from rlx.data.prompts import PROMPT_COLUMNS
from rlx.data.rows import Record, Row, Rows, StoredRows
from rlx.data.templates import Template
from rlx.errors import InputError
from rlx.run.rating.names import training_file

Source: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

# The benchmarks that come as folders, by the files that make them up.
_PARTS = (
    r"(^|/)total_dataset\.\w+$",
    r"(^|/)(Natural|Neighbor|GPTInst|GPTOut|Manual)/dataset\.\w+$",
    r"(^|/)mrm_(easy|hard)/[^/]+/(train|test)\.\w+$",
)
_SPLITS = r"(^|/)(gsm8k|math|olympiadbench|omnimath)\.\w+$"  # ProcessBench's, but common names.


def open_rows(source: Source) -> Rows:
    """The rows of a file, or those given, with column names as a file's would be read."""
    if isinstance(source, str | os.PathLike):
        return data.read(os.fspath(source))
    if isinstance(source, StoredRows):
        return source
    rows = list(source)
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("The data should be a path, or one or more rows that are each a dict.")
    return [with_plain_names(dict(row)) for row in rows]


def reshaping(
    columns: Mapping[str, str] | None, template: str | None, reward: str = ""
) -> Callable[[Row], Row]:
    """Gives a row further names for its `columns`, and the `template`'s prompt.

    If `reward` is a run, its own columns and template supply what the row still lacks.
    """
    form, trained = None if template is None else Template(template), training_file(reward)
    own_form = Template(trained["template"]) if trained.get("template") and not form else None

    def reshaped(row: Row) -> Row:
        row = row | {column_name(new): lookup(row, old) for new, old in (columns or {}).items()}
        for new, old in (trained.get("columns") or {}).items():
            with contextlib.suppress(InputError):  # Another file may be laid out otherwise.
                row.setdefault(column_name(new), lookup(row, old))
        if own_form and not row.keys() & {*PROMPT_COLUMNS}:
            with contextlib.suppress(InputError):
                row["prompt"] = prompt_from(own_form, row)
        return row | {"prompt": prompt_from(form, row)} if form else row

    return reshaped


def read_records(
    source: Source,
    limit: int | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    reward: str = "",
) -> list[Record]:
    """The reshaped rows with their places. Of a benchmark's folder, only its own files are read."""
    reshaped, records = reshaping(columns, template, reward), []
    parts: Sequence[Source] = _benchmark_files(source)
    for place, row in at_most(limit, *map(open_rows, parts or [source])):
        with blaming(place):
            records.append((place, reshaped(row)))
    return records


def _benchmark_files(source: Source) -> list[str]:
    inside = files.under(os.fspath(source)) if isinstance(source, str | os.PathLike) else []
    for part in _PARTS:
        if found := [name for name in inside if re.search(part, name)]:
            return found
    return [name for name in inside if re.search(_SPLITS, name) and "steps" in data.read(name)[0]]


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
