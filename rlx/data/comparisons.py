"""A prompt with its completions as tokens, and batches of those with their labels."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlx.data.chat import Chat
from rlx.data.image_tokens import first_tokens
from rlx.data.labels import Labelled
from rlx.data.prompts import Prompt, as_messages
from rlx.errors import InputError
from rlx.verdicts import Labels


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


def group_size(examples: Sequence[Example]) -> int:
    """Of a batch. Beyond a few, it is a power of two, so that few shapes are compiled."""
    most = max(len(example.completions) for example in examples)
    most = max(most, 16 if any(example.chained for example in examples) else 1)
    return most if most <= 6 else 1 << (most - 1).bit_length()


def to_power_of_two(examples: Sequence[Example]) -> list[Example]:
    """With empty groups added, for when the number of rows varies and each would be compiled."""
    return [*examples, *[Example()] * ((1 << (len(examples) - 1).bit_length()) - len(examples))]


def stack_lengths(examples: Sequence[Example], size: int) -> np.ndarray:
    lengths = np.zeros((len(examples), size), np.int32)
    for row, example in zip(lengths, examples, strict=True):
        row[: len(example.completions)] = list(map(len, example.completions))
    return lengths


def stack_predicted(examples: Sequence[Example], size: int) -> np.ndarray:
    """The number of each completion's tokens that have a log-prob."""
    lengths = stack_lengths(examples, size)
    for row, example in zip(lengths, examples, strict=True):
        row[: len(example.given)] -= np.array(example.given, np.int32)
    return np.maximum(lengths, 0)


def stack_columns(examples: Sequence[Example], size: int) -> dict[str, np.ndarray]:
    columns = {}
    for name in dict.fromkeys(name for example in examples for name in example.columns):
        values = {b: each.columns[name] for b, each in enumerate(examples) if each.columns}
        kinds = {isinstance(value, list) for value in values.values()}
        if len(kinds) > 1:
            raise InputError(f"`{name}` is a list in some rows and a number in others.")
        columns[name] = np.zeros((len(examples), size) if True in kinds else len(examples), "f4")
        for b, value in values.items():
            columns[name][(b, slice(len(value))) if isinstance(value, list) else b] = value
    return columns


def stack_labels(examples: Sequence[Example], size: int, step: int = 0) -> Labels:
    each = (len(examples), size)
    preferences, margins = np.zeros((2, *each, size), np.float32)
    scores, classes = np.full((2, *each), np.nan, np.float32)
    for b, labels in enumerate(example.labels for example in examples):
        scores[b, : len(labels.scores)] = np.array(labels.scores, np.float32)
        classes[b, : len(labels.classes)] = np.array(labels.classes, np.float32)
        for i, j, preference, margin in labels.pairs:
            preferences[b, i, j], margins[b, i, j] = preference, margin
    fields: Any = (
        *(preferences, margins, preferences > 0),
        *(np.nan_to_num(scores), ~np.isnan(scores), classes == 1, ~np.isnan(classes)),
        np.array([example.labels.weight for example in examples], np.float32),
        np.int32(step),
    )
    return Labels(*fields)
