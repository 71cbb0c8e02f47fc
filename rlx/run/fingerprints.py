"""Noticing that a user's function has been edited, which its name in a config does not show."""

import ast
import hashlib
import importlib
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlx.config.components import sections_in
from rlx.errors import InputError

_SHIPPED = ("rlx.experiments.", "rlx.configs.")
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_PARSING = threading.Lock()  # Python 3.11 can fail when two threads build syntax trees at once.


def fingerprint_code(config: Any) -> dict[str, str]:
    """By reference, a fingerprint of each function that a dumped config takes from the user."""
    return {text: fingerprint(text) for text in _references(config)}


def fingerprint(reference: str) -> str:
    """Covers the function and what it uses of its own file, without comments and docstrings."""
    file, name = _own_file(reference), reference.rpartition(":")[2].partition(".")[0]
    try:
        with _PARSING:
            tree = ast.parse(Path(file or "").read_bytes())
    except (OSError, SyntaxError) as error:
        raise InputError(f"{file} cannot be read: {error}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    wanted, used = {name}, list[ast.stmt]()
    while found := [s for s in tree.body if s not in used and wanted & _defined_by(s)]:
        used += found
        wanted |= {n.id for s in found for n in ast.walk(s) if isinstance(n, ast.Name)}
    return hashlib.sha256(ascii(_shape(used)).encode()).hexdigest()[:16]


def _shape(node: Any) -> Any:
    """A syntax tree as plain values. `ast.dump` and `ast.unparse` differ between Pythons."""
    if isinstance(node, list):
        return list(map(_shape, node))
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _shape(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, sorted(f for f in fields.items() if f[1] not in (None, []))]


def _own_file(reference: str) -> str | None:
    """The function's file, unless it belongs to rlx's core or to an installed package."""
    place = reference.rpartition(":")[0]
    if place.endswith(".py"):
        return place
    file = getattr(importlib.import_module(place), "__file__", None)
    is_core = place.partition(".")[0] == "rlx" and not place.startswith(_SHIPPED)
    if not file or not file.endswith(".py") or is_core:
        return None
    return None if any(map(Path(file).is_relative_to, _INSTALLED)) else file


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _references(config: Any) -> Iterator[str]:
    for node in sections_in(config):
        for text in (node.get("fn"), node.get("job")):
            if isinstance(text, str) and ":" in text and _own_file(text):
                yield text
