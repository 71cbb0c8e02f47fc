"""Columns: names that match in any letter case, and values that read alike in any format."""

import ast
import contextlib
import functools
import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from rlx.data.rows import Row
from rlx.errors import InputError, suggest

USUAL_COLUMNS = ("prompt", "question", "problem", "messages", "completion", "answer", "chosen")
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\})(\s+(?=['"{]))?""")


@functools.lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """The name that a column has in rows that were read: `" Answer"` becomes `"answer"`."""
    return " ".join(name.replace("\ufeff", "").split()).lower()


@functools.lru_cache(maxsize=1024)
def underscored(name: str) -> str:
    """A heading as a parameter can spell it: `"Task Text"` becomes `"task_text"`."""
    return re.sub(r"[ -]+", "_", column_name(name))


def heading_of(row: Mapping[str, Any], name: str) -> str | None:
    """The column that `name` means. Its underscores may stand for spaces and hyphens."""
    if name in row:
        return name
    if (plain := column_name(name)) in row:
        return plain
    if "_" not in plain:
        return None
    found = [heading for heading in row if underscored(str(heading)) == underscored(name)]
    if len(found) > 1:
        raise InputError(
            f"{name!r} could mean the column {' or '.join(map(repr, found))}. "
            f"Say which, as in --column {name}={found[0]!r}."
        )
    return found[0] if found else None


def with_plain_names(row: Row) -> Row:
    """`row` under `column_name`s. Names that would collide, such as `X` and `x`, are kept."""
    written = tuple(row)
    plain = _plain_names(written)
    return row if plain == written else dict(zip(plain, row.values(), strict=True))


@functools.lru_cache(maxsize=1024)
def _plain_names(names: tuple[str, ...]) -> tuple[str, ...]:
    uses = Counter(map(column_name, names))
    return tuple(column_name(name) if uses[column_name(name)] == 1 else name for name in names)


def lookup(row: Row, name: str) -> Any:
    """A column's value. Dots reach into nested values: `choices.0.text`."""
    if (heading := heading_of(row, name)) is not None:
        return row[heading]
    head, dot, rest = name.partition(".")
    if not dot:
        raise InputError(f"there is no column {name!r}. {suggest(column_name(name), row)}")
    inner = lookup(row, head)
    if isinstance(inner, list):
        inner = {str(index): value for index, value in enumerate(inner)}
    if not isinstance(inner, dict):
        raise InputError(f"there is no column {name!r}: {head!r} has nothing under it.")
    return lookup(with_plain_names(inner), rest)


def as_text(value: Any) -> str:
    """A value as a CSV file would hold it, so that a row reads the same in every format."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):  # Some writers of Parquet do not mark text as such.
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or (isinstance(value, float) and value != value) else str(value)


def structured(value: Any) -> Any:
    """A list or dict as it is, or read back from the text that a CSV file made of it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for read in (json.loads, _literal):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return read(value.strip())
    return list(value) if isinstance(value, tuple) else value


def _literal(text: str) -> Any:
    """NumPy writes a list without commas, and Python would read ['a' 'b'] as ['ab']."""
    return ast.literal_eval(_ITEM.sub(lambda item: item[1] + "," * bool(item[2]), text))


def brief_suggestion(name: str, known: Iterable[str]) -> str:
    """`suggest`, for when there may be thousands to choose from."""
    return textwrap.shorten(suggest(name, known), 300, placeholder=" ...")
