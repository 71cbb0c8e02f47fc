"""The sample that a reward is given, and what a reward can declare about itself."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, TypeVar

from rlx.config import Component
from rlx.config.components import parameters
from rlx.data.replies import ReplySettings, split_steps
from rlx.data.turns import Turn
from rlx.errors import InputError

if TYPE_CHECKING:  # It imports JAX.
    from rlx.types import Level


F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Sample:
    """One completion, with the row of data that it answers."""

    row: Mapping[str, Any]
    completion: str
    finished: bool  # It ended by EOS or a stop string, within the token limit.
    length: int | None  # In tokens. None only in a scored file that does not give it.
    cut: Sequence[str] = ()  # Its steps, if they are not its lines.
    turns: Sequence[Turn] = ()  # Of an episode, whose `completion` is its last action.
    live: Any = None  # Holds its `environment`, in the process that played it.

    @property
    def steps(self) -> list[str]:
        return list(self.cut) or split_steps(self.completion, ReplySettings.step_end)


def checked_by(*checks: Callable[..., Any]) -> Callable[[F], F]:
    """Gives a reward cheap checks that raise `InputError` before training starts.

    A check names some of the reward's parameters. It runs once if they are all options, and
    otherwise for each row that is checked.
    """

    def attach(reward: F) -> F:
        vars(reward)["checks"] = checks
        return reward

    return attach


def per_group(reward: F) -> F:
    """Marks a reward that takes `samples`, all of one row, and returns a score for each."""
    vars(reward)["per_group"] = True
    return reward


def itemized(reward: F) -> F:
    """Marks a reward that returns a list of scores, such as one for each test."""
    vars(reward)["level"] = "item"
    return reward


def stepwise(reward: F) -> F:
    """Marks a reward that returns a score for each step. Any other count stops the run."""
    vars(reward)["stepwise"] = True
    return itemized(reward)


def is_stepwise(reward: Component) -> bool:
    return getattr(reward.fn, "stepwise", False)


def reads_steps(reward: Component) -> bool:
    """Whether it might. Cutting every reply is work that other rewards can do without."""
    sees_samples = is_batch(reward) or getattr(reward.fn, "per_group", False)
    return sees_samples or is_stepwise(reward) or "steps" in parameters(reward.fn)


def check_step_count(name: str, scores: Sized, steps: Sequence[str]) -> None:
    if len(scores) != len(steps):
        raise InputError(
            f"Reward {name!r} gave {len(scores)} step scores for a reply of {len(steps)} steps: "
            f"{list(steps)!r:.200}. Score the `steps` that it is given, or change config.reply."
        )


def level_of(reward: Component) -> "Level":
    return getattr(reward.fn, "level", "sample")


def is_batch(reward: Component) -> bool:
    return getattr(reward.fn, "is_batch", False)


def is_judged(reward: Component) -> bool:
    return getattr(reward.fn, "is_judged", False)
