"""Conversations to imitate: their tokens, and which of those the assistant wrote."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rlx.data.batches import Encoded
from rlx.data.chat import Chat
from rlx.data.prompts import Messages, as_messages
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.types import End, Rollouts

Turns = Literal["auto", "all", "completion", "follow_up"]


def encode(chat: Chat, turns: Turns, row: Row) -> Encoded:
    """A row's prompt and completion. A reply ends with the token that ends it in sampling.

    `auto` imitates all of the assistant's turns in a row of `messages`, and else the completion.
    With `follow_up`, the completion is what the user says next.
    """
    prompt, completion = row["prompt"], row.get("completion")
    if completion is None:
        raise InputError(
            f"The row has no reply to imitate. Its columns: {', '.join(row)}. End `messages` with "
            "the assistant, or name a column, as in columns={'completion': 'answer'}."
        )
    if not isinstance(completion, str | list):
        raise InputError(f"A completion should be text or messages, not {completion!r:.60}.")
    if not completion:
        raise InputError("The completion is empty.")
    if turns == "follow_up":
        if not isinstance(completion, str) or as_messages(prompt)[-1]["role"] != "assistant":
            raise InputError("A follow-up is text, after messages that end with the assistant's.")
        before = chat.before_follow_up(as_messages(prompt))
        return _tokenize(chat, before + completion, [(len(before), len(before + completion))])
    if isinstance(prompt, str) and isinstance(completion, str) and not chat.templated:
        text, spans = prompt + completion, [(len(prompt), len(prompt + completion))]
        return _tokenize(chat, text, spans, add_special_tokens=True)

    history = as_messages(prompt)
    if isinstance(completion, str):
        begun = history.pop()["content"] if history[-1]["role"] == "assistant" else ""
        completion = [{"role": "assistant", "content": begun + completion}]
    messages = history + as_messages(completion)
    every = turns == "all" or (turns == "auto" and bool(row.get("messages")))
    # A conversation's very first message has nothing to be predicted from.
    first = 1 if every else max(len(history), 1)
    replies = [n for n in range(first, len(messages)) if messages[n]["role"] == "assistant"]
    if not replies:
        raise InputError("The completion has no message of the assistant's.")
    text = chat.render(messages)
    return _tokenize(chat, text, [_reply_span(chat, messages, n, text) for n in replies])


def _reply_span(chat: Chat, messages: Messages, n: int, whole: str) -> tuple[int, int]:
    """Where in the whole conversation's text message `n` lies."""
    before = chat.render(messages[:n], reply_follows=True)
    through = whole if n == len(messages) - 1 else chat.render(messages[: n + 1])
    if not through.startswith(before):
        raise InputError(
            "The chat template starts a reply in one way for sampling and in another in a "
            "finished conversation, so training would not match sampling. Check "
            "config.prompts.template_options."
        )
    start, end = len(before), _end_of_reply(chat, through, len(before))
    if whole[:end] != through[:end]:
        end = _end_of_reply(chat, whole, start)
        # Qwen3 opens only the last reply with an empty block of reasoning, which loses nothing.
        content = messages[n].get("content")
        is_plain = messages[n].keys() == {"role", "content"} and isinstance(content, str)
        if not (whole.startswith(before) and is_plain and str(content).strip() in whole[start:end]):
            raise InputError(
                f"The chat template rewrites message {n + 1} once others follow it, as when it "
                "strips reasoning. Give each reply a row of its own, and set "
                "config.turns=completion."
            )
    return start, end


def _end_of_reply(chat: Chat, text: str, start: int) -> int:
    marks = chat.tokenizer.convert_ids_to_tokens(list(chat.eos_ids))
    ends = (at + len(mark) for mark in marks if mark and (at := text.find(mark, start)) >= 0)
    return min(ends, default=len(text))


def _tokenize(
    chat: Chat, text: str, spans: Sequence[tuple[int, int]], add_special_tokens: bool = False
) -> Encoded:
    # As one text, since the pieces' tokens would not join up to those that the model knows.
    tokens, places = chat.spans(text, add_special_tokens)
    (starts, ends), replies = np.array(places).T, []
    for start, end in spans:
        inside = np.flatnonzero((ends > start) & (starts < end))
        if not inside.size or inside[0] == 0:
            raise InputError("The prompt or a reply has no token of its own.")
        replies.append(range(inside[0], inside[-1] + 1))
    tokens = tokens[: replies[-1].stop]
    if tokens[-1] not in chat.eos_ids and chat.eos_ids:
        own = chat.tokenizer.eos_token_id
        tokens.append(chat.eos_ids[0] if own is None else own)
        replies[-1] = range(replies[-1].start, len(tokens))
    return Encoded(tokens, tuple(replies))


def as_rollouts(examples: Sequence[Encoded], max_tokens: int) -> Rollouts:
    """Groups of one, whose prompt is all that comes before the first reply."""
    prompts, tokens = np.zeros((2, len(examples), max_tokens), np.int32)
    mask = np.zeros(tokens.shape, bool)
    starts = np.array([example.replies[0].start for example in examples], np.int32)
    for b, (example, start) in enumerate(zip(examples, starts, strict=True)):
        prompts[b, :start] = example.tokens[:start]
        tokens[b, : len(example.tokens) - start] = example.tokens[start:]
        for reply in example.replies:
            mask[b, reply.start - start : reply.stop - start] = True
    mask &= tokens >= 0  # An image in a reply is read, but cannot be written.
    lengths = (np.array([len(example.tokens) for example in examples], np.int32) - starts)[:, None]
    zeros = np.zeros(mask[:, None].shape, np.float32)
    ends = np.full(lengths.shape, End.EOS.value, np.int32)
    fields: Any = (prompts, starts, tokens[:, None], lengths, mask[:, None], zeros, zeros, ends)
    return Rollouts(*fields)
