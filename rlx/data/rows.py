"""Rows with random access, kept on disk, that remember where they came from."""

import array
import copy
import hashlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NoReturn, Protocol, Self

from rlx.errors import RunError

Row = dict[str, Any]
"""One row of data: its columns by name."""

Part = Literal["train", "held_out"]
"""Which side of a split a data source gives."""

Record = tuple[str, Row]
"""What every reader yields: a place, such as `train.csv, line 7`, and the row found there."""


class Rows(Protocol):
    """A data set. A list of dicts is one, and each is a random-access source for Grain."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Row: ...


def locate(rows: Rows, index: int) -> str:
    """Where a row came from, for a message: its file and line, or else its number from 1."""
    return rows.locate(index) if hasattr(rows, "locate") else f"row {index + 1}"


class StoredRows:
    """Records copied to a nameless temporary file, at a cost in memory of 8 bytes a row.

    The copy gives random access to any format, compressed or remote, and keeps a run's data the
    same whatever happens to the original.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self._file = _ScratchFile()
        self._offsets = array.array("q", [0])
        digest = hashlib.sha256()
        try:
            with open(self._file.descriptor, "wb", buffering=2**20, closefd=False) as file:
                for record in records:
                    self._offsets.append(self._offsets[-1] + file.write(pickle.dumps(record)))
                    digest.update(ascii(record[1]).encode())
        except OSError as error:
            raise RunError(
                f"The data cannot be copied to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for it."
            ) from error
        self._kept: Sequence[int] = range(len(self._offsets) - 1)
        self.digest = digest.hexdigest()  # Of every row, and of any selection.

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Row:
        return self._record(index)[1]

    def __iter__(self) -> Iterator[Row]:
        return (self[index] for index in range(len(self)))

    def locate(self, index: int) -> str:
        return self._record(index)[0]

    def select(self, indices: Iterable[int]) -> Self:
        """These rows only. They share the file."""
        selection = copy.copy(self)
        selection._kept = kept = array.array("q", (self._kept[index] for index in indices))
        selection.digest = hashlib.sha256(self.digest.encode() + kept.tobytes()).hexdigest()
        return selection

    def _record(self, index: int) -> Record:
        number = self._kept[index]
        start, end = self._offsets[number : number + 2]
        # `pread` moves no shared cursor, so threads and forked processes may read at once.
        return pickle.loads(os.pread(self._file.descriptor, end - start, start))


class _ScratchFile:
    """A file without a name, so that even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self.descriptor, path = tempfile.mkstemp(prefix="rlx-rows-")
        os.unlink(path)
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("Stored rows cannot be pickled. Load them again in the other process.")
