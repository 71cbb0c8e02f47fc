"""Rewards from the chance that a chat model approves of the reply, as it is or steered.

These read it at temperature 1, whatever the sampler's is.
"""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from rlx.experiments.intrinsic._steering import Patch, choose_heads, head_means

from rlx import InputError
from rlx.config import Component, ModelName
from rlx.data import Prompt, as_messages, as_text, locate
from rlx.data.chat import Chat
from rlx.data.forced import Forced, force
from rlx.data.labels import completions_of, labels_of
from rlx.models.reading import Reader
from rlx.rewards.batch import Groups, batch_reward
from rlx.types import Rollouts

QUESTION = (
    "Request: {prompt}\n\nReply: {reply}\n\nIs the reply correct and helpful? Answer Yes or No."
)


class Case(NamedTuple):
    prompt: Prompt
    reply: str
    is_good: bool = True


@batch_reward(verifies=False, one_turn=True)
def approval(
    groups: Groups,
    model: ModelName = "reference",
    question: str = QUESTION,
    yes: str = "Yes",
    no: str = "No",
    examples: Component | None = None,
    shots: NonNegativeInt = 4,
) -> Float[np.ndarray, "B G"]:
    """The chance that the model's answer to `question` begins with the token `yes`.

    With labelled `examples`, `shots` of them are asked and answered first.
    """
    asker, shown = Asker(groups.chat, question, yes, no), list[Case]()
    if examples:
        shown = groups.once("shown", lambda: draw(examples, shots, groups.lasting_rng()))
    return _approval(groups, _open(groups, model), asker, shown)


@batch_reward(verifies=False, one_turn=True)
def steered_approval(
    groups: Groups,
    examples: Component,
    model: ModelName = "reference",
    question: str = QUESTION,
    yes: str = "Yes",
    no: str = "No",
    shots: NonNegativeInt = 4,
    count: PositiveInt = 64,
    steps: NonNegativeInt = 100,
    draws: Annotated[int, Field(ge=2)] = 4,
    rate: PositiveFloat = 0.1,
) -> Float[np.ndarray, "B G"]:
    """`approval` with no example in sight, but with some heads as examples would have left them.

    At its first call it draws `count` labelled replies. Half give each head's mean output at the
    last token, after `shots` others. The other half choose the heads to overwrite with that, by
    the log-probability of their labels: see `_steering.choose_heads`.
    """
    if model == "policy":
        raise InputError("The heads are chosen once, so `model` cannot be the changing policy.")
    if count // 2 <= shots:
        raise InputError(f"Half of count={count} should be more than shots={shots}.")
    asker, reader = Asker(groups.chat, question, yes, no), _open(groups, model)

    def fit() -> Patch:
        cases = draw(examples, count, rng := groups.lasting_rng())
        some, rest = cases[: count // 2], cases[count // 2 :]
        shown = [[*(some * 2)[n + 1 : n + 1 + shots], case] for n, case in enumerate(some)]
        means = head_means(reader, asker.ask(shown))
        asked = asker.ask([[case] for case in rest])

        def score(chosen: np.ndarray) -> float:
            logprobs = dataclasses.replace(reader, attention=Patch(means, chosen)).read(asked)
            return float(logprobs.sum()) / len(rest)

        return Patch(means, choose_heads(score, means.shape[:2], rng, steps, draws, rate))

    patched = dataclasses.replace(reader, attention=groups.once("patch", fit))
    return _approval(groups, patched, asker, [])


@dataclasses.dataclass(frozen=True)
class Asker:
    chat: Chat
    question: str
    yes: str
    no: str

    def __post_init__(self) -> None:
        if "{reply}" not in self.question:
            raise InputError("`question` should hold {reply}, and may hold {prompt}.")
        for word in (self.yes, self.no):
            if (length := len(self.chat.encode_part(word))) != 1:
                raise InputError(f"The answer {word!r} is {length} tokens, not one.")

    def ask(self, conversations: Sequence[Sequence[Case]]) -> Rollouts:
        """One group, whose targets are the last cases' labels. A common start is computed once."""
        texts: Any = [self.chat.encode(self.turns(cases)[:-1]) for cases in conversations]
        # Each keeps its last token, so that no two targets are predicted from the same one.
        start = os.path.commonprefix([tokens[:-1] for tokens in texts])  # noqa: RUF071 (tokens)
        words = (self.yes if cases[-1].is_good else self.no for cases in conversations)
        forced = [
            Forced(tokens[len(start) :], self.chat.encode_part(word))
            for tokens, word in zip(texts, words, strict=True)
        ]
        return force([list(start)], [forced])

    def turns(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        return [
            {"role": role, "content": content}
            for case in cases
            for role, content in (
                ("user", self._fill(case)),
                ("assistant", self.yes if case.is_good else self.no),
            )
        ]

    def _fill(self, case: Case) -> str:
        prompt = "\n".join(as_text(turn["content"]) for turn in as_messages(case.prompt))
        fields = {"{prompt}": prompt, "{reply}": case.reply}
        return re.sub(r"\{prompt\}|\{reply\}", lambda match: fields[match[0]], self.question)


def draw(examples: Component, count: int, rng: np.random.Generator) -> list[Case]:
    """Replies that are labelled good or bad, from rows in a random order."""
    rows, cases = examples(), list[Case]()
    for index in rng.permutation(len(rows)).tolist():
        if len(cases) >= count:
            break
        try:
            classes = labels_of(row := rows[index], frozenset(["classes"])).classes
        except InputError as error:
            raise InputError(f"{locate(rows, index)}: {error}") from None
        pairs = zip(completions_of(row), classes, strict=False)
        own = [Case(row["prompt"], as_text(text), good) for text, good in pairs if good is not None]
        cases += [own[n] for n in rng.permutation(len(own))]  # Or Yes would always come first.
    if len(cases) < count:
        raise InputError(f"`examples` has {len(cases)} labelled replies, and {count} are needed.")
    return cases[:count]


def _approval(
    groups: Groups, reader: Reader, asker: Asker, shown: Sequence[Case]
) -> Float[np.ndarray, "B G"]:
    pairs = zip(groups.rows, groups.replies, strict=True)
    asked = [[*shown, Case(row["prompt"], reply)] for row, replies in pairs for reply in replies]
    return np.exp(reader.read(asker.ask(asked)).sum(-1)).reshape(groups.rollouts.lengths.shape)


def _open(groups: Groups, model: str) -> Reader:
    return dataclasses.replace(groups.model(model), temperature=1.0)
