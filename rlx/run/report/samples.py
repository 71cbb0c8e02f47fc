"""Chooses the sample groups that fit on the page, and puts them in the form that it shows."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from rlx.data.images import MARKER
from rlx.errors import InputError
from rlx.run.report.runs import Run, Series

MAX_BYTES = 12_000_000  # Of all samples as JSON, before the page compresses them.
MAX_FILES = 600
MAX_SAMPLES = 64  # From one file.
MAX_CHARACTERS = 20_000  # Of one text.

_FILE = re.compile(r"(\d+|initial|final)\.jsonl")
_IMAGE = re.compile(r"data:image/(png|jpeg);base64,[\w+/=]+")
_FACTS = ("reward", "advantage", "length", "finished")


def choose(series: Sequence[Series], notes: list[str]) -> list[dict[str, Any]]:
    """One entry for each chosen file, by run and step. First seeds and best points get the most."""
    queue = [
        (seed + rank + 4 * one.is_minor, (index, seed, _time(step)), run, step)
        for index, one in enumerate(series)
        for seed, run in enumerate(one.runs)
        for rank, step in enumerate(_by_interest(_steps(run)))
    ]
    queue.sort(key=lambda entry: entry[:2])
    chosen: dict[tuple[int, int, float], dict[str, Any]] = {}
    room, tried = MAX_BYTES, 0
    for _, place, run, step in queue[:MAX_FILES]:
        try:
            records = _read(run, step)
        except InputError as error:
            notes.append(str(error))
            records = []
        groups = _groups(records)
        if (room := room - len(json.dumps(groups))) < 0 and chosen:
            break
        tried += 1
        if groups:
            chosen[place] = {"run": run.name, "step": step, "saved": len(records), "groups": groups}
    if tried < len(queue):
        notes.append(
            f"To keep the page small, the samples come from {tried} of the {len(queue)} saved "
            "steps. Each run's folder has the others."
        )
    return [chosen[place] for place in sorted(chosen)]


def _steps(run: Run) -> list[str]:
    if not run.config:
        return []
    with run.folder.reading() as store:
        found = map(_FILE.fullmatch, store.children("samples"))
    return sorted((match[1] for match in found if match), key=_time)


def _time(step: str) -> float:
    return {"initial": -1, "final": math.inf}.get(step) or int(step)


def _by_interest(steps: list[str]) -> list[str]:
    """The last and first training steps, the evaluations, then ever finer steps between."""
    training = [step for step in steps if step.isdigit()]
    # The lowest set bit of a position is how coarse a grid it lies on.
    between = sorted(range(1, len(training) - 1), key=lambda position: -(position & -position))
    held_out = [step for step in reversed(steps) if not step.isdigit()]
    ordered = [*training[-1:], *training[:1], *held_out, *(training[i] for i in between)]
    return list(dict.fromkeys(ordered))


def _read(run: Run, step: str) -> list[dict[str, Any]]:
    name = f"samples/{step}.jsonl"
    with run.folder.reading() as store:
        data = store.read(name) or b""
    try:
        records = [json.loads(line) for line in data.splitlines() if line.strip()]
        if all(isinstance(record, dict) for record in records):
            return records
    except ValueError:
        pass
    raise InputError(f"{name} of {run.name} is left out: it is not JSON lines.")


def _groups(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first groups, whole, unless even one is too large."""
    members: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        members.setdefault(str(record.get("group", len(members))), []).append(record)
    groups, room = list[dict[str, Any]](), MAX_SAMPLES
    for name, group in members.items():
        if groups and len(group) > room:
            break
        first, samples = group[0], [_sample(record) for record in group[:room]]
        groups.append(
            {
                "group": name,
                "row": str(first.get("row", "")),
                "prompt": _cut(MARKER.sub("<image>", _prompt(first.get("prompt", "")))),
                "samples": samples,
                "images": _images(first.get("images")),
                "boxes": _boxes(first.get("true_boxes")),
            }
        )
        room -= len(samples)
    return groups


def _prompt(prompt: Any) -> str:
    if isinstance(prompt, list) and all(isinstance(turn, dict) for turn in prompt):
        return "\n".join(f"{turn.get('role')}: {turn.get('content')}" for turn in prompt)
    return str(prompt)


def _sample(record: dict[str, Any]) -> dict[str, Any]:
    """`shades` has every list `token_NAME` with a value for each token: each can colour them."""
    tokens, used = [], 0
    for token in map(str, every := record.get("tokens") or []):
        if (used := used + len(token)) > MAX_CHARACTERS:
            break
        tokens.append(token)
    shades = {
        name.removeprefix("token_"): [_short(value) for value in values[: len(tokens)]]
        for name, values in record.items()
        if name.startswith("token_") and isinstance(values, list) and len(values) == len(every)
    }
    return {
        **{name: record[name] for name in _FACTS if name in record},
        "rewards": record.get("rewards") or {},
        **{
            kind: {name: _cut(str(text)) for name, text in (record.get(kind) or {}).items()}
            for kind in ("errors", "judgments")
        },
        "completion": _cut(str(record.get("completion", ""))),
        "tokens": tokens,
        "tokens_left_out": len(every) - len(tokens),
        "shades": shades,
        "steps": _scored_steps(record),
        "images": _images(record.get("turn_images")),
        "boxes": _boxes(record.get("boxes")),
    }


def _images(found: Any) -> list[str]:
    """Only pixels that the record itself holds."""
    return [x for x in found if _IMAGE.fullmatch(str(x))] if isinstance(found, list) else []


def _boxes(found: Any) -> list[list[float | None]]:
    boxes = (x for x in found if isinstance(x, list)) if isinstance(found, list) else ()
    return [list(map(_short, box)) for box in boxes if len(box) == 4]


def _scored_steps(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Each step's text, with the score that each reward gave it."""
    steps, scores = record.get("steps"), record.get("step_scores")
    if not isinstance(steps, list) or not isinstance(scores, dict):
        return []
    lists = {name: own for name, own in scores.items() if isinstance(own, list)}
    found, room = [], MAX_CHARACTERS
    for n, text in enumerate(map(str, steps)):
        own = {name: _short(each[n]) if n < len(each) else None for name, each in lists.items()}
        found.append({"text": text[:room] + " [cut]" * (len(text) > room), "scores": own})
        if (room := room - len(text)) < 0:
            break
    return found


def _short(value: Any) -> float | None:
    return float(f"{value:.4g}") if isinstance(value, int | float) else None


def _cut(text: str) -> str:
    extra = len(text) - MAX_CHARACTERS
    return text if extra <= 0 else f"{text[:MAX_CHARACTERS]} [{extra} more characters left out]"
