"""Reward functions that were written for TRL."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rlx.config import Component
from rlx.config.components import parameters
from rlx.errors import InputError, suggest
from rlx.rewards.binding import with_aliases
from rlx.rewards.protocol import Sample, checked_by, per_group


@dataclasses.dataclass(frozen=True)
class _TokenCount:
    """Stands in for a completion's token ids, of which a host reward knows only the number."""

    length: int | None

    def __len__(self) -> int:
        if self.length is None:
            raise TypeError("`completion_ids` have no length without a `length` column")
        return self.length

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError("`completion_ids` have a length here, but the ids cannot be read")


def _arguments(samples: Sequence[Sample], function: Component, chat: bool | None) -> dict[str, Any]:
    row = with_aliases(samples[0].row, parameters(function.fn))
    prompt = row.get("prompt")
    as_messages = isinstance(prompt, list | tuple) if chat is None else chat
    if as_messages and isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    return {
        **{n: [row[n]] * len(samples) for n in row if n not in ("prompt", "completion")},
        "prompts": [prompt] * len(samples),
        "completions": [
            [{"role": "assistant", "content": s.completion}] if as_messages else s.completion
            for s in samples
        ],
        "completion_ids": [_TokenCount(sample.length) for sample in samples],
        "log_extra": lambda *_, **__: None,
        "log_metric": lambda *_, **__: None,
    }


def _check_columns(function: Component | None, row: Mapping[str, Any]) -> None:
    assert function
    given = {**_arguments([Sample(row, "", True, 0)], function, None), **function.options}
    for name, parameter in parameters(function.fn).items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(
                f"the function needs {name!r}, which is no column. {suggest(name, row)}"
            )


def _check_function(function: Component | None) -> None:
    if function is None:
        raise InputError("say which function to adapt: use(rewards.trl, function=...).")


@checked_by(_check_function, _check_columns)
@per_group
def trl(
    samples: Sequence[Sample], *, function: Component | None = None, chat: bool | None = None
) -> Any:
    """Calls a TRL-style batch `function(prompts, completions, **columns)` once for each group.

    Completions are messages if the prompt is, as in TRL, unless `chat` says otherwise.
    """
    assert function
    arguments, named = _arguments(samples, function, chat), parameters(function.fn)
    signature = inspect.signature(function.fn).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature):
        arguments = {name: value for name, value in arguments.items() if name in named}
    return function(**arguments)
