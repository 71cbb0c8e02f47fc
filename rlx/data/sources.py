"""From a location to the rows that are there."""

import os
from collections.abc import Collection, Iterator

from rlx.data import files, hubs
from rlx.data.columns import USUAL_COLUMNS, column_name, with_plain_names
from rlx.data.formats import file_records
from rlx.data.image_rows import beside
from rlx.data.rows import Record, StoredRows
from rlx.errors import InputError


def read(location: str, split: str | None = None, encoding: str | None = None) -> StoredRows:
    """The rows at `location` as they are, except that column names are trimmed and lower-case.

    A location is a file, glob or folder, local or `gs://`; or `hf:name[:config]`; or `tfds:name`.
    A split is named by `split` or by ending the location with `@test`.
    """
    found = records(location, split, encoding)
    return StoredRows((place, beside(os.fspath(location), row)) for place, row in found)


def records(
    location: str, split: str | None, encoding: str | None, expected: Collection[str] = ()
) -> Iterator[Record]:
    """Every row at `location`, in order. `expected` are columns that the caller will ask for."""
    names = {column_name(name) for name in (*USUAL_COLUMNS, *expected)}
    location, split = _take_split(os.fspath(location), split)
    place = None
    try:
        for place, row in _records(location, split, encoding, names):
            yield place, with_plain_names(row)
    except Exception as error:
        # A bucket's refusals, such as expired credentials, are not all OSErrors.
        if isinstance(error, OSError) or type(error).__module__.startswith(("gcsfs", "google")):
            raise InputError(f"{location} cannot be read: {error}") from error
        raise
    if place is None:
        raise InputError(f"{location} has no rows.")


def _records(
    location: str, split: str | None, encoding: str | None, expected: Collection[str]
) -> Iterator[Record]:
    if location.startswith("hf:") and not location.startswith("hf://"):
        yield from hubs.hugging_face(location, split)
    elif location.startswith("tfds:"):
        yield from hubs.tfds(location, split)
    elif files.holds(location, "state.json") or files.holds(location, "dataset_dict.json"):
        yield from hubs.saved_hugging_face(location, split)
    else:
        for name in files.find(location, split):
            with files.open_file(name) as file:
                yield from file_records(file, name, encoding, expected)


def _take_split(location: str, split: str | None) -> tuple[str, str | None]:
    if not location.strip():
        raise InputError("The data has no path. Name a file, a folder, hf:name or tfds:name.")
    rest, _, named = location.rpartition("@")
    if not rest or not named or "/" in named or "." in named or os.path.exists(location):
        return location, split
    if split not in (None, named):
        raise InputError(f"{location} names the split {named!r}, but `split` is {split!r}.")
    return rest, named
