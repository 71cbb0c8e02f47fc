"""The verifiers for SQL queries."""

import collections
import itertools
import re
import sqlite3
from collections.abc import Callable
from typing import Any

from rlx.errors import InputError
from rlx.rewards.databases import Table, connect, fetch, only_reading, set_deadline
from rlx.rewards.extraction import code_blocks
from rlx.rewards.protocol import checked_by
from rlx.sandbox import worker

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/"""
_TOKEN = re.compile(rf"{_QUOTED}|\w+|[();]", re.DOTALL)


def _check_query(query: str, database: str) -> None:
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"`query` should be the reference SQL, not {query!r}.")
    try:
        with connect(database) as connection:
            connection.execute(f"EXPLAIN {query}")
    except sqlite3.Error as error:
        raise InputError(f"the reference query does not run on {database}: {error}.") from None


def _check_options(seconds: float | None, max_rows: int) -> None:
    if (seconds is not None and seconds <= 0) or max_rows < 1:
        raise InputError("`seconds` and `max_rows` must be above 0.")


@checked_by(_check_options, _check_query)
def sql(
    completion: str,
    query: str,
    database: str,
    *,
    seconds: float | None = None,
    max_rows: int = 100_000,
) -> float:
    """1 if the SQL gives the same rows as `query` on the SQLite file `database`.

    Their order counts only as far as `query` fixes it. The database is opened read-only.
    `seconds` is by default the grader's timeout.

    Rows are compared with their duplicates, columns in order, and floats to 12 digits. Every SQL
    block in the reply must match. A `query` that gives over `max_rows` rows is a grader failure.
    """
    with connect(database) as connection:
        return _agreement(connection, completion, query, seconds or worker.timeout(), max_rows)


def _agreement(
    connection: sqlite3.Connection, completion: str, query: str, seconds: float, max_rows: int
) -> float:
    with worker.untimed(3 * seconds):
        set_deadline(connection, seconds)
        width, expected = fetch(connection, query, max_rows)
        set_deadline(connection, 2 * seconds)
        ends = _ends_of_ties(connection, query, width, len(expected))

    def matches(columns: int, rows: Table) -> float:
        return float(columns == width and _same(rows, expected, ends))

    return _lowest_score(connection, completion, matches, seconds, len(expected))


def _check_variants(variants: int) -> None:
    if variants < 1:
        raise InputError(f"`variants` must be at least 1, not {variants}.")


@checked_by(_check_options, _check_variants, _check_query)
def sql_equivalent(
    completion: str,
    query: str,
    database: str,
    *,
    variants: int = 3,
    seconds: float | None = None,
    max_rows: int = 100_000,
) -> float:
    """1 if the SQL agrees with `query` on the database, and on randomised `variants` of it.

    In a variant each column is shuffled on its own, and a fifth of the rows is left out. So few
    queries that are right by luck pass, and nor does one that relies on a foreign key.

    A variant takes each table's first 5,000 rows.
    """
    seconds = seconds or worker.timeout()
    for variant in (None, *range(variants)):
        with connect(database, variant) as connection:
            if not _agreement(connection, completion, query, seconds, max_rows):
                return 0.0
    return 1.0


@checked_by(_check_options, _check_query)
def sql_schema(
    completion: str,
    query: str,
    database: str,
    *,
    seconds: float | None = None,
    max_rows: int = 100_000,
) -> float:
    """The F1 of the tables and columns that the SQL reads, against those that `query` reads.

    SQLite itself names them, so aliases and `*` are resolved. A query that fails scores 0.
    """
    read: set[tuple[str, str]] = set()

    def note(action: int, table: Any, column: Any, *_: Any) -> int:
        if action == sqlite3.SQLITE_READ:
            read.update({(table.lower(), ""), (table.lower(), column.lower())})
        return only_reading(action)

    def f1(*_: Any) -> float:
        shared, total = len(read & wanted), len(read) + len(wanted)
        read.clear()
        return 2 * shared / total if total else 1.0

    with connect(database) as connection:
        connection.set_authorizer(note)
        connection.execute(f"EXPLAIN {query}").close()
        wanted = set(read)
        read.clear()
        return _lowest_score(connection, completion, f1, seconds or worker.timeout(), max_rows)


def _check_floor(floor: float) -> None:
    if not 0 <= floor <= 1:
        raise InputError(f"`floor` must be from 0 to 1, not {floor}.")


@checked_by(_check_options, _check_floor, _check_query)
def sql_overlap(
    completion: str,
    query: str,
    database: str,
    *,
    floor: float = 0.0,
    seconds: float | None = None,
    max_rows: int = 100_000,
) -> float:
    """Partial credit for SQL: the mean of cell precision, cell recall and the ratio of row counts.

    A query that runs scores at least `floor`. One that fails, or gives over `max_rows` rows,
    scores 0. Where a value stands does not count, so a wrong result can score 1.

    Two empty results score 1, and any query with the right number of rows at least 1/3.
    """
    seconds = seconds or worker.timeout()
    with connect(database) as connection:
        with worker.untimed(seconds):
            set_deadline(connection, seconds)
            _, expected = fetch(connection, query, max_rows)

        def overlap(_: int, rows: Table) -> float:
            return max(_overlap(rows, expected), floor)

        return _lowest_score(connection, completion, overlap, seconds, max_rows)


def _overlap(rows: Table, expected: Table) -> float:
    if not rows or not expected:
        return float(rows == expected)
    given, wanted = (set(itertools.chain.from_iterable(table)) for table in (rows, expected))
    shared = len(given & wanted)
    fewer, more = sorted((len(rows), len(expected)))
    return (shared / len(given) + shared / len(wanted) + fewer / more) / 3


def _lowest_score(
    connection: sqlite3.Connection,
    completion: str,
    score: Callable[[int, Table], float],
    seconds: float,
    max_rows: int,
) -> float:
    """Of the reply's SQL blocks, so that offering several gains nothing."""
    lowest = 1.0
    # The deadline is checked between SQLite's steps, and one step can be long.
    with worker.blame_input(seconds + 1):
        set_deadline(connection, seconds)
        for candidate in dict.fromkeys(code_blocks(completion, ("sql", "sqlite"))):
            try:
                columns, rows = fetch(connection, candidate, max_rows)
            except (sqlite3.Error, ValueError, MemoryError):
                return 0.0
            # SQLite runs an empty text or a comment too, but that gives no columns.
            lowest = min(lowest, score(columns, rows) if columns else 0.0)
            if not lowest:
                break
    return lowest


def _same(rows: Table, expected: Table, ends: list[int]) -> bool:
    return len(rows) == len(expected) and all(
        collections.Counter(rows[start:end]) == collections.Counter(expected[start:end])
        for start, end in itertools.pairwise([0, *ends])
    )


def _ends_of_ties(connection: sqlite3.Connection, query: str, width: int, count: int) -> list[int]:
    """Where each run of rows ends whose order `query` leaves open.

    The query is run with its ties broken upwards and downwards. A run ends wherever both have
    given the same rows so far.
    """
    end = _end_of_ordering(query)
    if end is None or count < 2:
        return [count]
    upwards, downwards = (
        fetch(connection, f"{query[:end]}\n{keys} {query[end:]}", count)[1]
        for way in ("ASC", "DESC")
        for keys in ["".join(f", {column + 1} {way}" for column in range(width))]
    )
    ends: list[int] = []
    balance: collections.Counter[tuple[Any, ...]] = collections.Counter()
    for position, pair in enumerate(zip(upwards, downwards, strict=True), 1):
        for row, change in zip(pair, (1, -1), strict=True):
            balance[row] += change
            if not balance[row]:
                del balance[row]
        if not balance:
            ends.append(position)
    return [*ends, count]


def _end_of_ordering(query: str) -> int | None:
    """Where the ORDER BY of the outermost query ends, if it has one."""
    depth, ordered = 0, False
    for token in _TOKEN.finditer(query):
        word = token[0].upper()
        depth += (word == "(") - (word == ")")
        if depth == 0 and ordered and word in ("LIMIT", ";"):
            return token.start()
        ordered |= depth == 0 and word == "ORDER"
    return len(query) if ordered else None
