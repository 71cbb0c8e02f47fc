"""The parts of a reply: its steps of reasoning, and the answer that follows them."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pydantic import NonNegativeFloat, PositiveInt

from rlx.config import Component
from rlx.config.components import parameters
from rlx.errors import InputError

__all__ = ["at_entropy", "split_steps"]

_OFFERED = ("text", "tokens", "entropy")  # To a splitter, by name.


class Steps(NamedTuple):
    texts: list[str]  # They join up to the reply. There is at least one.
    ids: list[int]  # The step of each token. Every step has a token.


@dataclasses.dataclass(frozen=True)
class ReplySettings:
    step_end: str = "\n"  # A regular expression. A step ends after each match.
    splitter: Component | None = None  # Takes its place: from `text` to a list of its steps.
    max_steps: PositiveInt | None = None  # Any further ones are part of the last.
    answer_mark: str = "####"  # The text between the reasoning and the answer.
    start: str = ""  # Every reply is made to begin with it. It counts as part of the prompt.

    def __post_init__(self) -> None:
        check_step_end(self.step_end, "config.reply.step_end")
        if not self.answer_mark:
            raise InputError("config.reply.answer_mark cannot be empty text.")
        if self.splitter:
            if not self.splitter_reads:
                raise InputError(f"config.reply.splitter should take one of {', '.join(_OFFERED)}.")
            options = {**self.splitter.options, **dict.fromkeys(self.splitter_reads)}
            Component(self.splitter.fn, options).check_call("config.reply.splitter")

    @property
    def splitter_reads(self) -> list[str]:
        return [name for name in _OFFERED if self.splitter and name in parameters(self.splitter.fn)]

    def cut(
        self, text: str, tokens: Sequence[str] | None = None, entropy: Sequence[float] | None = None
    ) -> Steps:
        """`tokens` are the texts of those that were sampled, which nothing here encodes again.

        A token is in the step in which its middle lies. A step that is left without a token, being
        inside one, joins the step before it.
        """
        tokens = None if tokens is None else _aligned(tokens, text)
        starts = _worded(text, self._starts(text, tokens, entropy))
        if tokens:
            used = sorted(set(_steps_of(tokens, starts)))
            starts = [0, *(starts[step] for step in used[1:])]
        starts = starts[: self.max_steps]
        return Steps(_pieces(text, starts), _steps_of(tokens or (), starts))

    def _starts(self, text: str, tokens: Any, entropy: Any) -> Iterable[int]:
        if not self.splitter:
            return (match.end() for match in re.finditer(self.step_end, text))
        known = dict(zip(_OFFERED, (text, tokens, entropy), strict=True))
        if lacking := [name for name in self.splitter_reads if known[name] is None]:
            raise InputError(
                f"config.reply.splitter reads `{lacking[0]}`, which only samples have."
            )
        return _located(text, self.splitter(**{name: known[name] for name in self.splitter_reads}))


def check_step_end(step_end: str, key: str) -> None:
    try:
        is_empty = re.fullmatch(step_end, "")
    except re.error as error:
        raise InputError(f"{key} is no regular expression: {error}.") from None
    if is_empty:
        raise InputError(f"{key} cannot be empty text, nor match it.")


def split_steps(text: str, step_end: str) -> list[str]:
    """Cuts a text after each match of `step_end`, into pieces that join up to it.

    White space alone is no step, and joins its neighbour.
    """
    return _pieces(text, _worded(text, (match.end() for match in re.finditer(step_end, text))))


def at_entropy(
    tokens: Sequence[str],
    entropy: Sequence[float],
    threshold: NonNegativeFloat = 1.0,
    skip: str = "",
) -> list[str]:
    """A splitter: a step begins with each token that was drawn at over `threshold` nats.

    It does not if the token has only characters of `skip`, such as brackets, and white space.
    """
    steps = [""]
    for token, nats in zip(tokens, entropy, strict=True):
        is_skipped = token.strip() and not token.strip().strip(skip)
        steps += [""] * (nats > threshold and not is_skipped)
        steps[-1] += token
    return steps


def _aligned(tokens: Sequence[str], text: str) -> list[str]:
    """Without what the text lacks: a space that decoding drops, or all after a stop string."""
    whole = "".join(tokens)
    first = max(whole.find(text), 0) if whole != text else 0
    ends = [max(end - first, 0) for end in itertools.accumulate(map(len, tokens))]
    return [text[a:b] for a, b in itertools.pairwise([0, *ends])]


def _located(text: str, steps: Any) -> list[int]:
    """Where each step starts. What a splitter drops between two stays with the first."""
    if not isinstance(steps, list | tuple) or not all(isinstance(step, str) for step in steps):
        raise InputError(f"config.reply.splitter should give a list of texts, not {steps!r:.60}.")
    starts, end = [], 0
    for step in steps:
        if (start := text.find(step, end)) < 0:
            raise InputError(
                f"config.reply.splitter gave the step {step!r:.60}, which is not next in the reply "
                f"{text!r:.60}. It may drop text between steps, but change none."
            )
        starts += [start] * bool(step.strip())
        end = start + len(step)
    return starts[1:]


def _worded(text: str, starts: Iterable[int]) -> list[int]:
    """0, and the later starts of pieces that hold more than white space."""
    cuts = itertools.pairwise([0, *starts, len(text)])
    return [0, *[a for a, b in cuts if text[a:b].strip()][1:]]


def _pieces(text: str, starts: Sequence[int]) -> list[str]:
    return [text[a:b] for a, b in itertools.pairwise([*starts, len(text)])]


def _steps_of(tokens: Sequence[str], starts: Sequence[int]) -> list[int]:
    ends = zip(itertools.accumulate(map(len, tokens)), tokens, strict=True)
    return [bisect.bisect_right(starts, end - len(token) / 2) - 1 for end, token in ends]
