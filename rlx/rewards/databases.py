"""Reading SQLite files within limits, and randomised copies of them."""

import contextlib
import functools
import os
import random
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlx.errors import InputError

Table = list[tuple[Any, ...]]
"""The rows that a query gives."""

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_VALUE_BYTES, _RESULT_BYTES, _HEAP_BYTES = 2**24, 2**28, 2**30
_VARIANT_ROWS = 5000


@contextlib.contextmanager
def connect(database: str, variant: int | None = None) -> Iterator[sqlite3.Connection]:
    """A connection that can only read: to the file, or to its randomised copy `variant`."""
    if not isinstance(database, str | os.PathLike) or not os.path.isfile(
        os.path.expanduser(database)
    ):
        raise InputError(f"there is no database file {database!r:.200}.")
    file = Path(database).expanduser().resolve()
    address = f"{file.as_uri()}?mode=ro"
    opened = sqlite3.connect(address if variant is None else ":memory:", uri=True)
    with contextlib.closing(opened) as connection:
        if variant is not None:
            connection.deserialize(_variant(address, file.stat().st_mtime_ns, variant))
        connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _VALUE_BYTES)
        connection.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
        connection.execute("PRAGMA temp_store = MEMORY")  # A huge sort must not fill the disk.
        # A read-only database would still allow ATTACH and VACUUM INTO, which write files.
        connection.set_authorizer(only_reading)
        yield connection


def only_reading(action: int, *_: Any) -> int:
    return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY


@functools.lru_cache(64)
def _variant(address: str, modified: int, seed: int) -> bytes:
    """The first rows of each table, randomised, with the columns' types and no constraint."""
    rng = random.Random(f"variant:{seed}")
    listing = "SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    with (
        contextlib.closing(sqlite3.connect(address, uri=True)) as source,
        contextlib.closing(sqlite3.connect(":memory:")) as copy,
    ):
        source.text_factory = lambda data: data.decode(errors="replace")
        for kind, name, definition in source.execute(listing).fetchall():
            if kind == "view":
                copy.execute(definition)
            elif kind == "table":
                about = "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1"
                fields = [" ".join(map(_quoted, each)) for each in source.execute(about, [name])]
                copy.execute(f"CREATE TABLE {_quoted(name)} ({', '.join(fields)})")
                rows = source.execute(f"SELECT * FROM {_quoted(name)}").fetchmany(_VARIANT_ROWS)
                columns = [sorted(x, key=lambda _: rng.random()) for x in zip(*rows, strict=True)]
                insert = f"INSERT INTO {_quoted(name)} VALUES ({', '.join('?' * len(fields))})"
                copy.executemany(insert, list(zip(*columns, strict=True))[len(rows) // 5 :])
        copy.commit()
        return copy.serialize()


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def set_deadline(connection: sqlite3.Connection, seconds: float) -> None:
    """Interrupts whatever the connection is still running after `seconds` from now."""
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)


def fetch(connection: sqlite3.Connection, query: str, max_rows: int) -> tuple[int, Table]:
    """The number of columns that a query gives, and its rows.

    Floats are rounded, since the order of a sum must not count.
    """
    rows: Table = []
    size = 0
    with contextlib.closing(connection.execute(query)) as cursor:
        for row in cursor:
            size += sum(len(value) for value in row if isinstance(value, str | bytes))
            if len(rows) == max_rows or size > _RESULT_BYTES:
                raise ValueError(f"the query gives over {max_rows} rows or {_RESULT_BYTES} bytes")
            rows.append(tuple(map(_rounded, row)))
        return len(cursor.description or ()), rows


def _rounded(value: Any) -> Any:
    return float(f"{value:.12g}") if isinstance(value, float) and not value.is_integer() else value
