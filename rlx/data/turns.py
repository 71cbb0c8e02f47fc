"""The record of an episode's turns, as rewards and logs see it."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlx.data.prompts import Messages


@dataclasses.dataclass(frozen=True)
class Turn:
    """One turn of an episode: the policy's action, and the environment's answer."""

    action: str  # What the policy wrote.
    observation: str = ""  # What came back, as it was shown.
    reward: float = 0.0  # The environment's.
    role: str = "agent"
    seen: str = ""  # The text that the action answers. Empty after the row's prompt.
    fresh: bool = False  # Its context began with `seen`.
    calls: int = 0  # Of tools, with the failed ones.
    failed_calls: int = 0
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The environment's.
    images: Sequence[str] = ()  # The sources of those that came with it.

    @property
    def text(self) -> str:
        """As a step of a transcript. Only what the environment said is quoted, with `>`."""
        whose = "" if self.role == "agent" else f"{self.role}: "
        action = re.sub(r"(?m)^(?=\s*>)", r"\\", self.action)
        return f"{_quoted(self.seen * self.fresh)}{whose}{action}\n{_quoted(self.observation)}"


def _quoted(text: str) -> str:
    return "".join(f">{line}\n" for line in text.splitlines())


def conversations(prompt: Messages, turns: Sequence[Turn]) -> list[Messages]:
    """One for each context, with observations as the user's messages."""
    found = [list(prompt)]
    for n, turn in enumerate(turns):
        found += [[]] if turn.fresh else []
        if turn.fresh or n:
            found[-1].append({"role": "user", "content": turn.seen})
        found[-1].append({"role": "assistant", "content": turn.action})
    return found[1:] if turns[0].fresh else found
