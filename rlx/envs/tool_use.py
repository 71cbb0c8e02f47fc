"""Typed functions as tools, and the environment in which a policy calls them."""

import asyncio
import copy
import dataclasses
import functools
import inspect
import json
import re
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import pydantic
from PIL import Image
from pydantic import PositiveFloat, PositiveInt

from rlx.config import Component
from rlx.config.components import parameters
from rlx.data import images
from rlx.data.columns import as_text
from rlx.data.prompts import Messages, Prompt, as_messages
from rlx.data.rows import Row
from rlx.envs.protocol import Environment, Step
from rlx.envs.waiting import describe, together
from rlx.errors import InputError, suggest
from rlx.rewards.tools import Call, calls_in

Tool = Component | Callable[..., Any]
Schema = dict[str, Any]

HOW_TO_CALL = (
    "You have these tools:\n{}\nTo use one, write "
    '<tool_call>{{"name": "...", "arguments": {{...}}}}</tool_call> and wait for its result. '
    "A reply without a call is your final answer."
)
MALFORMED = "Error: the call cannot be read. Write one JSON object with a name and arguments."
_PARAMETER = re.compile(r"(?ms)^ {1,4}(\w+)(?: \(.*?\))?:(.*?)(?=^ {1,4}\S|\Z)")


def schema_of(name: str, tool: Tool) -> Schema:
    """In the layout that chat templates take. The docstring's start and `Args:` describe it."""
    fn = _function(tool)
    found = _arguments(fn).model_json_schema()
    for part in (found, *found["properties"].values()):
        part.pop("title", None)
    del found["additionalProperties"]
    doc = inspect.getdoc(fn) or ""
    about = " ".join(doc.partition("\n\n")[0].split())
    for key, text in _PARAMETER.findall(doc.partition("Args:\n")[2].partition("\n\n")[0]):
        if key in found["properties"]:
            found["properties"][key].setdefault("description", " ".join(text.split()))
    return {
        "type": "function",
        "function": {"name": name, "description": about, "parameters": found},
    }


def described(prompt: Prompt, schemas: Sequence[Schema], role: str = "system") -> Messages:
    """For a template without a format of its own: the tools, in the first message of `role`."""
    messages = as_messages(prompt)
    own = [as_text(messages.pop(0)["content"])] if messages[0]["role"] == role else []
    text = HOW_TO_CALL.format("\n".join(json.dumps(each["function"]) for each in schemas))
    parts = [*own, text] if role == "system" else [text, *own]
    return [{"role": role, "content": "\n\n".join(parts)}, *messages]


def calls_to(names: Collection[str], reply: str) -> list[Call]:
    """Outside <tool_call> tags, code and JSON that name no tool are just part of an answer."""
    return [call for call in calls_in(reply) if "<tool_call>" in reply or call.name in names]


def run_calls(
    tools: Mapping[str, Tool], calls: Sequence[Call], row: Row, seconds: float
) -> list[tuple[str, bool]]:
    """Each call's result as text, and whether it worked. Only an `InputError` is raised."""

    def run(name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        if name not in tools:
            unknown = f"Error: there is no tool {name!r:.60}. {suggest(name, tools)}"
            return unknown if name else MALFORMED, False
        fn = _function(tools[name])
        try:
            given = dict(_arguments(fn).model_validate(arguments))
        except pydantic.ValidationError as error:
            each = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return f"Error: {'; '.join(each)}.", False
        result = tools[name](**given, **{key: row[key] for key in _columns(tools[name])})
        return _shown(asyncio.run(result) if inspect.iscoroutine(result) else result), True

    found = []
    for call in calls:  # In turn, since one may build on another.
        (result,) = together([functools.partial(run, *call)], seconds)
        if isinstance(result, InputError):
            raise result
        found.append(
            (f"Error: {describe(result)}", False) if isinstance(result, Exception) else result
        )
    return found


@dataclasses.dataclass
class Tools(Environment):
    """An environment in which the policy calls tools, until a reply without a call answers.

    A tool's parameters are the model's to give. Those after `*` are options, or if no config sets
    them and they have no default, columns of the row.
    """

    tools: dict[str, Component]
    timeout: PositiveFloat = 10.0  # Seconds for one call.
    max_calls: PositiveInt = 4  # In one turn. Further ones fail.
    parse: Component | None = None  # From a reply to its `Call`s, for a format of your own.

    def __post_init__(self) -> None:
        if not self.tools:
            raise InputError("Tools needs some: tools=chain(calculator).")
        for tool in self.tools.values():
            _arguments(_function(tool))  # Refuses a missing type here, where no row is blamed.

    def prompt(self, row: Row) -> Prompt:
        for name, tool in self.tools.items():
            for column in _columns(tool):
                if row.get(column) is None:
                    raise InputError(f"The tool {name!r} needs the option or column {column!r}.")
            if prepare := getattr(tool.fn, "prepare", None):
                prepare({**row, **tool.options})
        return row["prompt"]

    def schemas(self, row: Row) -> list[Schema]:
        """A format of your own is for the prompt to explain."""
        return [] if self.parse else [schema_of(name, tool) for name, tool in self.tools.items()]

    def reset(self, row: Row, seed: int) -> None:
        self.row = row

    def step(self, action: str) -> Step:
        if not (calls := self.parse(action) if self.parse else calls_to(self.tools, action)):
            return Step(terminated=True)
        results = self.run(calls[: self.max_calls])
        if len(calls) > self.max_calls:
            results.append((f"Error: only {self.max_calls} calls run in one turn.", False))
        failed = len(calls) - sum(worked for _, worked in results)
        return Step([text for text, _ in results], calls=len(calls), failed_calls=failed)

    def run(self, calls: Sequence[Call]) -> list[tuple[str, bool]]:
        return run_calls(self.tools, calls, self.given(), self.timeout)

    def given(self) -> Row:
        """What the parameters after `*` are taken from."""
        return self.row

    def fork(self) -> Self:
        return copy.deepcopy(self, {id(each): each for each in (self.row, self.tools, self.frame)})


def _shown(result: Any) -> str:
    if isinstance(result, Image.Image | images.Picture):
        return str(images.picture(result))
    if isinstance(result, str):
        return result
    return json.dumps(
        result,
        ensure_ascii=False,
        default=lambda x: _shown(x if isinstance(x, Image.Image) else str(x)),
    )


def _function(tool: Tool) -> Callable[..., Any]:
    return tool.fn if isinstance(tool, Component) else tool


def _columns(tool: Tool) -> list[str]:
    options = tool.options if isinstance(tool, Component) else {}
    own = (p for p in parameters(_function(tool)).values() if p.kind is p.KEYWORD_ONLY)
    return [p.name for p in own if p.default is p.empty and p.name not in options]


@functools.lru_cache(256)
def _arguments(fn: Callable[..., Any]) -> type[pydantic.BaseModel]:
    hints, fields = typing.get_type_hints(fn, include_extras=True), dict[str, Any]()
    for name, own in parameters(fn).items():
        if own.kind is not own.KEYWORD_ONLY:
            if name not in hints:
                code = getattr(inspect.unwrap(fn), "__code__", None)
                place = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
                raise InputError(
                    f"The tool {fn.__name__}{place} needs a type for its parameter {name!r}."
                )
            fields[name] = hints[name], ... if own.default is own.empty else own.default
    strict = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return pydantic.create_model(fn.__name__, __config__=strict, **fields)
