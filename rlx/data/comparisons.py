"""A prompt with its completions as tokens, cut to fit a limit."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlx.data.chat import Chat
from rlx.data.image_tokens import first_tokens
from rlx.data.labels import Labelled
from rlx.data.prompts import Prompt, as_messages
from rlx.errors import InputError


class Example(NamedTuple):
    """One group. A completion without tokens does not exist."""

    prompt: Sequence[int] = ()
    completions: Sequence[Sequence[int]] = ()
    labels: Labelled = Labelled()
    columns: Mapping[str, float | list[float]] = {}
    chained: bool = False  # The completions are the steps of one solution, and follow each other.
    given: Sequence[int] = ()  # For each completion, its first tokens, which have no log-prob.

    @property
    def longest(self) -> list[int]:
        parts = self.completions if self.chained else [max(self.completions, key=len)]
        return list(itertools.chain(self.prompt, *parts))


def tokenize(chat: Chat, prompt: Prompt, completions: Sequence[Any]) -> Example:
    """Whole conversations, as a chat template writes them, cut where the prompt's tokens end.

    Without a template, a conversation is the two texts and the token that ends a reply.
    """

    def conversation(completion: Any) -> list[int]:
        if isinstance(prompt, str) and isinstance(completion, str) and not chat.templated:
            tokens = chat.encode(prompt + completion)
            return tokens if tokens[-1:] == chat.ending else tokens + chat.ending
        history = as_messages(prompt)
        if isinstance(completion, str):
            begun = history.pop()["content"] if history[-1]["role"] == "assistant" else ""
            completion = [{"role": "assistant", "content": begun + completion}]
        return chat.encode_part(chat.render(history + as_messages(completion)))

    conversations = [conversation(completion) for completion in completions]
    starts: Any = [chat.encode(prompt), *(tokens[:-1] for tokens in conversations)]
    if not (shared := os.path.commonprefix(starts)):  # noqa: RUF071 (tokens, not paths)
        raise InputError("The prompt has no token of its own.")
    return Example(list(shared), [tokens[len(shared) :] for tokens in conversations])


def tokenize_critiqued(
    chat: Chat, prompt: Prompt, replies: Sequence[Any], request: str, critiques: Sequence[str]
) -> Example:
    """Each reply, the request and its critique. Only the critique's tokens have a log-prob."""
    asked = [asking_for_critique(prompt, reply, request) for reply in replies]
    shared = len(as_messages(prompt))
    turns = [
        [*own[shared:], {"role": "assistant", "content": critique}]
        for own, critique in zip(asked, critiques, strict=True)
    ]
    example = tokenize(chat, prompt, turns)
    return example._replace(given=[len(chat.encode(own)) - len(example.prompt) for own in asked])


def asking_for_critique(prompt: Prompt, reply: Any, request: str) -> list[dict[str, Any]]:
    said = [{"role": "assistant", "content": reply}] if isinstance(reply, str) else reply
    return [*as_messages(prompt), *said, {"role": "user", "content": request}]


def tokenize_steps(chat: Chat, prompt: Prompt, steps: Sequence[str], separator: str) -> Example:
    """Each step apart, so that it ends where a token does, and nothing later changes its tokens.

    A `separator` takes the place of the white space after a step. Without one, an empty step is
    read as the token that ends a reply.
    """
    after = chat.encode_part(separator)
    parts = [chat.encode_part(step.rstrip() if separator else step) + after for step in steps]
    return Example(chat.encode(prompt), [part or chat.ending for part in parts], chained=True)


def fit(example: Example, limit: int | None) -> tuple[Example | None, dict[str, int]]:
    """Cuts the completions so that each conversation has `limit` tokens at most, and counts.

    A pair whose sides are then empty or the same is dropped. None if nothing is left to learn.
    """
    room, labels = None if limit is None else limit - len(example.prompt), example.labels
    if example.chained:
        return _first_steps(example, room)
    if room is not None and room <= 0:
        return None, {"emptied_pairs": len(labels.pairs) or 1}
    cut = [first_tokens(tokens, room) for tokens in example.completions]
    pairs = tuple(pair for pair in labels.pairs if cut[pair.better] != cut[pair.worse])
    tally = {
        "identical_pairs": len(labels.pairs) - len(pairs),
        "truncated": sum(len(a) > len(b) for a, b in zip(example.completions, cut, strict=True)),
    }
    if labels.pairs and not pairs:
        return None, tally
    return example._replace(completions=cut, labels=labels._replace(pairs=pairs)), tally


def _first_steps(example: Example, room: int | None) -> tuple[Example | None, dict[str, int]]:
    """The steps that fit whole, with their labels."""
    ends = itertools.accumulate(map(len, example.completions))
    kept = sum(room is None or end <= room for end in ends)
    tally, labels = {"truncated": int(kept < len(example.completions))}, example.labels
    cut = example._replace(
        completions=example.completions[:kept],
        labels=labels._replace(scores=labels.scores[:kept], classes=labels.classes[:kept]),
        columns={n: x[:kept] if isinstance(x, list) else x for n, x in example.columns.items()},
    )
    return cut if kept else None, tally
