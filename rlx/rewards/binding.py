"""How the parameters of a host reward are filled, and what it may return."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.config import Component
from rlx.config.components import parameters
from rlx.data.columns import column_name, heading_of
from rlx.errors import InputError, suggest
from rlx.rewards.cells import reader_for
from rlx.rewards.protocol import Sample, is_batch, is_stepwise, level_of

SAMPLE_FIELDS = ("completion", "finished", "length")
_LARGEST = float(np.finfo(np.float32).max)


class Binding:
    """One channel's reward, with the source of each of its parameters."""

    def __init__(self, channel: str, reward: Component) -> None:
        self.channel = channel
        if is_batch(reward):
            raise self._error(
                "is a batch reward, which needs a policy and its samples. "
                "It works in `rlx train`, and beside a verifier in `rlx eval`."
            )
        self.per_group, self.stepwise = getattr(reward.fn, "per_group", False), is_stepwise(reward)
        self.fields: list[str] = []
        self.required: list[str] = []
        self.optional: list[str] = []
        self._options = dict(reward.options)
        self._ambiguous: list[str] = []
        self._typed: dict[str, tuple[str, Callable[[str], Any]]] = {}  # Annotation and reader.
        for name, parameter in parameters(reward.fn).items():
            if not (self.per_group and name == "samples"):
                self._place(name, parameter)
        kinds = {p.kind for p in inspect.signature(reward.fn).parameters.values()}
        self._takes_all = inspect.Parameter.VAR_KEYWORD in kinds
        if inspect.Parameter.POSITIONAL_ONLY in kinds:
            raise self._error("has positional-only parameters, but they are filled by name.")
        if "completions" in self.required:
            raise self._error(
                "takes `completions`, as TRL's batch functions do. "
                "Wrap it: use(rewards.trl, function=...)."
            )
        self._row_checks = []
        for check in getattr(reward.fn, "checks", ()):
            names = list(parameters(check))
            if all(name in self._options for name in names):
                self._run(check, names, self._options)
            else:
                self._row_checks.append((check, names))

    def _place(self, name: str, parameter: inspect.Parameter) -> None:
        value = self._options.pop(name, parameter.default)
        if read := reader_for(parameter.annotation):
            self._typed[name] = inspect.formatannotation(parameter.annotation).strip("'"), read
        if name.lower() in SAMPLE_FIELDS:
            if _is_changed(value, parameter):
                raise self._error(f"gets {name!r} from each sample, so a config cannot set it.")
            self.fields.append(name)
        elif value is parameter.empty and name in ("steps", "turns"):
            self.fields.append(name)
        elif value is parameter.empty:
            self.required.append(name)
        elif parameter.kind is parameter.KEYWORD_ONLY or _is_changed(value, parameter):
            self._options[name] = value
        elif value is None:
            self.optional.append(name)
        else:
            self._options[name] = value
            self._ambiguous.append(name)

    def columns(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The part of `row` that the reward reads."""
        row = with_aliases(row, (*self.required, *self.optional, *self._ambiguous))
        for name in self.required:
            if name not in row:
                same = [column for column in row if column_name(column) == name.lower()]
                hint = f"Did you mean {same[0]!r}?" if same else suggest(name, row)
                if not (self.fields or self.per_group or self._takes_all):
                    hint = f"For the model's reply, call the parameter `completion`. {hint}"
                raise self._error(
                    f"needs the column {name!r}, which the data lacks. {hint} "
                    f"To read another in its place, pass --column {name}=NAME."
                )
        for name in self._ambiguous:
            if name in row:
                raise self._error(
                    f"has an option {name!r}, and the data has a column of that name. To read the "
                    "column, remove the default; to keep the option, put it after `*`."
                )
        if "steps" in self.fields and "steps" in row:
            raise self._error(
                "takes `steps`, which are the completion's, and the data has a column of that "
                "name. Rename the column."
            )
        names = [*row] if self._takes_all else [*self.required, *self.optional]
        names = [n for n in names if n in row and n not in (*SAMPLE_FIELDS, *self._options)]
        return {name: self._as_annotated(name, row[name]) for name in names}

    def _as_annotated(self, name: str, value: Any) -> Any:
        if name not in self._typed or not isinstance(value, str):
            return value
        if name in self.optional and not value.strip():
            return None
        kind, read = self._typed[name]
        try:
            return read(value)
        except ValueError:
            raise self._error(f"takes `{name}: {kind}`, but the row has {value!r:.60}.") from None

    def check(self, row: Mapping[str, Any]) -> None:
        known = {**dict.fromkeys(self.optional), **self._options, **self.columns(row), "row": row}
        for check, names in self._row_checks:
            self._run(check, names, known)

    def arguments(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """What one call gets beside its options: one sample, or a group if `per_group`."""
        first = samples[0]
        if self.per_group:
            row = dict(first.row)
            return {"samples": [dataclasses.replace(sample, row=row) for sample in samples]}
        if "turns" in self.fields and not first.turns:
            raise self._error("takes `turns`, which only episodes have: see config.episodes.")
        fields = [*self.fields, *(SAMPLE_FIELDS if self._takes_all else ())]
        return {**self.columns(first.row), **{n: getattr(first, n.lower()) for n in fields}}

    def _run(self, check: Callable[..., Any], names: list[str], known: Mapping[str, Any]) -> None:
        try:
            check(**{name: known[name] for name in names})
        except InputError as error:
            raise InputError(f"Reward {self.channel!r}: {error}") from None

    def _error(self, text: str) -> InputError:
        return InputError(f"Reward {self.channel!r} {text}")


def with_aliases(row: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """`row`, with columns also as parameters spell them: `Answer`, or `expected_result`."""
    return {**{n: row[heading] for n in names if (heading := heading_of(row, n))}, **row}


def _is_changed(value: Any, parameter: inspect.Parameter) -> bool:
    """Whether a config set it. Parsed options hold the defaults too, with lists as tuples."""
    default = parameter.default
    return value is not default and value != (tuple(default) if type(default) is list else default)


def call(rewards: Mapping[str, Component], task: tuple[str, dict[str, Any]]) -> list[Any]:
    """Makes one call of a channel's reward. Gives each sample a score or list, NaN for none."""
    channel, arguments = task
    reward = rewards[channel]
    returned = reward(**arguments)
    if inspect.iscoroutine(returned):
        import asyncio

        returned = asyncio.run(returned)
    read = _items if level_of(reward) == "item" else _score
    if not getattr(reward.fn, "per_group", False):
        return [read(returned)]
    scores, count = [read(value) for value in returned], len(arguments["samples"])
    if len(scores) != count:
        raise ValueError(f"the reward returned {len(scores)} scores for {count} completions")
    return scores


def _items(value: Any) -> list[float] | float:
    if value is None:
        return math.nan
    if not isinstance(value, list | tuple) and np.ndim(value) != 1:
        raise TypeError(f"the reward is itemized, but returned a {type(value).__name__}")
    return [_score(item) for item in value]


def _score(value: Any) -> float:
    if value is None:
        return math.nan
    if isinstance(value, list | tuple) or np.ndim(value) > 0:
        raise TypeError(
            "the reward returned a list in place of a number: see rewards.stepwise and "
            "rewards.itemized"
        )
    if not isinstance(value, numbers.Number) and not hasattr(value, "__float__"):
        raise TypeError(f"the reward returned a {type(value).__name__}, not a number or None")
    score = float(value)  # type: ignore[arg-type]
    return score if abs(score) <= _LARGEST else math.nan
