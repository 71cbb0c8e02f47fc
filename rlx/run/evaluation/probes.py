"""`rlx eval --probe`: which labels can be read from a reward model's states."""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlx.data.columns import as_text, lookup
from rlx.data.labels import plain_label
from rlx.data.prompts import with_prompt
from rlx.data.rows import Record, Row
from rlx.errors import InputError
from rlx.evals import probing
from rlx.evals.benchmarks import tally
from rlx.run.rating.rater import Rater
from rlx.run.rating.rows import blaming

_IN_MRMBENCH = re.compile(r"(?:mrm_(easy|hard)/)?([^/]+)/(?:train|test)\.\w+(?:,[^/]*)?$")


def is_mrmbench(row: Row) -> bool:
    return {"input", "output", "label"} <= row.keys()


def run(rater: Rater, records: Sequence[Record], columns: Sequence[str]) -> dict[str, Any]:
    """Each of `columns` is a dimension. Without any, a row's folder names that of its `label`."""
    rows, labels = [], []
    for place, row in records:
        with blaming(place):
            if "completion" not in row and "output" in row:
                row = {"prompt": row.get("input"), **row, "completion": row["output"]}
            rows.append(row := with_prompt(row))
            rater.check(row, [lookup(row, "completion")])
            named = {name: name for name in columns} or {_dimension(place): "label"}
            labels.append({n: plain_label(lookup(row, column)) for n, column in named.items()})
    rated = rater(rows, [[row["completion"]] for row in rows])
    if rated.states is None:
        raise InputError("Probing needs the states of a model that scores whole replies.")
    known, is_test = ~np.isnan(rated.total[:, 0]), _test_rows(records, rows)
    points = []
    for name in sorted({name for own in labels for name in own}):
        values = np.array([own.get(name, "") for own in labels])
        used = known & (values != "")
        if not (used & is_test).any() or len(set(values[used & ~is_test])) < 2:
            raise InputError(
                f"To probe {name!r}, it needs test rows, and two labels to learn from."
            )
        hits = zip(*probing.probe(rated.states[used], values[used], is_test[used]), strict=True)
        for b, (right, majority) in zip(np.flatnonzero(used & is_test), hits, strict=True):
            points.append(
                (name, json.dumps(rows[b]["prompt"]), {"accuracy": right, "majority": majority})
            )
    parts, figures = tally.means(points), {}
    for level in sorted({"" if columns else name.rpartition("/")[0] for name in parts}):
        own = [part["accuracy"] for name, part in parts.items() if name.startswith(level)]
        figures[f"score/{level}".rstrip("/")] = tally.average(own)
    figures |= {f"{kind}/{name}": x for name, part in parts.items() for kind, x in part.items()}
    return {
        "unscored": int((~known).sum()),
        **{name: float(estimate[0]) for name, estimate in figures.items()},
        "intervals": {name: tally.interval(estimate) for name, estimate in figures.items()},
    }


def _dimension(place: str) -> str:
    if not (found := _IN_MRMBENCH.search(place)):
        raise InputError("it is in no folder like MRMBench's. Name the label with --probe label.")
    return "/".join(filter(None, found.groups()))


def _test_rows(records: Sequence[Record], rows: Sequence[Row]) -> np.ndarray:
    """Those whose `split` or file is called test, if not all are. Else a quarter of the prompts."""
    stated = [
        as_text(row.get("split")).strip() == "test"
        or bool(re.search(r"/test\.[^/]*$", f"/{place}"))
        for place, row in records
    ]
    if len(set(stated)) == 2:
        return np.array(stated)
    return np.array([zlib.crc32(json.dumps(row["prompt"]).encode()) % 4 == 0 for row in rows])
