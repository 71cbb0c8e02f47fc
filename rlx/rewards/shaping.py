"""Rewards for the form of a completion, whatever it says."""

import re

from rlx.errors import InputError
from rlx.rewards.protocol import checked_by

# Chinese and Japanese put no spaces between words, so there each character counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]{1,32}")


def finished(finished: bool) -> float:
    """1 if the completion ended by itself within the token limit."""
    return float(finished)


def _check_names(names: tuple[str, ...]) -> None:
    if not names or len(set(names)) < len(names) or any(re.search("[<>]", n) for n in names):
        raise InputError(f"`names` should be distinct tags without brackets, not {names!r}.")


@checked_by(_check_names)
def tags(
    completion: str, *, names: tuple[str, ...] = ("think", "answer"), opened: bool = False
) -> float:
    """1 if the reply is these tagged sections, in order, none empty, and nothing else.

    Set `opened` if the prompt already ends with the first tag.
    """
    text = f"<{names[0]}>{completion}" if opened else completion
    parts = re.split(f"(</?(?:{'|'.join(map(re.escape, names))})>)", text)
    in_order = parts[1::2] == [tag for name in names for tag in (f"<{name}>", f"</{name}>")]
    inside, outside = parts[2::4], parts[::4]
    return float(in_order and all(map(str.strip, inside)) and not any(map(str.strip, outside)))


def _check_lengths(free: int, limit: int) -> None:
    if not 0 <= free < limit:
        raise InputError(f"`free` ({free}) must be at least 0 and below `limit` ({limit}).")


@checked_by(_check_lengths)
def length_penalty(length: int, *, free: int = 0, limit: int = 1024) -> float:
    """0 up to `free` tokens, falling in a straight line to -1 at `limit` tokens."""
    return max(min(free - length, 0) / (limit - free), -1.0)


def _check_size(n: int) -> None:
    if n < 1:
        raise InputError(f"`n` must be at least 1, not {n}.")


@checked_by(_check_size)
def repetition_penalty(completion: str, *, n: int = 3) -> float:
    """Minus the share of the runs of `n` words that repeat an earlier one."""
    words = _WORD.findall(completion.casefold())
    runs = [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]
    return len(set(runs)) / len(runs) - 1 if runs else 0.0
