"""Telling one data set from another, so that a run never resumes on other rows."""

import hashlib
import json
from typing import Any

from rlx.data.order import Mixture
from rlx.data.rows import Rows, StoredRows


def fingerprint(rows: Rows) -> str:
    """Tells a data set from another of the same name.

    Every row counts, except in a class of the user's own, of which 10,000 are read at most.
    """
    if isinstance(rows, StoredRows):
        return f"{len(rows)} rows, {rows.digest[:16]}"
    if isinstance(rows, Mixture):
        digest = hashlib.sha256(" ".join(map(fingerprint, rows.members.values())).encode())
    else:
        digest = hashlib.sha256()
        stride = 1 if isinstance(rows, list | tuple) else len(rows) // 10_000 + 1
        for index in range(0, len(rows), stride):
            text = json.dumps(rows[index], skipkeys=True, default=_essence)
            digest.update(text.encode())
    return f"{len(rows)} rows, {digest.hexdigest()[:16]}"


def _essence(value: Any) -> str:
    """Of an unknown object only the type counts, since its repr may hold an address."""
    data = value.tobytes() if hasattr(value, "tobytes") else value
    return hashlib.sha256(data).hexdigest() if isinstance(data, bytes) else type(value).__name__
