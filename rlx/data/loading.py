"""`load`: from a source to rows that are ready for training, all checked before a run starts."""

import array
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.data.columns import as_text, brief_suggestion, column_name, lookup
from rlx.data.image_rows import COLUMNS, beside, has_images, inline_images, prompt_from
from rlx.data.prompts import with_prompt, with_system
from rlx.data.rows import Part, Record, Row, StoredRows
from rlx.data.sources import records
from rlx.data.templates import Template, check_backslashes
from rlx.errors import InputError, suggest


def load(
    path: str,
    split: str | None = None,
    template: str | None = None,
    system: str | None = None,
    columns: dict[str, str] | None = None,
    where: dict[str, Any] | None = None,
    held_out: float = 0.0,
    part: Part = "train",
    encoding: str | None = None,
) -> StoredRows:
    """Rows that each have a `prompt`, beside the source's own columns.

    Args:
        path: A file, glob, folder, `gs://` address, `hf:name` or `tfds:name`.
        split: The split of a data set that has several; `train` if not given.
        template: The prompt, with `{column}` fields. Without one, the prompt is looked for in
            the usual columns.
        system: A system message to put before every prompt.
        columns: Further names for columns, as new name -> the source's name.
        where: Keeps the rows in which each of these columns has the value, or one of the values.
        held_out: The share of the distinct prompts that is set aside.
        part: Which side of that split to return.
        encoding: That of a text file, if it is not Unicode.
    """
    _check_split(held_out, part)
    check_backslashes(system or "", "system")
    form = None if template is None else Template(template)
    renames = {column_name(new): old for new, old in (columns or {}).items()}
    wanted = _Filter(where or {})
    expected = [*(form.fields if form else ()), *renames.values(), *(where or ())]
    # Rows that `where` leaves out count towards the split, so that `where` cannot move its line.
    kept_digests, other_digests = array.array("Q"), array.array("Q")

    def prepare(row: Row) -> Row | None:
        row |= {new: lookup(row, old) for new, old in renames.items()}
        if not wanted.keeps(row):
            if held_out:
                with contextlib.suppress(InputError):
                    other_digests.append(_digest(row | inline_images(row), form))
            return None
        shown = row | inline_images(row) if form or held_out else row
        ready = with_prompt(shown, prompt_from(form, shown)) if form else with_prompt(row)
        if held_out:
            kept_digests.append(_digest(shown, form))
        if system:
            ready["prompt"] = with_system(ready["prompt"], system)
        return beside(os.fspath(path), ready)

    rows = StoredRows(_each(prepare, records(path, split, encoding, expected)))
    wanted.check_all_matched(path)
    if not rows:
        raise InputError(f"No row of {path} meets all the conditions of `where` at once.")
    if held_out:
        is_held_out = np.asarray(kept_digests) < _quantile(kept_digests + other_digests, held_out)
        if is_held_out.all() or not is_held_out.any():
            raise InputError(f"{path} has too few distinct prompts for held_out={held_out}.")
        rows = rows.select(np.flatnonzero(is_held_out == (part == "held_out")))
    return rows


def _each(prepare: Callable[[Row], Row | None], source: Iterable[Record]) -> Iterator[Record]:
    """The rows that `prepare` returns. Its errors gain the row's place."""
    for place, row in source:
        try:
            ready = prepare(row)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if ready is not None:
            yield place, ready


def _check_split(held_out: float, part: str) -> None:
    if not 0 <= held_out < 1:
        raise InputError(f"`held_out` is a share, at least 0 and below 1; it cannot be {held_out}.")
    if part not in ("train", "held_out"):
        raise InputError(f"There is no part {part!r}. {suggest(part, ['train', 'held_out'])}")
    if part == "held_out" and not held_out:
        raise InputError("part='held_out' needs a share to hold out, such as held_out=0.1.")


def _digest(row: Row, form: Template | None) -> int:
    """A hash of what a row asks, without the wording that a template or `system` adds.

    Of a row with images only those count, so that none is on both sides.
    """
    if has_images(row):
        asked: list[Any] = [repr(row.get(name)) for name in COLUMNS]
    elif form:
        asked = [lookup(row, name) for name in form.fields]
    else:
        asked = [with_prompt(row)["prompt"]]
    words = " ".join(map(as_text, asked or [row])).split()
    return int.from_bytes(hashlib.blake2b(" ".join(words).encode(), digest_size=8).digest())


def _quantile(digests: Sequence[int], share: float) -> np.uint64:
    """The digest with `share` of the distinct ones below it, and one on each side if it can."""
    distinct = np.unique(digests)
    return distinct[min(max(round(share * len(distinct)), 1), len(distinct) - 1)]


class _Filter:
    """The `where` option. It remembers what it saw, to point out a value that is misspelt."""

    _MAX_REMEMBERED = 1000

    def __init__(self, where: Mapping[str, Any]) -> None:
        self._allowed = {
            name: set(map(_comparable, values if isinstance(values, list | tuple) else [values]))
            for name, values in where.items()
        }
        self._seen: dict[str, set[str]] = {name: set() for name in where}

    def keeps(self, row: Row) -> bool:
        keep = True
        for name, allowed in self._allowed.items():
            value = _comparable(lookup(row, name))
            if value in allowed or len(self._seen[name]) < self._MAX_REMEMBERED:
                self._seen[name].add(value)
            keep &= value in allowed
        return keep

    def check_all_matched(self, path: str) -> None:
        for name, allowed in self._allowed.items():
            for value in sorted(allowed - self._seen[name]):
                hint = brief_suggestion(value, self._seen[name])
                raise InputError(f"No row of {path} has {value!r} in column {name!r}. {hint}")


def _comparable(value: Any) -> str:
    """5 meets 5.0 and "5", and true meets "TRUE", since a CSV file has no types."""
    text = as_text(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text
