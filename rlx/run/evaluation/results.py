"""The folder that `rlx eval` writes to."""

import os
import time
from collections.abc import Iterable
from typing import Any

from rlx import hosts
from rlx.errors import InputError
from rlx.storage import RunFolder, strict_json


def default_folder() -> str:
    """Named for the first host's time."""
    return hosts.gather(time.strftime("runs/eval-%Y%m%d-%H%M%S"))[0]


class Results:
    """Without a folder, nothing is written."""

    def __init__(self, out: str | os.PathLike[str] | None) -> None:
        self._folder = None if out is None else RunFolder(out)
        if self._folder:
            with hosts.failing_together(), self._folder.reading() as store:
                if {"samples.jsonl", "scores.jsonl", "config.json"} & set(store.children()):
                    raise InputError(
                        f"{self._folder.path} already holds results. Choose another --out."
                    )

    def write_json(self, name: str, value: Any) -> None:
        self._write(name, strict_json.encode(value, indent=2))

    def write_lines(self, name: str, lines: Iterable[Any]) -> str | None:
        """Returns the file's path."""
        self._write(name, strict_json.encode_lines(lines))
        return f"{self._folder.path}/{name}" if self._folder else None

    def _write(self, name: str, content: bytes) -> None:
        if self._folder:
            with hosts.failing_together(), self._folder.writing() as store:
                if hosts.is_leader():
                    store.write(name, content)
