"""Settings as the JSON that a run stores, and comparing what was stored with what is asked for."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx.config.components import Component, defaults, section
from rlx.config.references import is_same, reference


def dump(settings: Any) -> Any:
    """Parsed settings as JSON values, which `parse` reads back."""
    if isinstance(settings, Component):
        weight = {} if settings.weight is None else {"weight": settings.weight}
        options = {**defaults(settings.fn), **settings.options}
        return {"fn": reference(settings.fn), **dump(options), **weight}
    if dataclasses.is_dataclass(settings) or isinstance(settings, Mapping):
        return {name: dump(value) for name, value in _parts_of(settings).items()}
    if isinstance(settings, tuple | list):
        return [dump(value) for value in settings]
    return settings


def as_config(settings: Any) -> ConfigDict:
    """Settings in their editable form."""
    return section(dump(settings))


def without_defaults(settings: Any) -> Any:
    """`dump`, less the keys that are at their defaults. So a key that rlx gains changes nothing."""
    if not isinstance(dumped := dump(settings), dict):
        return dumped
    usual, parts = _defaults_of(settings), _parts_of(settings)
    # The order of a chain matters, but not that of a section's keys or of a function's options.
    items = dumped.items() if isinstance(settings, Mapping) else sorted(dumped.items())
    return {
        key: without_defaults(parts.get(key, value))
        for key, value in items
        if key == "job" or key not in usual or differences({key: usual[key]}, {key: value})
    }


def updated(stored: Any, settings: Any) -> Any:
    """An earlier dump, as it would be written today.

    Keys that `settings` has gained since are at their defaults, and a file is where it has moved.
    """
    if not isinstance(stored, Mapping):
        return stored
    if isinstance(settings, Component):
        if not is_same(stored.get("fn", ""), settings.fn):
            return stored
        stored = {**stored, "fn": reference(settings.fn)}
    parts = _parts_of(settings)
    known = {key: updated(value, parts.get(key)) for key, value in stored.items()}
    return known | {key: value for key, value in _defaults_of(settings).items() if key not in known}


def _parts_of(node: Any) -> Mapping[str, Any]:
    if isinstance(node, Component):
        return node.options
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return node if isinstance(node, Mapping) else {}


def _defaults_of(node: Any) -> dict[str, Any]:
    if isinstance(node, Component):
        return dump(defaults(node.fn))
    found = {}
    for field in dataclasses.fields(node) if dataclasses.is_dataclass(node) else ():
        if field.default_factory is not dataclasses.MISSING:
            found[field.name] = dump(field.default_factory())
        elif field.default is not dataclasses.MISSING:
            found[field.name] = dump(field.default)
    return found


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The dotted keys at which two dumped configs differ, with both values."""
    before, after = dict(_flatten(old, "")), dict(_flatten(new, ""))
    return {
        key: (before.get(key), after.get(key))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    }


def _flatten(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, Mapping):
        yield key, node
        return
    if node and all(isinstance(member, Mapping) and "fn" in member for member in node.values()):
        yield key, list(node)  # The order of a chain matters.
    for name, value in node.items():
        yield from _flatten(value, f"{key}.{name}" if key else name)
