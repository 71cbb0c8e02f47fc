"""Filling in a judge's template, so that whatever is judged stays text."""

import dataclasses
import functools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlx.config import Component
from rlx.data.columns import as_text, lookup
from rlx.data.image_rows import COLUMNS, attach
from rlx.data.images import MARKER, markers
from rlx.data.rows import Row
from rlx.data.templates import Template
from rlx.errors import InputError
from rlx.judges.cases import FIELDS, Case
from rlx.judges.parsers import Labels, Parser

# What common chat templates use to end a turn or begin one. A server would make tokens of them.
_CONTROLS = (
    r"<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|\[/?(?:INST|SYSTEM_PROMPT)\]"
    r"|</?(?:s|bos|eos|end|user|assistant|system|think|start_of_turn|end_of_turn)>"
)


@dataclasses.dataclass(frozen=True)
class Form:
    """How a judge is asked, and how it answers."""

    template: str
    parser: Parser  # Without a mark if the judge is direct.
    item: str  # One member of a list, with {n} and {text}.

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Form":
        """From the options of `ask`."""
        if not isinstance(parser := options["parser"](), Parser):
            raise InputError("A judge's `parser` should be a class of rlx.judges.parsers.")
        if "{text}" not in options["item"]:
            raise InputError("A judge's `item` should hold {text}, and may hold {n}.")
        bare = dataclasses.replace(parser, mark="") if options["direct"] else parser
        return cls(options["template"], bare, options["item"])

    @property
    def labels(self) -> tuple[str, ...]:
        return self.parser.labels if isinstance(self.parser, Labels) else ()

    @property
    def fields(self) -> list[str]:
        return self._template.fields

    def check_row(self, row: Row, provided: Sequence[str] = ()) -> None:
        for name in self.fields:
            if name not in (*FIELDS, "format", *provided):
                _column(row, name)

    def question(self, case: Case) -> str:
        if unseen := [name for name in case.texts if name not in self.fields]:
            raise InputError(
                f"The judge's template lacks {{{unseen[0]}}}, so it would not see what it judges. "
                "Is it a judge of the kind that this reward needs?"
            )
        values, row = {"format": self.parser.instruction(case.size)}, attach(case.row)
        for name in (name for name in self.fields if name != "format"):
            own = case.texts[name] if name in case.texts else _column(row, name)
            values[name] = self.as_text(own) if isinstance(own, str) else self._listed(own)
        text = self._template.fill(values, may_be_blank=True)
        if markers(row) and not MARKER.search(text):
            _warn_of_unseen_images(self.template)
        return text

    def _listed(self, texts: Iterable[str]) -> str:
        before, _, after = self.item.partition("{text}")
        return "".join(
            before.replace("{n}", str(n)) + self.as_text(text) + after.replace("{n}", str(n))
            for n, text in enumerate(texts, 1)
        )

    def as_text(self, text: str) -> str:
        return escaped(self._markers, text)

    @functools.cached_property
    def _template(self) -> Template:
        return Template(self.template)

    @functools.cached_property
    def _markers(self) -> re.Pattern[str]:
        tags = sorted(set(re.findall(r"</(\w+)>", self.template + self.item)))
        own = [rf"<\s*/?\s*{tag}\b" for tag in tags]
        marks = [self.parser.marker] if self.parser.mark else []
        return re.compile("|".join([_CONTROLS, *own, *marks]), re.IGNORECASE)


def form_of(judge: Component) -> Form:
    """The `Form` of a plain judge: one that `ask` or a preset has made."""
    if "template" not in judge.options:
        raise InputError(f"This needs a judge with one template, which {judge.fn.__name__} is not.")
    return Form.of(judge.options)


def escaped(markers: re.Pattern[str], text: str) -> str:
    """With each marker's first sign as an HTML entity: a model reads it, but nothing matches it."""
    letters, start = list(text), 0
    while found := markers.search(text, start):  # From each next letter, since markers can nest.
        at = found.start() + next((n for n, x in enumerate(found[0]) if not x.isalnum()), 0)
        letters[at], start = f"&#{ord(text[at])};", found.start() + 1
    return "".join(letters)


@functools.cache
def _warn_of_unseen_images(template: str) -> None:
    logging.getLogger("rlx").warning(
        "A judge sees no image, as its template has neither {prompt} nor {image}: %.60r", template
    )


def _column(row: Row, name: str) -> str:
    if name in COLUMNS and (shown := markers(attach(row))):
        return shown
    try:
        value = lookup(row, name)
    except InputError as error:
        raise InputError(f"{error} (A judge's template asks for it.)") from None
    if value is None:
        raise InputError(f"`{name}` is null, but a judge's template asks for it.")
    if (
        isinstance(value, list)
        and value
        and all(isinstance(x, dict) and "role" in x for x in value)
    ):
        if len(value) == 1:
            return as_text(value[0].get("content"))
        return "\n\n".join(f"{turn['role']}: {as_text(turn.get('content'))}" for turn in value)
    return as_text(value)
