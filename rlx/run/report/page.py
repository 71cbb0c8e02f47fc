"""Puts the page together. Text from runs is escaped by the template, or packed as data."""

import base64
import collections
import gzip
import hashlib
import importlib.resources
import math
import re
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from rlx.run.report import curves, pressure, samples, spreadsheets, tables
from rlx.run.report.reading import Contents, describe
from rlx.run.sweeps.metrics import OF_TRAINING
from rlx.run.sweeps.table import number
from rlx.storage import strict_json

MAX_ROWS = 300  # Of a table.
MAX_SERIES_AT_FIRST = 6  # With more, only each arm's best grid point starts ticked.

# Ten hues, then the same again in a lighter shade.
_COLORS = """
    #1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #17becf #e377c2 #8c564b #bcbd22 #555555
    #7fb2e0 #ffb066 #80d070 #ff8886 #b89fd0 #7fcfdd #f0a0c8 #c49c94 #cfcf70 #aaaaaa
""".split()  # noqa: SIM905
# Control characters but tab and newline, what reorders text, and halves of surrogate pairs.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STATUSES = ["failed", "unreadable", "unfinished", "pending", "done"]


def render(contents: Contents) -> str:
    series, notes = contents.series, list(contents.notes)
    compared = [_curve_name(c.metric) for c in contents.comparisons.values()]
    sections = curves.sections(series, compared, notes)
    files = samples.choose(series, notes)
    styles = [
        {"name": one.name, "color": _COLORS[index % len(_COLORS)]}
        for index, one in enumerate(series)
    ]
    data = _visible({"series": styles, "sections": sections, "samples": files})
    packed = {
        "data": strict_json.encode(data),
        "metrics.csv": spreadsheets.metrics(series, notes),
        **({"samples.csv": spreadsheets.samples(files)} if files else {}),
    }
    scripts = [get_plotlyjs(), "".join(map(_asset, ("charts.js", "samples.js", "main.js")))]
    main = [one for one in series if not one.is_stage]
    runs = [run for one in main for run in one.runs] + contents.undrawn
    page = _template().render(
        contents=contents,
        series=series,
        styles=styles,
        ticked=[len(main) <= MAX_SERIES_AT_FIRST or not one.is_minor for one in main],
        sections=sections,
        alarms=[(run, alarm) for one in series for run in one.runs for alarm in run.alarms],
        pressure=list(filter(None, map(pressure.chart, series))),
        held_out=tables.held_out(series),
        configs=tables.configs(series),
        has_samples=bool(files),
        runs=sorted(runs, key=lambda run: _STATUSES.index(run.status)),
        statuses=collections.Counter(run.status for run in runs),
        notes=notes,
        packed={name: _base64(gzip.compress(raw, 6, mtime=0)) for name, raw in packed.items()},
        style=_asset("page.css"),
        hashes=[_base64(hashlib.sha256(script.encode()).digest()) for script in scripts],
    )
    return _visible(page) + "".join(f"<script>{script}</script>\n" for script in scripts)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": number, "describe": describe}
    environment.tests["finite"] = math.isfinite
    environment.globals |= {"interval_axis": tables.interval_axis, "MAX_ROWS": MAX_ROWS}
    return environment.from_string(_asset("page.html"))


def _visible(value: Any) -> Any:
    """Spells out, as Python would, the characters that a browser would drop or act on."""
    if isinstance(value, str):
        return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], value)
    if isinstance(value, dict):
        return {_visible(key): _visible(item) for key, item in value.items()}
    return [_visible(item) for item in value] if isinstance(value, list) else value


def _curve_name(metric: str) -> str:
    """A sweep's metric is a held-out one, or a summary of a training curve, as in `last:loss`."""
    return metric.partition(":")[2] if metric.startswith(OF_TRAINING) else f"eval/{metric}"


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text("utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
