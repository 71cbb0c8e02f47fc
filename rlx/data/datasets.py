"""Data sets whose rows need more than `load`: a database, an answer file, a run or reshaping."""

import ast
import contextlib
import itertools
import logging
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from rlx.data.columns import as_text, lookup, structured
from rlx.data.labels import listed, unlabelled
from rlx.data.loading import load
from rlx.data.pairs import vote
from rlx.data.rows import Part, Record, Row, StoredRows
from rlx.data.sources import read
from rlx.data.templates import Template
from rlx.errors import InputError
from rlx.sandbox.anchors import with_anchors
from rlx.sandbox.tracing import traces

__all__ = ["bfcl", "qa_feedback", "spider", "traced_programs"]

logger = logging.getLogger("rlx")

T = TypeVar("T")

# Those with one turn, Python's types, and no system message of their own.
BFCL_CATEGORIES = ("simple_python", "simple", "multiple", "parallel", "irrelevance")


def spider(folder: str, template: str, part: Part = "train", held_out: float = 0.2) -> StoredRows:
    """Spider's questions, with the columns `database` and `schema`.

    The databases are at `database/<db_id>/<db_id>.sqlite`. If there is a train_spider.json,
    dev.json is held out. Otherwise a share of dev.json's databases is.
    """
    root, form = _local_folder(folder), Template(template)
    if (root / "train_spider.json").is_file():
        rows = read(str(root / ("train_spider.json" if part == "train" else "dev.json")))
    else:
        rows = load(str(root / "dev.json"), template="{db_id}", held_out=held_out, part=part)
    schemas: dict[Path, str] = {}

    def complete(row: Row) -> Row:
        name = as_text(lookup(row, "db_id"))
        database = root / "database" / name / f"{name}.sqlite"
        if database not in schemas:
            schemas[database] = _schema(database)
        row = row | {"database": str(database), "schema": schemas[database]}
        return row | {"prompt": form.fill(row)}

    return StoredRows(_each(rows, complete))


def _schema(database: Path) -> str:
    """A line `table(column, ...)` for each table. Whole definitions would triple the prompt."""
    if not database.is_file():
        raise InputError(f"there is no database file {database}.")
    listing = (
        "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
        "WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"
    )
    tables: dict[str, list[str]] = {}
    try:
        address = f"{database.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            for table, column in connection.execute(listing):
                tables.setdefault(_quoted(table), []).append(_quoted(column))
    except sqlite3.Error as error:
        raise InputError(f"{database} cannot be read: {error}.") from None
    return "\n".join(f"{table}({', '.join(columns)})" for table, columns in tables.items())


def _quoted(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))


def bfcl(folder: str, template: str, part: Part = "train", held_out: float = 0.2) -> StoredRows:
    """The rows of the files `BFCL_v*_<category>.json`, with their `calls` from possible_answer/.

    A share of each category is held out. In `irrelevance` the right reply makes no call.
    """
    root = _local_folder(folder)
    files = [file for name in BFCL_CATEGORIES for file in sorted(root.glob(f"BFCL_v?_{name}.json"))]
    if not files:
        raise InputError(f"{folder} has no file such as BFCL_v4_simple_python.json.")

    def records(file: Path) -> Iterator[Record]:
        rows = load(str(file), template=template, held_out=held_out, part=part)
        if file.stem.endswith("irrelevance"):
            return _each(rows, lambda row: row | {"calls": []})
        path = root / "possible_answer" / file.name
        pairs = _each(read(str(path)), lambda row: (lookup(row, "id"), lookup(row, "ground_truth")))
        answers = dict(pair for _, pair in pairs)

        def complete(row: Row) -> Row:
            if (key := lookup(row, "id")) not in answers:
                raise InputError(f"{path} has no answer with the id {key!r}.")
            return row | {"calls": answers[key]}

        return _each(rows, complete)

    return StoredRows(record for file in files for record in records(file))


def qa_feedback(
    path: str, template: str, part: Part = "train", held_out: float = 0.2
) -> StoredRows:
    """A row for each question of QA-Feedback, with four `completions` and six `comparisons`."""

    def complete(row: Row) -> Row:
        pairs = itertools.combinations(range(4), 2)
        chances = (
            vote(label, "preference", "1", "2", "0") for label in listed(row, "preference", 6)
        )
        return unlabelled(row) | {
            "completions": [as_text(lookup(row, f"prediction {n}")) for n in range(1, 5)],
            "comparisons": [[i, j, p] for (i, j), p in zip(pairs, chances, strict=True)],
        }

    return StoredRows(_each(load(path, template=template, held_out=held_out, part=part), complete))


def traced_programs(
    path: str,
    template: str,
    part: Part = "train",
    held_out: float = 0.2,
    anchors: int = 10,
    allow_unisolated: bool = False,
) -> StoredRows:
    """A row for each call that `test_list` makes of `code`, as in MBPP, traced in the sandbox.

    The columns are `program`, with its anchors, `call`, the printed `states`, and the `answer`.
    A call is left out unless it prints 1 to `anchors` lines that could be predicted. A share of
    the programs is held out.

    Sets print in the order of PYTHONHASHSEED=0, which no model can know.
    """
    if anchors < 1:
        raise InputError(f"`anchors` must be at least 1, not {anchors}.")
    form = Template(template)

    def runs_of(row: Row) -> list[tuple[str, str]]:
        program = with_anchors(as_text(lookup(row, "code")), anchors)
        program = f"{program}\n{as_text(row.get('test_setup_code'))}".strip()
        return [(program, call) for call in _calls(structured(lookup(row, "test_list")))]

    rows = load(path, template="{code}", held_out=held_out, part=part)
    runs = [(place, run) for place, found in _each(rows, runs_of) for run in found]
    found = traces([run for _, run in runs], allow_unisolated=allow_unisolated)
    kept = []
    for (place, (program, call)), trace in zip(runs, found, strict=True):
        # An object without a `repr` of its own prints its address.
        if trace and 0 < len(trace.states) <= anchors and " at 0x" not in str(trace):
            row = {"program": program, "call": call, "states": trace.states, "answer": trace.result}
            kept.append((place, row | {"prompt": form.fill(row)}))
    if not kept:
        raise InputError(f"No test of {path} makes a call that can be traced.")
    logger.info(f"Keeping the traces of {len(kept)} of {len(runs)} calls in {path}.")
    return StoredRows(kept)


def _calls(tests: object) -> list[str]:
    """The `f(1)` of each `assert f(1) == 2`."""
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise InputError(f"`test_list` should be a list of assert statements, not {tests!r:.80}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = [statement for test in tests for statement in ast.parse(test.strip()).body]
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"a test is not valid Python: {error}.") from None
    checks = [statement.test for statement in statements if isinstance(statement, ast.Assert)]
    sides = [check.left if isinstance(check, ast.Compare) else check for check in checks]
    return list(dict.fromkeys(ast.unparse(side) for side in sides if isinstance(side, ast.Call)))


def _local_folder(folder: str) -> Path:
    if not folder or not Path(folder).expanduser().is_dir():
        raise InputError(f"There is no local folder {folder!r}.")
    return Path(folder).expanduser()


def _each(rows: StoredRows, make: Callable[[Row], T]) -> Iterator[tuple[str, T]]:
    """What `make` gives for each row, with the row's place, which its errors gain too."""
    for index, row in enumerate(rows):
        try:
            yield rows.locate(index), make(row)
        except InputError as error:
            raise InputError(f"{rows.locate(index)}: {error}") from None
