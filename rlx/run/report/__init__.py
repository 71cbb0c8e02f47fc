"""`rlx report`: one offline HTML page for runs and sweeps. Nothing here imports JAX."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from etils import epath

from rlx.errors import InputError
from rlx.run.report.page import render
from rlx.run.report.reading import read
from rlx.storage import as_path, open_store
from rlx.storage.paths import is_remote

_Path: TypeAlias = str | os.PathLike[str]


def report(folders: _Path | Iterable[_Path], *, out: _Path | None = None) -> str:
    """Writes one offline HTML page for runs and sweeps, and returns its path.

    Args:
        folders: A run or sweep folder, a folder of those, or several of either.
        out: The page's file. By default report.html in the first folder.
    """
    folders = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not folders:
        raise InputError("A report needs one or more folders.")
    paths = list(dict.fromkeys(map(as_path, folders)))
    target = _default_target(paths[0]) if out is None else as_path(out)
    if target.suffix.lower() not in (".html", ".htm"):  # So a slip cannot replace a run's file.
        raise InputError(f"--out should name a file that ends in .html, not {target}.")
    page = render(read(paths))
    try:
        open_store(target.parent).write(target.name, page.encode())
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{target} cannot be written ({reason}). Choose another --out.") from None
    return os.fspath(target)


def _default_target(folder: epath.Path) -> epath.Path:
    """A browser cannot open gs://, so a bucket is treated as a read-only folder is."""
    if is_remote(folder) or not os.access(folder, os.W_OK):
        return as_path(f"./{folder.name}-report.html")
    return folder / "report.html"
