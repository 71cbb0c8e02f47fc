"""Recognising the end of a sample on the device, with an automaton over tokens."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from rlx.data.chat import Chat

# A table's entry is the next state, or one of these.
AT_EOS, AT_STOP_STRING = -1, -2
AT_LIMIT = -3  # In no table: the sampler sets it.


def stop_table(chat: Chat, stop: Sequence[str], vocab: int) -> Int[np.ndarray, "S V"]:
    """For each state and token, the next state. A sample starts in state 0.

    A state is the longest tail of the text that could still grow into a stop string, so a stop
    string is found however the tokens happen to cut it.
    """
    table = np.zeros((1, vocab), np.int32)
    if stop:
        by_byte = _byte_table([text.encode() for text in stop])
        stopped = len(by_byte) - 1
        spellings = chat.token_bytes[:vocab]
        table = np.repeat(np.arange(stopped, dtype=np.int32)[:, None], vocab, axis=1)
        remaining = list(range(len(spellings)))
        for offset in range(max(map(len, spellings))):
            remaining = [token for token in remaining if len(spellings[token]) > offset]
            next_bytes = [spellings[token][offset] for token in remaining]
            table[:, remaining] = by_byte[table[:, remaining], next_bytes]
        table[table == stopped] = AT_STOP_STRING
    table[:, [token for token in chat.eos_ids if token < vocab]] = AT_EOS
    return table


def _byte_table(stop: list[bytes]) -> Int[np.ndarray, "S+1 256"]:
    """The same automaton over bytes. Its last state means stopped, and is never left."""
    tails = sorted({text[:size] for text in stop for size in range(len(text))}, key=len)

    def advance(text: bytes) -> int:
        if text.endswith(tuple(stop)):
            return len(tails)
        return max(state for state, tail in enumerate(tails) if text.endswith(tail))

    rows = [[advance(tail + bytes([byte])) for byte in range(256)] for tail in tails]
    return np.array([*rows, [len(tails)] * 256], np.int32)


def cut_after_stop(text: str, stop: Sequence[str]) -> str:
    """Drops what the last token wrote beyond the first stop string, which itself stays."""
    ends = [text.index(string) + len(string) for string in stop if string in text]
    return text[: min(ends, default=len(text))]
