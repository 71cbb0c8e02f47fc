"""What an environment is."""

import abc
import contextlib
import copy
import dataclasses
import numbers
import random
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import Any, Self

from rlx.data.images import Size
from rlx.data.prompts import Prompt
from rlx.data.rows import Row
from rlx.errors import InputError

_SPARE_TURNS = 64  # That a replay may take, beyond those of its episode.


@dataclasses.dataclass(frozen=True)
class Step:
    """An environment's answer to an action. Its first five fields are Gymnasium's."""

    observation: str | Sequence[str] = ""  # Several are a message each.
    reward: float = 0.0
    terminated: bool = False  # The task has come to its own end.
    truncated: bool = False
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For rewards.
    state: Hashable = None  # Equal for turns that face the same choice. None is the observation.
    role: str | None = None  # Who acts next, if another. That begins a fresh context.
    fresh: bool = False  # The next turn sees the observation alone: no prompt, and no history.
    calls: int = 0
    failed_calls: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.reward, numbers.Real) and not hasattr(self.reward, "__float__"):
            raise InputError(f"A Step's reward should be a number, not {self.reward!r:.60}.")
        try:
            hash(self.state)
        except TypeError:
            raise InputError(f"A Step's state must be hashable: {self.state!r:.60}.") from None


def checked(step: Any, source: str) -> Step:
    if not isinstance(step, Step):
        raise InputError(f"{source} should give an rlx.envs.Step, not {step!r:.60}.")
    return step


def begin(environment: "Environment", row: Row, seed: int) -> Step:
    """Resets it. The step is fresh if it takes the prompt's place."""
    step = environment.reset(row, seed)
    step = Step() if step is None else checked(step, "An environment's `reset`")
    if step.terminated or step.truncated:
        raise InputError("An environment's `reset` cannot end the episode.")
    if not step.observation and step.role not in (None, environment.roles[0]):
        raise InputError(f"The role {step.role!r} cannot begin without an observation.")
    return dataclasses.replace(step, fresh=bool(step.observation))


class Environment(abc.ABC):
    """What a policy acts in over several turns. Each episode has an instance of its own."""

    roles: tuple[str, ...] = ("agent",)  # The first acts first.
    frame: Callable[[Size], Size] | None = None  # The player's: see `Chat.frame`.

    def prompt(self, row: Row) -> Prompt:
        """Any instance may be asked. It raises `InputError` for a row that cannot be used."""
        return row["prompt"]

    def schemas(self, row: Row) -> list[dict[str, Any]]:
        """Of the tools that the prompt is to describe."""
        return []

    def reset(self, row: Row, seed: int) -> Step | None:  # noqa: B027 (optional)
        """A group shares its seed. An observation from here takes the prompt's place."""

    @abc.abstractmethod
    def step(self, action: str) -> Step: ...

    def fork(self) -> Self:
        """An independent copy, for trees, search and probes. Raise if there can be none."""
        return copy.deepcopy(self)

    def probes(self) -> Mapping[str, Callable[..., Any]]:
        """Tools with which a judge may inspect the state that an episode has left."""
        return {}

    def close(self) -> None:  # noqa: B027 (optional)
        """Called once the episode has been graded and dropped."""


Script = Generator[Step, str, Step]
"""What `Scripted.play` returns."""


class Scripted(Environment):
    """An environment that is written as a generator, `play`.

    That yields steps, is sent actions, and returns the last step. It is forked by playing it
    again, so it must draw only from `rng`.
    """

    @abc.abstractmethod
    def play(self, row: Row, rng: random.Random) -> Script: ...

    def absent(self, role: str) -> str:
        """What stands for a role's actions when it is left out."""
        return ""

    def reset(self, row: Row, seed: int) -> Step:
        # A script may change its instance, so replays start from a copy that is made before it.
        with contextlib.suppress(TypeError):  # One that cannot be copied can still be played.
            self._unplayed = copy.deepcopy(self)
        self._start, self._actions = (row, seed), list[tuple[str, str]]()
        self._script = self.play(row, random.Random(seed))
        first = checked(next(self._script, None), "A script's first `yield`")
        self._role = first.role or self.roles[0]
        return first

    def step(self, action: str) -> Step:
        self._actions.append((self._role, action))
        try:
            found = checked(self._script.send(action), "A script's `yield`")
        except StopIteration as end:
            last = checked(end.value, "A script's `return`")
            found = dataclasses.replace(last, terminated=not last.truncated)
        self._role = found.role or self._role
        return found

    def fork(self) -> Self:
        other = self._again()
        for _, action in self._actions:
            other.step(action)
        return other

    def worth(self, present: frozenset[str]) -> float:
        """The sum of the rewards if only these roles had acted, each just as it did."""
        said = {
            role: [a for r, a in self._actions if r == role] * (role in present)
            for role in self.roles
        }
        other, total = self._again(), 0.0
        # With everyone there, it ends where the episode did, which may be at a limit.
        is_whole = present >= {role for role, _ in self._actions}
        for _ in range(len(self._actions) + _SPARE_TURNS * (not is_whole)):
            own = said[other._role]
            last = other.step(own.pop(0) if own else self.absent(other._role))
            total += last.reward
            if last.terminated or last.truncated:
                break
        return total

    def _again(self) -> Self:
        if not hasattr(self, "_unplayed"):
            raise InputError(f"{type(self).__name__} cannot be copied, and so not replayed.")
        other: Any = copy.deepcopy(self._unplayed)
        other.reset(*self._start)
        return other
