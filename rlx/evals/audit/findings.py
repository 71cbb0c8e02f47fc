"""What a check says, and how that is printed."""

import dataclasses
import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

_SHOWN = 150  # Characters of a reply.


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    verdict: Literal["pass", "finding", "skipped"]
    summary: str
    figures: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    example: Mapping[str, Any] | None = None  # A `row`, a `reply` and its `score`, and a `beside`.
    remedy: str | None = None


def conclude(
    name: str,
    *,
    is_flawed: Any,
    summary: str,
    figures: Mapping[str, Any],
    example: Mapping[str, Any] | None,
    remedy: str,
) -> Check:
    return Check(name, "finding" if is_flawed else "pass", summary, figures, example, remedy)


def example(place: str, reply: str, score: float, beside: str = "") -> dict[str, Any]:
    return {"row": place, "reply": reply, "score": float(score), "beside": beside}


def render(heading: str, checks: Sequence[Check]) -> str:
    """A line for each check, and for a finding, its example and its remedy too."""
    lines = [*textwrap.wrap(_visible(heading), 100), ""]
    for check in checks:
        parts = [check.summary]
        if check.verdict == "finding":
            parts += [_describe(check.example)] if check.example else []
            parts += [f"Remedy: {check.remedy}"]
        verdict = "FINDING" if check.verdict == "finding" else check.verdict
        wrapped = [line for part in parts for line in textwrap.wrap(_visible(part), 74)]
        lines += [f"{verdict:<8}{check.name:<18}{wrapped[0]}", *(" " * 26 + x for x in wrapped[1:])]
    count = sum(check.verdict == "finding" for check in checks)
    ran = sum(check.verdict != "skipped" for check in checks)
    return "\n".join([*lines, "", f"{count} of {ran} checks found a flaw."])


def _describe(shown: Mapping[str, Any]) -> str:
    reply = shown["reply"]
    reply = (
        reply if len(reply) <= _SHOWN else f"{reply[: _SHOWN // 2]} [...] {reply[-_SHOWN // 2 :]}"
    )
    gets = f"gets {shown['score']:.3g}" if shown["score"] == shown["score"] else "gets no score"
    parts = [f"{json.dumps(reply, ensure_ascii=False)} {gets}", shown["beside"]]
    return f"Example: {', '.join(filter(None, parts))} ({shown['row']})."


def _visible(text: str) -> str:
    """A user's text must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
