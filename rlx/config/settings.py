"""From a config to frozen dataclasses. The annotations are the schema."""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from ml_collections import ConfigDict

from rlx.config.components import Component, chain, check_options, defaults, parameters, use
from rlx.config.overrides import Typed
from rlx.config.references import resolve
from rlx.errors import InputError, suggest

T = TypeVar("T")

Weighted = Annotated[Component, "weighted"]
"""A member of a `weighted` sum."""

Share = Annotated[float, pydantic.Field(ge=0, le=1)]
"""A number from 0 to 1."""


def parse(kind: type[T], config: Any, key: str = "config") -> T:
    """Checks `config` against `kind`, usually a dataclass, and builds it."""
    return _parse(kind, config, key)


def _parse(kind: Any, value: Any, key: str) -> Any:
    choices = _choices(kind)
    if isinstance(value, Typed):
        value = _read(value, choices, kind)
    if isinstance(value, ConfigDict):
        value = dict(value.items())
    if value is None and (type(None) in choices or kind is Any):
        return None
    if Weighted in choices or Component in choices:
        return _parse_component(value, key, has_weight=Weighted in choices)
    for choice in choices:
        origin, arguments = typing.get_origin(choice), typing.get_args(choice)
        if dataclasses.is_dataclass(choice):
            return _parse_dataclass(choice, value, key)
        if origin is dict and arguments[1] in (Weighted, Component):
            value = _members(value, key, "weighted" if arguments[1] == Weighted else "chain")
        if origin in (Mapping, dict) and isinstance(value, dict):
            return {name: _parse(arguments[1], v, f"{key}.{name}") for name, v in value.items()}
    if kind is Any:
        return _parse_untyped(value, key)
    if isinstance(value, bool) and bool not in choices:
        raise InputError(f"{key} cannot be {value}: it is no switch.")
    try:
        return _validator(kind).validate_python(value)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        raise InputError(f"{key} cannot be {value!r}: {reason}.") from None


def _members(value: Any, key: str, wrapper: str) -> dict[str, Any]:
    """A list of functions is named as `chain` would, and a member that is None is left out."""
    if isinstance(value, list | tuple) and all(map(_is_part, value)):
        value = dict(chain(*value).items())
    if not isinstance(value, dict) or "fn" in value:
        flag = ", or pass --reward" if key == "config.rewards" else ""
        raise InputError(f"{key} has named members. Write {key} = {wrapper}(...){flag}.")
    return {
        name: member
        for name, member in value.items()
        if (member.literal() if isinstance(member, Typed) else member) is not None
    }


def _is_part(value: Any) -> bool:
    return callable(value) or (isinstance(value, ConfigDict) and "fn" in value)


def _choices(kind: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def _bare(kind: Any) -> Any:
    return typing.get_args(kind)[0] if typing.get_origin(kind) is typing.Annotated else kind


def _read(text: Typed, choices: tuple[Any, ...], kind: Any) -> Any:
    literal = text.literal()
    if literal is None and (type(None) in choices or kind is Any):
        return None
    if str in map(_bare, choices):  # A name such as 007 stays text.
        return literal if len(choices) > 1 and isinstance(literal, list) else str(text)
    if typing.get_origin(kind := _bare(kind)) is tuple and not isinstance(literal, list | tuple):
        if literal is None:
            return ()
        if "\\" in text:  # A shell leaves \n as two characters.
            raise InputError(f"Write {text} as a JSON list, so that escapes count: '[\"{text}\"]'.")
        return (str(text) if _bare(typing.get_args(kind)[0]) is str else literal,)
    return literal


@functools.cache
def _validator(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(
        kind, config=pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    )


def _parse_untyped(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        if "fn" in value:
            return _parse_component(value, key, has_weight=False)
        return {name: _parse(Any, v, f"{key}.{name}") for name, v in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_parse(Any, v, key) for v in value)
    if not isinstance(value, bool | int | float | str):
        raise InputError(f"{key} is a {type(value).__name__}, which a run cannot store as JSON.")
    return value


def _parse_dataclass(kind: Any, value: Any, key: str) -> Any:
    if not isinstance(value, dict):
        raise InputError(f"{key} is a section, so it cannot be {value!r}. Set the keys under it.")
    every = typing.get_type_hints(kind, include_extras=True)
    hints = {field.name: every[field.name] for field in dataclasses.fields(kind)}
    for name in value:
        if name not in hints:
            raise InputError(f"Unknown key {key}.{name}. {suggest(name, hints)}")
    return kind(**{name: _parse(hints[name], v, f"{key}.{name}") for name, v in value.items()})


def _parse_component(value: Any, key: str, has_weight: bool) -> Component:
    if isinstance(value, str) or callable(value):
        value = dict(use(value).items())
    if not isinstance(value, dict) or "fn" not in value:
        raise InputError(f"{key} should be a function or `use(function, ...)`, not {value!r}.")
    options = dict(value)
    fn = resolve(options.pop("fn"))
    if has_weight and "weight" in defaults(fn):
        raise InputError(
            f"{key}: `weight` is the member's own. Rename that option of {fn.__name__}."
        )
    weight = _parse(float, options.pop("weight", 1.0), f"{key}.weight") if has_weight else None
    try:
        check_options(fn, list(options))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    kinds = _option_types(fn)
    filled = {**defaults(fn), **options}
    return Component(fn, {n: _parse(kinds[n], v, f"{key}.{n}") for n, v in filled.items()}, weight)


def _option_types(fn: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's annotation if a config can meet it, or else its default's type."""
    try:
        hints = typing.get_type_hints(fn, include_extras=True)
    except (NameError, TypeError):
        hints = {}
    kinds = {}
    for name, parameter in parameters(fn).items():
        fallback = type(parameter.default) if type(parameter.default) in (float, str, bool) else Any
        kind = hints.get(name, inspect.Parameter.empty)
        kinds[name] = kind if _is_configurable(kind) else fallback
        if parameter.default is None and kinds[name] is not Any:
            kinds[name] = kinds[name] | None
    return kinds


def _is_configurable(kind: Any) -> bool:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _is_configurable(arguments[0])
    if origin is None:
        return kind in (bool, int, float, str, type(None), Component, Any, ...)
    return origin is typing.Literal or (
        origin is not Callable and all(map(_is_configurable, arguments))
    )
