"""Annotations for the options of a component that name something outside it.

What they name is checked before training, and frozen weights are fingerprinted in checkpoints.
"""

import functools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from rlx.config.components import Component

ONLINE = "online:"

ModelName = Annotated[str, "model"]
"""`policy`, `reference` (the starting model), or any model that has the policy's tokenizer."""
ScorerName = Annotated[str, "scorer"]
"""A reward model's run or Hugging Face folder, a preference run, or `online:NAME`."""
JudgeName = Annotated[str, "judge"]
"""`policy`, `reference`, any language model, or `MODEL@URL` for an OpenAI-compatible server."""
EncoderName = Annotated[str, "encoder"]
"""A sentence encoder: a hub id, or its folder."""
RewardName = Annotated[str, "reward"]
"""A member of `config.rewards`."""
Column = Annotated[str, "column"]
"""A column in which every row must have a value."""
Word = Annotated[str, "word"]
"""Text that is a single token, whose logit a head reads."""


def named(member: Component, kind: Any) -> list[str]:
    """The values of the options that are annotated as `kind`, or as a tuple of it."""
    return [
        name
        for part in parts_of(member).values()
        for option, value in part.options.items()
        if value is not None and _mentions(_hints(part.fn).get(option), kind)
        for name in ([value] if isinstance(value, str) else value)
    ]


def parts_of(value: Any, key: str = "") -> dict[str, Component]:
    """A component and all those among its options, by their keys."""
    found = {key: value} if isinstance(value, Component) else {}
    inner = value.options if isinstance(value, Component) else value
    for name, option in inner.items() if isinstance(inner, Mapping) else ():
        found |= parts_of(option, f"{key}.{name}")
    return found


@functools.cache
def _hints(fn: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(fn, include_extras=True)
    except (NameError, TypeError):
        return {}


def _mentions(hint: Any, kind: Any) -> bool:
    return hint == kind or any(_mentions(part, kind) for part in typing.get_args(hint))
