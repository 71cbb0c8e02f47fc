"""Rewards for a table that was read off an image: its structure, or a chart's numbers."""

import dataclasses
import functools
import html.parser
import re
from typing import Any

import apted
import numpy as np
from rapidfuzz.distance import Levenshtein

from rlx.data.columns import as_text, structured
from rlx.errors import InputError
from rlx.rewards.extraction import answer_part
from rlx.rewards.mathematics import plain_number
from rlx.rewards.protocol import checked_by

_RULE = re.compile(r"[\s|:]*-[\s|:-]*")
_TOO_LARGE = 4  # Times the true table's nodes. Beyond that it is wrong, and slow to compare.


@dataclasses.dataclass(eq=False)
class Node:
    """A table, a row or a cell."""

    name: tuple[str, ...]  # Its tag, and a cell's spans.
    text: str = ""
    children: list["Node"] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        return 1 + sum(child.size for child in self.children)


def read_table(value: Any) -> Node | None:
    """From HTML, Markdown, a list of rows, or an object with `columns` and `rows`."""
    if isinstance(value, str) and re.search("<tr", value, re.IGNORECASE):
        (parser := _HTML()).feed(value)
        parser.close()
        return parser.table if parser.table.children else None
    rows = structured(_from_first_bracket(value) if isinstance(value, str) else value)
    if isinstance(rows, dict) and all(isinstance(rows.get(n), list) for n in ("columns", "rows")):
        rows = [rows["columns"], *rows["rows"]]
    if not (isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows)):
        lines = (line.strip() for line in as_text(value).splitlines() if "|" in line)
        lines = (line.removeprefix("|").removesuffix("|") for line in lines if not _is_rule(line))
        rows = [[x.replace("\\|", "|") for x in re.split(r"(?<!\\)\|", line)] for line in lines]
    cells = ([Node(("td", "1", "1"), " ".join(as_text(x).split())) for x in row] for row in rows)
    return Node(("table",), "", [Node(("tr",), "", own) for own in cells]) if rows else None


def true_table(table: Any) -> Node:
    if not (found := read_table(table)):
        raise InputError(f"`table` should be HTML, Markdown or a list of rows: {table!r:.80}.")
    return found


@checked_by(true_table)
def table_similarity(completion: str, table: Any) -> float:
    """TEDS: 1 - the tree edit distance / the nodes of the larger table, its root among them.

    Changing a cell costs its texts' normalised edit distance, or 1 if its spans differ. Header
    cells and groups of rows count as plain ones, since Markdown cannot tell them apart.
    """
    given, true = read_table(answer_part(completion)), true_table(table)
    if not given or given.size > _TOO_LARGE * true.size:
        return 0.0
    distance = apted.APTED(given, true, _Costs()).compute_edit_distance()
    return max(1 - distance / max(given.size, true.size), 0.0)


def chart_entries(table: Any) -> list[tuple[str, str, str]]:
    """Each value with its row's label, from the first column, and its column's header."""
    header, *rows = ([cell.text for cell in row.children] for row in true_table(table).children)
    pairs = ((row[0], zip(header[1:], row[1:], strict=False)) for row in rows if row)
    if not (found := [(label, name, value) for label, own in pairs for name, value in own]):
        raise InputError("a chart's table needs a header, a column of labels, and values.")
    return found


@checked_by(chart_entries)
def chart_data(
    completion: str, table: Any, *, tolerance: float = 0.05, alike: float = 0.8
) -> float:
    """F1 over a chart's values, in any order of rows and columns.

    One counts if it is within `tolerance` of the truth, under a label and a header that are so
    much `alike`. With a single series, the header does not matter.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and few workers need it.

    true = chart_entries(table)
    try:
        given = chart_entries(answer_part(completion))
    except InputError:
        return 0.0
    names = 1 if len({name for _, name, _ in true}) == 1 else 2

    @functools.cache
    def meant(name: str, place: int) -> str | None:
        """The nearest true name, so that Group A does not pass for Group B."""
        fitting = sorted({own[place] for own in true if same_name(name, own[place], alike)})
        return min(
            fitting, key=lambda x: Levenshtein.distance(name.casefold(), x.casefold()), default=None
        )

    def fits(own: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
        is_named = all(meant(own[n], n) == wanted[n] for n in range(names))
        return is_named and same_value(own[2], wanted[2], tolerance)

    each = np.array([[fits(own, wanted) for wanted in true] for own in given[: 8 * len(true)]])
    hits = each[linear_sum_assignment(each, maximize=True)].sum()
    return float(2 * hits / (len(given) + len(true)))


def same_name(given: str, true: str, alike: float = 0.8) -> bool:
    """Their digits must agree, or 2019 would pass for 2018."""
    if re.findall(r"\d+", given) != re.findall(r"\d+", true):
        return False
    return Levenshtein.normalized_similarity(given.casefold(), true.casefold()) >= alike


def same_value(given: str, true: str, tolerance: float = 0.05) -> bool:
    """Numbers within a share of the true one, and other texts in any case."""
    own, wanted = (plain_number(text.strip().removesuffix("%")) for text in (given, true))
    if own and wanted:
        return abs(own.value - wanted.value) <= (tolerance + 1e-12) * abs(wanted.value)
    return given.strip().casefold() == true.strip().casefold()


class _Costs(apted.Config):
    valuecls = float

    def rename(self, first: Node, second: Node) -> float:
        is_same = first.name == second.name
        return Levenshtein.normalized_distance(first.text, second.text) if is_same else 1.0


class _HTML(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.table, self._cell, self._text = Node(("table",)), Node(()), ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self.table.children.append(Node(("tr",)))
        elif tag in ("td", "th") and self.table.children:
            spans = ((dict(attrs).get(name) or "1").strip() for name in ("rowspan", "colspan"))
            self._cell, self._text = Node(("td", *spans)), ""
            self.table.children[-1].children.append(self._cell)
        elif tag == "br":
            self._text += " "

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr", "table"):
            self._cell = Node(())

    def handle_data(self, data: str) -> None:
        self._text += data
        self._cell.text = " ".join(self._text.split())


def _is_rule(line: str) -> bool:
    return "--" in line and bool(_RULE.fullmatch(line))


def _from_first_bracket(text: str) -> str:
    found = re.search(r"[\[{].*[\]}]", text, re.DOTALL)
    return found[0] if found else text
