"""Scoring with host rewards."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from rlx.config import Component, parse
from rlx.config.components import parameters
from rlx.data.columns import as_text, lookup
from rlx.data.prompts import content_of
from rlx.data.replies import ReplySettings
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.rewards.grader import Grader, Grades
from rlx.rewards.protocol import Sample, reads_steps
from rlx.run.rating.framing import framing


class ByRules:
    """A config's `channels`. A row may say whether its completion `finished`, and its `length`."""

    rows_at_once = 1024

    def __init__(
        self,
        config: ConfigDict,
        channels: Mapping[str, Component],
        timeout: float | None,
        workers: int | None,
        cleanup: contextlib.ExitStack,
    ) -> None:
        if timeout is None:
            timeout = config.get("grading", {}).get("timeout", 10.0)
        self._channels = channels
        self._reply = parse(ReplySettings, config.get("reply", {}), "config.reply")
        self._needed = {name.lower() for own in channels.values() for name in parameters(own.fn)}
        self._cuts = any(map(reads_steps, channels.values()))
        self._framed = framing(config, channels.values())
        grader = Grader(channels, timeout, workers, config.get("reward_sources"))
        self._grader = cleanup.enter_context(grader)

    def prepare(self, row: Row) -> Sample:
        row = self._framed(row)
        sample = _sample(row, self._needed, self._reply, self._cuts)
        self._grader.check(row)
        return sample

    def results(self, prepared: Sequence[Sample]) -> Iterator[dict[str, Any]]:
        grades = self._grader.grade(prepared)
        return (_result(self._channels, grades, index) for index in range(len(prepared)))


def _sample(row: Row, needed: set[str], reply: ReplySettings, cuts: bool) -> Sample:
    """A column that no reward needs is not held against the row."""
    finished = as_text(row.get("finished", True)).strip().lower().removesuffix(".0")
    if "finished" in needed and finished not in ("true", "false", "1", "0"):
        raise InputError(f"`finished` should be true or false, not {row['finished']!r}.")
    digits = as_text(row.get("length")).strip().removesuffix(".0")
    length = int(digits) if digits.isdecimal() and len(digits) < 19 else None
    if "length" in needed and length is None:
        raise InputError(f"`length` should be a number of tokens, not {lookup(row, 'length')!r}.")
    text = _completion(row)
    steps = reply.cut(text).texts if cuts else ()
    return Sample(row, text, finished in ("true", "1"), length, steps)


def _completion(row: Row) -> str:
    """The text, or the last message with its tool calls as a model would write them."""
    if lookup(row, "completion") is None:
        raise InputError("the completion is null.")
    reply = content_of(row, "completion")
    if isinstance(reply, str):
        return reply
    last = reply[-1]
    if last["role"] != "assistant" or not isinstance(last["content"], str):
        raise InputError("the completion's last message should be the assistant's text.")
    calls = last.get("tool_calls", [])
    calls = calls if isinstance(calls, list) else [calls]
    return last["content"] + "".join(f"<tool_call>{as_text(call)}</tool_call>" for call in calls)


def _result(
    channels: Mapping[str, Component], grades: Mapping[str, Grades], i: int
) -> dict[str, Any]:
    """The weighted sum, which is null if a channel that applies and has weight gave no score."""
    scores: dict[str, float | None] = {}
    total, reasons = 0.0, []
    for name, channel in channels.items():
        if grades[name].applies[i]:
            value = float(str(grades[name].values[i]))  # 0.1, not float32's 0.10000000149.
            total += value * channel.weight if channel.weight else 0.0
            scores[name] = None if math.isnan(value) else value
            if reason := grades[name].errors[i] or (scores[name] is None and "it gave no score"):
                reasons.append(f"{name}: {reason}")
    result: dict[str, Any] = {"reward": total if scores and not math.isnan(total) else None}
    if len(channels) > 1:
        result["channels"] = scores
    lists = {name: each.items[i] for name, each in grades.items() if each.items[i]}
    if lists:
        result["items"] = {n: [None if math.isnan(x) else x for x in v] for n, v in lists.items()}
    if reasons or not scores:
        result["reason"] = "; ".join(reasons) or "no reward applies to this row's source"
    return result
