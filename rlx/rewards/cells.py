"""Reading text as the type of a reward's parameter.

A CSV file holds everything as text, and the text `3` would never equal the number.
"""

import inspect
import json
import re
from collections.abc import Callable
from typing import Any

from rlx.data.labels import truth

_WRAPPERS = {"typing", "Optional", "Union", "None", "NoneType"}


def reader_for(annotation: Any) -> Callable[[str], Any] | None:
    """None leaves the text as it is. A reader raises `ValueError` for text that does not fit."""
    # As words, since the annotation may itself be text.
    words = set(re.findall(r"\w+", inspect.formatannotation(annotation)))
    kinds = {word.lower() for word in words - _WRAPPERS}
    if kinds == {"bool"}:
        read: Callable[[str], Any] = truth
    elif not kinds & {"int", "float"} or kinds - {"int", "float", "list"}:
        return None
    else:
        read = _list if "list" in kinds else float if "float" in kinds else _whole
    may_be_blank = bool(words & {"None", "NoneType", "Optional"})
    return lambda text: None if may_be_blank and not text.strip() else read(text)


def _whole(text: str) -> int:
    return int(re.sub(r"\.0*\s*$", "", text))  # A spreadsheet may write 3 as 3.0.


def _list(text: str) -> list[Any]:
    if not isinstance(found := json.loads(text), list):
        raise ValueError(text)
    return found
