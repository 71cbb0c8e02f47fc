"""Rows from CSV and TSV. Every cell stays text, so that an answer such as 007 is kept."""

import contextlib
import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rlx.data.columns import column_name, underscored
from rlx.data.rows import Record
from rlx.data.text import MAX_ROW_CHARACTERS, Text, too_long
from rlx.errors import InputError

_log = logging.getLogger(__name__)
_SAMPLE_LINES = 100
_MAX_TITLE_ROWS = 10


class _Line(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str


def csv_records(text: Text, expected: Collection[str]) -> Iterator[Record]:
    """`expected` are likely column names, which tell the header from a title above it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = text.lines()
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    # The order settles a tie, as in a file with one column.
    delimiters = "\t,;|" if ".tsv" in text.name.lower() else ",\t;|"
    header = _find_header(sample, delimiters, expected)
    if header is None:
        return
    for number, line in enumerate(sample[: header.line - 1], 1):
        if title := line.strip(f"{header.delimiter} \n"):
            _log.warning("%s: skipped %r, a title above the header.", text.place(number), title)
    table = _table(text, itertools.chain(sample[header.line - 1 :], lines), header)
    place, written = next(table)
    names = _names(written, place)
    for place, cells in table:
        if not "".join(cells).strip():
            continue
        if cells[0].removeprefix("\ufeff") == written[0] and cells[1:] == written[1:]:
            _log.warning("%s: skipped a repeat of the header.", place)
            continue
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            fix = f"Put quotes around a cell that holds {header.delimiter!r} or a line break."
            raise InputError(
                f"{place}: the header names {len(names)} columns, but this row has "
                f"{len(cells)}. {fix}"
            )
        yield place, dict(zip(names, cells, strict=False))


def _table(text: Text, lines: Iterable[str], header: _Line) -> Iterator[tuple[str, list[str]]]:
    """The cells of each row from the header on, with the place where the row starts."""
    start, size = header.line, 0

    def within_limit() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise too_long(text.place(start))
            yield line

    # A space after each delimiter is the file's style only if the header has it too.
    spaced = any(cell.startswith(" ") for cell in header.cells)
    reader = csv.reader(
        within_limit(), delimiter=header.delimiter, skipinitialspace=spaced, strict=True
    )
    try:
        for cells in reader:
            yield text.place(start), cells
            start, size = header.line + reader.line_num, 0
    except csv.Error:
        raise InputError(
            f"{text.place(start)}: a quote opens a cell in this row but does not close it. Put "
            'quotes around the whole cell, and write a quote inside it twice ("").'
        ) from None


def _names(cells: list[str], place: str) -> list[str]:
    """Spreadsheets pad rows with empty cells, and pandas leaves its index column unnamed."""
    names = [cell.strip() for cell in cells]
    while not names[-1]:
        names.pop()
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{place}: the header has {uses} columns called {name!r}. Rename one.")
    return names


def _find_header(sample: list[str], delimiters: str, expected: Collection[str]) -> _Line | None:
    """The row with the most expected names, or else the first that is as wide as the table."""
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0])):  # Excel's hint.
        sample, delimiters = ["\n", *sample[1:]], declared[1]
    tables = [rows for delimiter in delimiters if (rows := _filled_rows(sample, delimiter))]
    if not tables:
        return None
    widest = _first_wide_row(max(tables, key=_regularity))

    def evidence(row: _Line) -> tuple[int, bool, int, bool]:
        names = sum(column_name(c) in expected or underscored(c) in expected for c in row.cells)
        # One such word below a plausible header is data, unless an empty row sets it apart.
        if names == 1 and row.line > widest.line and re.search(r"\w", sample[row.line - 2]):
            names = 0
        is_lone_title = _filled(row) == 1 and _filled(widest) > 1
        return names, not is_lone_title, -row.line, row == widest

    best = max((row for table in tables for row in table[: _MAX_TITLE_ROWS + 1]), key=evidence)
    return best if evidence(best)[0] else widest


def _first_wide_row(table: list[_Line]) -> _Line:
    usual = Counter(map(_filled, table)).most_common(1)[0][0]
    enough = max(usual - 1, min(usual, 2))  # One column may have no name.
    return next((row for row in table[: _MAX_TITLE_ROWS + 1] if _filled(row) >= enough), table[0])


def _regularity(table: list[_Line]) -> float:
    """The share of rows that have the usual number of cells, if that is more than one."""
    width, rows = Counter(len(row.cells) for row in table).most_common(1)[0]
    return rows / len(table) if width > 1 else 0.0


def _filled(row: _Line) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _filled_rows(sample: list[str], delimiter: str) -> list[_Line]:
    reader, rows, line = csv.reader(sample, delimiter=delimiter), [], 1
    with contextlib.suppress(csv.Error):  # The real pass reports it, with its line.
        for cells in reader:
            rows.append(_Line(line, cells, delimiter))
            line = reader.line_num + 1
    return [row for row in rows if _filled(row)]
