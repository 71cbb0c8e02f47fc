"""Changing a config by dotted keys, from the command line or from Python."""

import ast
import copy
import json
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx.config.components import parameters, section, use
from rlx.config.references import resolve
from rlx.errors import InputError, suggest

_WAYS_OUT = {
    "config.rewards": " To replace the rewards, pass --reward for each one that you want.",
    "config.data.path": " This recipe reads no file; rl:FILE does.",
}


class Typed(str):
    """A value as it was typed. `parse` reads it once it knows what type the key has."""

    def literal(self) -> Any:
        """The text as JSON or as a Python literal, or else as it is."""
        for read in (json.loads, ast.literal_eval):
            try:
                return read(self)
            except (ValueError, SyntaxError, TypeError):
                continue
        return str(self)


def override(config: ConfigDict, assignments: Mapping[str, Any]) -> None:
    """Sets dotted keys in place. Text is read as on the command line, and other values as they are.

    A component is replaced by a function, its `module:name` or `use(...)`, and keeps its weight.
    """
    # Outer keys first, so that replacing a function does not undo the options given for it.
    for key in sorted(assignments, key=lambda key: key.removesuffix(".fn").count(".")):
        *parents, last = key.removesuffix(".fn").split(".")
        node = config
        for depth, name in enumerate(parents):
            _check_key(node, name, parents[:depth])
            if isinstance(node.get(name), Typed) and ":" in node[name]:  # A function, just named.
                node[name] = use(str(node[name]))
            node = node[name]
        _check_key(node, last, parents)
        new = _replacement(node.get(last), assignments[key])
        node[last] = None  # A ConfigDict would turn what replaces a string into a plain one.
        node[last] = new


def _replacement(old: Any, value: Any) -> Any:
    is_component = isinstance(old, ConfigDict) and "fn" in old
    if isinstance(value, str | os.PathLike):
        value = Typed(os.fspath(value))
        if not is_component or value.literal() is None:
            return value
        value = use(str(value))
    elif isinstance(value, ConfigDict):
        value = copy.deepcopy(value)
    elif isinstance(value, Mapping):
        value = section(value)
    elif callable(value):
        value = use(value)
    if is_component and "weight" in old and isinstance(value, ConfigDict):
        value.weight = value.get("weight", old.weight)
    return value


def _check_key(node: Any, name: str, parents: list[str]) -> None:
    key = ".".join(["config", *parents, name])
    if not isinstance(node, ConfigDict | dict):
        raise InputError(f"Unknown key {key}: {key.rpartition('.')[0]} has no keys under it.")
    known = [*node, *(parameters(resolve(node["fn"])) if "fn" in node else ())]
    if name not in known:
        hint = _WAYS_OUT.get(key, _WAYS_OUT.get(key.rpartition(".")[0], ""))
        raise InputError(f"Unknown key {key}. {suggest(name, set(known))}{hint}")
