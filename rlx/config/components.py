"""A component is a function and its keyword arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from rlx.config.references import reference, resolve
from rlx.errors import InputError, suggest

Part: TypeAlias = ConfigDict | Callable[..., Any] | str
"""A function, its name as `module:name`, or `use(function, ...)`."""


@dataclasses.dataclass(frozen=True)
class Component:
    """What `use(fn, **options)` is once parsed. Calling it calls `fn` with the options."""

    fn: Callable[..., Any]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    weight: float | None = None  # Set on the members of a `weighted` sum only.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **{**self.options, **kwargs})

    def check_call(self, key: str, *given: str) -> None:
        """Refuses a function that cannot take the arguments `given`, in order, and its options."""
        try:
            inspect.signature(self.fn).bind(*given, **self.options)
        except TypeError as error:
            call = f"{self.fn.__name__}({', '.join([*given, '**options'])})"
            raise InputError(f"{key} cannot be called as {call}: {error}.") from None


class _Section(ConfigDict):
    """A copy of a plain `ConfigDict` goes back to sorting its keys, which would reorder a chain."""

    def __init__(self) -> None:
        super().__init__(
            type_safe=False, convert_dict=False, allow_dotted_keys=True, sort_keys=False
        )


def section(fields: Mapping[str, Any]) -> ConfigDict:
    """A `ConfigDict` that keeps its order and leaves type checks to `parse`."""
    config = _Section()
    for name, value in fields.items():
        config[name] = section(value) if isinstance(value, Mapping) else value
    return config


def sections_in(config: Any) -> Iterator[Any]:
    """A config, or a dump of one, and every section and component within it."""
    if isinstance(config, ConfigDict | Mapping):
        yield config
        for value in config.values():
            yield from sections_in(value)


def parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `fn` that can be given by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(fn).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def defaults(fn: Callable[..., Any]) -> dict[str, Any]:
    """Those defaults of `fn` that a config can hold."""
    return {name: p.default for name, p in parameters(fn).items() if _is_plain(p.default)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def check_options(fn: Callable[..., Any], names: list[str]) -> None:
    """Refuses an option that `fn` does not take."""
    known = parameters(fn)
    for name in names:
        if name not in known:
            raise InputError(f"{reference(fn)} has no option {name!r}. {suggest(name, known)}")


def use(fn: Callable[..., Any] | str, /, **options: Any) -> ConfigDict:
    """Refers to `fn` with these options, and its defaults for the rest.

    In a `weighted` sum, `weight` is the member's weight and is not passed to `fn`.
    """
    fn = resolve(fn) if isinstance(fn, str) else fn
    check_options(fn, [name for name in options if name != "weight"])
    given = {name: use(value) if callable(value) else value for name, value in options.items()}
    return section({"fn": reference(fn), **defaults(fn), **given})


def chain(*parts: Part, **named: Part) -> ConfigDict:
    """Components in order. Each takes its keyword, or else its function's name, as its name."""
    members: dict[str, ConfigDict] = {}
    for name, part in [*((None, part) for part in parts), *named.items()]:
        member = part if isinstance(part, ConfigDict) else use(part)
        name = name or member.fn.rpartition(":")[2].replace(".", "_")
        if name in members:
            raise InputError(f"Two members are called {name!r}. Name them: chain(a=..., b=...).")
        members[name] = member
    return section(members)


def weighted(*parts: Part, **named: Part) -> ConfigDict:
    """Named components that each have a `weight`, 1 unless given: rewards, or terms of a loss."""
    members = chain(*parts, **named)
    for member in members.values():
        member.weight = member.get("weight", 1.0)
    return members
