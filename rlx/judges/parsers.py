"""Reading a verdict out of a judge's text, and writing one for it to imitate.

A verdict is all that follows the last `mark`, so nothing that the judge goes on from can be one.
"""

import abc
import dataclasses
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from rlx.errors import InputError

__all__ = [
    "Criteria",
    "Criterion",
    "Fields",
    "Labels",
    "Parsed",
    "Parser",
    "Ranking",
    "UnreadableError",
]

_BETWEEN = re.compile(r"""(?:[\s,;:*_`"'()\[\]]|\.(?!\d))*""")  # Punctuation and markdown.


class Criterion(NamedTuple):
    """One thing that a rubric asks of a reply, and how much it matters."""

    text: str
    weight: float = 1.0  # Negative for a pitfall.


class Parsed(NamedTuple):
    """What a parser found in a judge's text."""

    values: tuple[float, ...] = ()  # From 0 to 1.
    offsets: tuple[int, ...] = ()  # Where each label starts in the text.
    criteria: tuple[Criterion, ...] = ()


class UnreadableError(ValueError):
    """The text holds no verdict. That is a failed judgment, and never a low score."""


@dataclasses.dataclass(frozen=True)
class Parser(abc.ABC):
    """Reads the verdict after the last `mark` in a text, writes one, and describes its format."""

    mark: str = "Verdict:"

    @property
    def marker(self) -> str:
        """A pattern for the mark, which may be bold up to its colon."""
        return re.sub(r"(?<=\w):$", r"[*_]*:", re.escape(self.mark))

    def read(self, text: str, count: int = 1) -> Parsed:
        """`count` is the number of values that were asked for."""
        marks = [*re.finditer(self.marker, text, re.IGNORECASE)] if self.mark else None
        if marks == []:
            raise UnreadableError(f"it lacks {self.mark!r}")
        return self._read(text, marks[-1].end() if marks else 0, count)

    def write(self, values: Sequence[float]) -> str:
        """The verdict that reads as the nearest to these values."""
        return self.mark + " " * (len(self.mark) > 1) + self._write(values)

    def instruction(self, count: int = 1) -> str:
        """What a template's `{format}` is filled with."""
        if not self.mark:
            return f"Answer with {self._describe(count)}, and nothing else."
        return (
            f'Reason briefly. Then write "{self.mark}" and {self._describe(count)}, '
            "with nothing after that."
        )

    @abc.abstractmethod
    def _read(self, text: str, start: int, count: int) -> Parsed: ...

    @abc.abstractmethod
    def _write(self, values: Sequence[float]) -> str: ...

    @abc.abstractmethod
    def _describe(self, count: int) -> str: ...


@dataclasses.dataclass(frozen=True)
class Labels(Parser):
    """Labels of a scale, which is given from the lowest, worth 0, to the highest, worth 1."""

    labels: tuple[str, ...] = ("No", "Yes")
    between: str = " "  # What `write` puts between them.

    def __post_init__(self) -> None:
        distinct = {label.strip().casefold() for label in self.labels} - {""}
        if len(distinct) < max(len(self.labels), 2):
            raise InputError(f"A scale needs two or more distinct labels, not {self.labels}.")

    def _read(self, text: str, start: int, count: int) -> Parsed:
        joined = count > 1 and all(len(label) == 1 for label in self.labels)
        choices = "|".join(f"({re.escape(label)})" for label in self.labels)
        out_of = rf"(?: ?/ ?{re.escape(self.labels[-1])})?"
        label = re.compile(rf"(?:{choices}){out_of}" + r"(?![^\W_]|\.\d)" * (not joined), re.I)
        values, offsets, at = list[float](), list[int](), start
        while at < len(text):
            if found := label.match(text, at):
                values.append(((found.lastindex or 1) - 1) / (len(self.labels) - 1))
                offsets.append(at)
                at = found.end()
            elif _BETWEEN.match(text, at, at + 2)[0]:  # type: ignore[index]
                at += 1
            else:
                raise UnreadableError(f"{text[at:]!r:.40} is none of {', '.join(self.labels)}")
        if len(values) != count:
            raise UnreadableError(f"it gives {len(values)} labels for {count}")
        return Parsed(tuple(values), tuple(offsets))

    def _write(self, values: Sequence[float]) -> str:
        return self.between.join(self.labels[round(x * (len(self.labels) - 1))] for x in values)

    def _describe(self, count: int) -> str:
        choices = f"{', '.join(self.labels[:-1])} or {self.labels[-1]}"
        if count == 1:
            return f"one of {choices}"
        return f"{count} answers in order on one line, each {choices}"


@dataclasses.dataclass(frozen=True)
class Ranking(Parser):
    """The replies' numbers, from 1, with the best first. `=` joins equals.

    Of n replies, the one in place r from 1 gets (n - r) / (n - 1), and equals their mean.
    """

    def _read(self, text: str, start: int, count: int) -> Parsed:
        rest = text[start:]
        tiers = [re.findall(r"\d+", tier) for tier in re.findall(r"\d+(?:\W*?=\W*\d+)*", rest)]
        numbers = sorted(number for tier in tiers for number in tier)
        if numbers != sorted(map(str, range(1, count + 1))) or re.search(r"[^\W\d]|<", rest):
            raise UnreadableError(f"{rest.strip()!r:.40} does not rank 1 to {count} once each")
        values, ahead = [0.5] * count, 0
        for tier in tiers:
            for number in tier if count > 1 else ():
                values[int(number) - 1] = 1 - (ahead + (len(tier) - 1) / 2) / (count - 1)
            ahead += len(tier)
        return Parsed(tuple(values))

    def _write(self, values: Sequence[float]) -> str:
        levels = sorted(set(values), reverse=True)
        tiers = ([str(n) for n, x in enumerate(values, 1) if x == level] for level in levels)
        return " > ".join(" = ".join(tier) for tier in tiers)

    def _describe(self, count: int) -> str:
        return f"the numbers 1 to {count} from best to worst, joined by >, or by = for equals"


@dataclasses.dataclass(frozen=True)
class Fields(Parser):
    """A JSON object with a number from `low` to `high` for each of the `weights`' names.

    The one value is their weighted mean. Other keys, such as a rationale, are ignored.
    """

    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if min(self.weights.values(), default=0) <= 0 or self.low >= self.high:
            raise InputError("Fields needs `weights` above 0, and `low` under `high`.")

    def _read(self, text: str, start: int, count: int) -> Parsed:
        try:
            found = json.loads(text[start:].strip().strip("`").removeprefix("json"))
        except (ValueError, RecursionError):
            raise UnreadableError("it is no valid JSON") from None
        total = 0.0
        for name, weight in self.weights.items():
            value = found.get(name) if isinstance(found, dict) else None
            if type(value) not in (int, float) or not self.low <= value <= self.high:  # type: ignore[operator]
                raise UnreadableError(f"{name!r} is no number from {self.low:g} to {self.high:g}")
            total += weight * (value - self.low) / (self.high - self.low)  # type: ignore[operator]
        if count != 1:
            raise InputError(f"Fields gives one value, but {count} are asked for.")
        return Parsed((total / math.fsum(self.weights.values()),))

    def _write(self, values: Sequence[float]) -> str:
        """From a value for each name, or one for them all."""
        each = values if len(values) > 1 else [*values] * len(self.weights)
        numbers = (f"{self.low + x * (self.high - self.low):g}" for x in each)
        fields = zip(map(json.dumps, self.weights), numbers, strict=True)
        return "{" + ",".join(map(":".join, fields)) + "}"

    def _describe(self, count: int) -> str:
        names = ", ".join(map(json.dumps, self.weights))
        return f"one line of JSON with a number from {self.low:g} to {self.high:g} for {names}"


@dataclasses.dataclass(frozen=True)
class Criteria(Parser):
    """A list of criteria. `pattern` matches one, with the groups `text` and perhaps `weight`."""

    mark: str = "Criteria:"
    pattern: str = r"(?m)^[ \t]*(?:[-*]|\d+[.)]) +(?:\[(?P<weight>-?\d{1,3})\] *)?(?P<text>\S.*)"

    def __post_init__(self) -> None:
        try:
            has_text = "text" in re.compile(self.pattern).groupindex
        except re.error as error:
            raise InputError(f"`pattern` is no regular expression: {error}.") from None
        if not has_text:
            raise InputError("`pattern` needs a group (?P<text>...).")

    def _read(self, text: str, start: int, count: int) -> Parsed:
        found = [each.groupdict() for each in re.finditer(self.pattern, text[start:])]
        if not found:
            raise UnreadableError("it lists no criterion")
        weights = {each["text"].strip(): float(each.get("weight") or 1) for each in found}
        return Parsed(criteria=tuple(Criterion(*pair) for pair in weights.items()))

    def _write(self, values: Sequence[float]) -> str:
        raise InputError("Criteria have no values. Give rows with their own `completion`.")

    def _describe(self, count: int) -> str:
        return (
            'one criterion a line, each as "- [3] The reply ...", where the number from 1 to 5 '
            "says how much it matters"
        )
