"""The verifiers for predictions of what a program prints and returns."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from rlx.data.columns import as_text, structured
from rlx.errors import InputError
from rlx.rewards.extraction import after_reasoning, tagged
from rlx.rewards.protocol import checked_by, itemized


def _true_states(states: Any) -> list[str]:
    states = structured(states)
    if not isinstance(states, list) or not states or not all(isinstance(s, str) for s in states):
        raise InputError(f"`states` should be a list of printed lines, not {states!r:.80}.")
    return [state.strip() for state in states]


def _check_marks(opening: str, closing: str) -> None:
    if not closing or opening == closing:
        raise InputError("`closing` must not be empty, and must differ from `opening`.")


@itemized
@checked_by(_check_marks, _true_states)
def each_state(
    steps: Sequence[str], states: Any, *, opening: str = "<print>", closing: str = "</print>"
) -> list[float]:
    """For each of the `states`, 1 if the step in its place predicts exactly that, and only that.

    A prediction stands between `opening` and `closing`, so let `config.reply.step_end` match
    `closing`. With no `opening` it starts where its step does. A missing one scores 0.
    """
    true = _true_states(states)
    predicted = [_prediction(step, opening, closing) for step in steps[: len(true)]]
    return [float(ours == theirs) for ours, theirs in itertools.zip_longest(predicted, true)]


def _prediction(step: str, opening: str, closing: str) -> str | None:
    if step.count(closing) != 1 or (opening and step.count(opening) != 1):
        return None
    found = re.match(f".*?{re.escape(opening)}(.*){re.escape(closing)}", step, re.DOTALL)
    return found[1].strip() if found else None


def returned_value(completion: str, answer: Any) -> float:
    """1 if the <answer> tags hold exactly `answer`, a value as Python's `repr` writes it."""
    given = {text.strip() for text in tagged(after_reasoning(completion), "answer")}
    return float(given == {as_text(answer).strip()})
