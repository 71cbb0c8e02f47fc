"""Running rows through data steps, so that an error still names the row that caused it."""

from collections.abc import Iterable, Iterator, Sized

from rlx.config import Component
from rlx.data.rows import Record, Row, Rows, StoredRows, locate
from rlx.errors import InputError, RunError

# A row's place is a column while it is in the pipeline, so that those made from it inherit it. The
# name is like no other, or it would be suggested for a misspelt one.
_PLACE = "\0"


class _PlacedError(InputError):
    """It already names its row and step."""


def pipeline(source: Component, steps: dict[str, Component]) -> StoredRows:
    """The rows of `source` after each of the `steps`, which are a `chain(...)`.

    A mixture's rows are taken end to end, without its weights. To keep those, mix pipelines.
    """
    source.check_call("The pipeline's source")
    rows = with_places(source())
    for name, step in steps.items():
        step.check_call(f"The data step {name!r}", "rows")
        rows = _through(name, step, rows)

    def records() -> Iterator[Record]:
        for row in rows:
            yield row[_PLACE], without_place(row)

    return StoredRows(records())


def without_place(row: Row) -> Row:
    return {name: value for name, value in row.items() if name != _PLACE}


def with_places(rows: Rows) -> Iterator[Row]:
    if not isinstance(rows, Sized):
        raise InputError(f"A source gave a {type(rows).__name__}, not a list of rows.")
    return (rows[index] | {_PLACE: locate(rows, index)} for index in range(len(rows)))


def _through(name: str, step: Component, rows: Iterator[Row]) -> Iterator[Row]:
    place, made = None, 0

    def watched() -> Iterator[Row]:
        nonlocal place
        try:
            for row in rows:
                place = row[_PLACE]
                yield row
        except InputError as error:
            raise _PlacedError(str(error)) from None
        place = None

    try:
        if not isinstance(found := step(watched()), Iterable):
            raise InputError(f"it should yield rows, but returned {found!r:.60}.")
        for made, row in enumerate(found, start=1):
            if not isinstance(row, dict):
                raise InputError(f"it should yield rows, not {row!r:.60}.")
            yield {_PLACE: place or f"row {made} of the data step {name!r}"} | row
    except (_PlacedError, RunError):
        raise
    except Exception as error:
        where, is_ours = f"{place}: in" if place else "In", isinstance(error, InputError)
        message = str(error) if is_ours else f"{type(error).__name__}: {error}"
        message = message.replace(f", {_PLACE}", "").replace(f"{_PLACE}, ", "")
        raise InputError(f"{where} the data step {name!r}: {message}") from error
    if not made:
        raise InputError(f"The data step {name!r} leaves no row.")
