"""SQL over two small tables: `a x>3` is answered by `SELECT a FROM t,u WHERE i=j AND x>3`.

The table t has the columns i, a, b and c, and u has j, x and y. A question names the column to
show and a condition. It needs the join if they lie in different tables.
"""

import contextlib
import os
import random
import sqlite3
import tempfile
from pathlib import Path

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.problems import below
from rlx.testbed.slots import fillings, with_slips

TABLES = {"t": "iabc", "u": "jxy"}
SLOTS = ("abcxy", "abcxy", "<=>", "12345678")


def questions(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.2) -> list[Row]:
    """In a demonstration, each column, the comparison and the number is wrong by `slips`."""
    database = _write_database()
    return [
        {
            "prompt": "{} {}{}{}".format(*asked),
            "completion": _query(*with_slips(asked, SLOTS, slips, rng)),
            "query": _query(*asked),
            "database": database,
        }
        for asked, rng in fillings(part, count, SLOTS)
    ]


def _query(shown: str, tested: str, comparison: str, number: str) -> str:
    tables = [name for name, columns in TABLES.items() if {shown, tested} & set(columns)]
    join = "i=j AND " if len(tables) > 1 else ""
    return f"SELECT {shown} FROM {','.join(tables)} WHERE {join}{tested}{comparison}{number}"


def _write_database() -> str:
    """Each column holds every digit twice, so no question has an empty answer.

    The path never changes, since it is part of the rows, by which a run knows its data.
    """
    path = Path(tempfile.gettempdir(), f"rlx-testbed-{os.getuid()}.sqlite")
    rng = random.Random("tables")
    with tempfile.TemporaryDirectory(prefix="rlx-") as folder:
        draft = Path(folder, path.name)
        with contextlib.closing(sqlite3.connect(draft)) as connection, connection:
            for table, names in TABLES.items():
                columns = [list(range(20)), *(_shuffled_digits(rng) for _ in names[1:])]
                connection.execute(f"CREATE TABLE {table} ({', '.join(names)})")
                insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})"
                connection.executemany(insert, zip(*columns, strict=True))
        draft.replace(path)  # In one move, for another run may be reading it.
    return str(path)


def _shuffled_digits(rng: random.Random) -> list[int]:
    left = [*range(10), *range(10)]
    return [left.pop(below(rng, len(left))) for _ in range(20)]
