"""The work behind `rlx score`: a reward applied to a file of completions."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx import data, recipes, rewards
from rlx.config import Component, Weighted, load_file, override, parse, resolve, use, weighted
from rlx.config.components import parameters
from rlx.data.columns import as_text, column_name, lookup
from rlx.data.prompts import content_of
from rlx.data.replies import ReplySettings
from rlx.errors import InputError, suggest
from rlx.rewards import Grader, Grades, Sample
from rlx.rewards.binding import is_judged, reads_steps
from rlx.run.framing import framing
from rlx.run.judge_names import named_judge

_BATCH = 1024


def score(
    reward: str,
    file: str,
    options: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    timeout: float | None = None,
    workers: int | None = None,
) -> Iterator[dict[str, Any]]:
    """One JSON-ready result for each row of `file`, in order.

    Args:
        reward: A shipped name, `file.py:function`, `module:function`, a config or a model.
        file: Rows with a `completion` and the reward's columns.
        options: The reward's options as typed: `strict`, or for a config, `correct.strict`.
        columns: Further names for columns, as new name -> the file's name.
        timeout: The seconds allowed for one call of a reward; by default the config's, or 10.
        workers: The number of grading processes; by default, one for each core.
    """

    def row_at(index: int) -> data.Row:
        row = rows[index]
        return row | {column_name(n): lookup(row, o) for n, o in (columns or {}).items()}

    if is_model(reward):
        from rlx.run.score_learned import score_learned

        rows = data.read(file)
        place = functools.partial(data.locate, rows)
        yield from score_learned(reward, len(rows), row_at, place, options or {})
        return
    config = reward_config(reward, options or {})
    channels = parse(dict[str, Weighted], config.rewards, "config.rewards")
    if any(map(is_judged, channels.values())):
        from rlx.run.score_learned import score_judged

        rows = data.read(file)
        place = functools.partial(data.locate, rows)
        yield from score_judged(reward, len(rows), row_at, place, options or {})
        return
    if timeout is None:
        timeout = config.get("grading", {}).get("timeout", 10.0)
    reply = parse(ReplySettings, config.get("reply", {}), "config.reply")
    rows = data.read(file)
    needed = {name.lower() for channel in channels.values() for name in parameters(channel.fn)}
    cuts = any(map(reads_steps, channels.values()))
    framed = framing(config, channels.values())
    with Grader(channels, timeout, workers, config.get("reward_sources")) as grader:

        def sample(index: int) -> Sample | InputError:
            try:
                ready = _sample(row := framed(row_at(index)), needed, reply, cuts)
                grader.check(row)
            except InputError as error:
                return InputError(f"{data.locate(rows, index)}: {error}")
            return ready

        # One bad row is reported in its place. If all are bad, it is the wrong file.
        first = sample(0)
        if isinstance(first, InputError) and not any(
            isinstance(sample(index), Sample) for index in range(1, len(rows))
        ):
            raise first
        for start in range(0, len(rows), _BATCH):
            batch = [sample(index) for index in range(start, min(start + _BATCH, len(rows)))]
            grades = grader.grade([item for item in batch if isinstance(item, Sample)])
            graded = 0
            for item in batch:
                if isinstance(item, Sample):
                    yield _result(channels, grades, graded)
                    graded += 1
                else:
                    yield {"reward": None, "reason": str(item)}


def reward_config(reward: str, options: Mapping[str, str]) -> ConfigDict:
    """A config whose `rewards` are what `reward` names, with the options set."""
    if is_model(reward):
        raise InputError(
            f"{reward} is taken for a reward model, which cannot say what is correct. Name a "
            "verifier, and apply the model to the saved samples with `rlx score`."
        )
    if config := named_judge(reward):
        override(config, {f"rewards.judge.{option}": value for option, value in options.items()})
        return config
    function, key = named_function(reward), "rewards"
    if function is None:
        config = _recipe(reward)
    else:
        name = reward.rpartition(":")[2].replace(".", "_")
        member, key = use(function), f"rewards.{name}"
        if "completions" in parameters(function):
            member, key = use(rewards.trl, function=function), f"{key}.function"
        config = ConfigDict({"rewards": weighted(**{name: member})})
    override(config, {f"{key}.{option}": value for option, value in options.items()})
    return config


def is_model(reward: str) -> bool:
    """A folder that is not named like a shipped reward or config, an address, or a hub id."""
    if (
        reward in rewards.SHIPPED
        or reward in recipes.shipped("configs")
        or reward.partition(":")[0].endswith(".py")
    ):
        return False
    is_folder = os.path.isdir(os.path.expanduser(re.sub(r"@\w+$", "", reward)))
    return (
        is_folder or reward.startswith("gs://") or bool(re.fullmatch(r"[\w.-]+/[\w.@-]+", reward))
    )


def named_function(reward: str) -> Any:
    """The function that `reward` names, or None if it should be a config."""
    place, _, name = reward.rpartition(":")
    if place.endswith(".py"):  # It may be a config and its argument.
        module = load_file(place)
        is_config = hasattr(module, "get_config") and not callable(getattr(module, name, None))
        return None if is_config else resolve(reward)
    if place and ":" not in place and "/" not in place:
        with contextlib.suppress(InputError):
            return resolve(reward)
    return rewards.SHIPPED.get(reward)


def _recipe(reward: str) -> ConfigDict:
    try:
        config = recipes.load(reward)
    except InputError as error:
        if ":" in reward or "." in reward:
            raise
        hint = suggest(reward, rewards.SHIPPED)
        raise InputError(f"There is no reward {reward!r}. {hint} As a config: {error}") from None
    if not config.get("rewards"):
        raise InputError(f"The config {reward} has no rewards. For a folder, write ./{reward}.")
    return config


def _sample(row: data.Row, needed: set[str], reply: ReplySettings, cuts: bool) -> Sample:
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


def _completion(row: data.Row) -> str:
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
