"""Finding a row's prompt, and its replies, in the usual column layouts."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlx.data.columns import as_text, structured, with_plain_names
from rlx.data.rows import Row
from rlx.errors import InputError, suggest

Messages = list[dict[str, Any]]
"""A conversation. Each message has a `role` and a `content`."""

Prompt = str | Sequence[Mapping[str, Any]]
"""What a model is asked: plain text, or messages."""

PROMPT_COLUMNS = ("prompt", "messages", "question", "problem")
REPLY_COLUMNS = ("completion", "chosen", "rejected")
# It guesses no column: a wrong guess would put the answer into the prompt, and nothing would fail.
NAMING_A_PROMPT = (
    "Name it with --column prompt=NAME, or build it with --template '{NAME}'. Pairs also need "
    "--column chosen=NAME --column rejected=NAME. In Python, pass `columns` or `template`."
)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_SPEAKER = re.compile(r"\n\n(Human|Assistant):")


def with_prompt(row: Row, prompt: str | None = None) -> Row:
    """`row` with a `prompt`, text or messages, and with each reply as text where it is one turn.

    A `prompt` that is given takes the place of the one that the row holds.
    """
    replies = {name: content_of(row, name) for name in REPLY_COLUMNS if row.get(name) is not None}
    own: str | Messages | None = prompt
    if prompt is None:
        column = next((name for name in PROMPT_COLUMNS if row.get(name) not in (None, "")), None)
        if column == "prompt" and not replies and isinstance(row.get("messages"), list):
            column = "messages" if isinstance(row["prompt"], str) else column
        own = content_of(row, column) if column else None
        if column == "messages":
            if not isinstance(own, list):
                raise InputError("`messages` should be a list of {role, content} objects.")
            if own[-1]["role"] == "assistant":
                replies.setdefault("completion", own[-1:])
                own = own[:-1]
    if "chosen" in replies and "rejected" in replies:
        shared, replies["chosen"], replies["rejected"] = _split_pair(
            replies["chosen"], replies["rejected"], has_prompt=own is not None
        )
        if shared and prompt is None:
            repeats = not isinstance(own, list) or shared[: len(own)] == own
            own = shared if repeats else [*own, *shared]  # type: ignore[misc]
    if own is None and not row.keys() & {*PROMPT_COLUMNS, "chosen"}:
        raise InputError(
            f"there is no prompt: none of the columns ({', '.join(row)}) is called "
            f"{', '.join(PROMPT_COLUMNS)}, or chosen and rejected. {NAMING_A_PROMPT}"
        )
    if not own or (isinstance(own, str) and own.isspace()):
        raise InputError("the prompt is empty.")
    return {**row, "prompt": own, **{name: _reply(reply) for name, reply in replies.items()}}


def as_messages(prompt: Prompt) -> Messages:
    """A prompt as a new list of messages, in which plain text is the user's."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    is_list = isinstance(prompt, Sequence)
    if not is_list or not all(isinstance(turn, Mapping) and "role" in turn for turn in prompt):
        raise InputError(f"A prompt should be text or a list of messages, not {prompt!r:.60}.")
    return [dict(turn) for turn in prompt]


def with_system(prompt: str | Messages, system: str) -> Messages:
    messages = as_messages(prompt)
    if messages[0]["role"] == "system":
        raise InputError("the prompt has a system message already, so `system` cannot be set.")
    return [{"role": "system", "content": system}, *messages]


def content_of(row: Row, column: str) -> str | Messages:
    """A column as text, or as checked messages."""
    value = row[column]
    if isinstance(value, str) and _MESSAGES_AS_TEXT.match(value):  # As a CSV cell holds them.
        value = structured(value)
        if isinstance(value, str):
            raise InputError(f"the messages in `{column}` are invalid JSON.")
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        return as_text(value)
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if not value:
        raise InputError(f"`{column}` is an empty list.")
    return [_message(item, f"item {n} of `{column}`") for n, item in enumerate(value, 1)]


def _message(item: Any, label: str) -> dict[str, Any]:
    # Arrow gives every message every key that any of them has, as null.
    fields = with_plain_names(item) if isinstance(item, dict) else {}
    message = {key: value for key, value in fields.items() if value is not None}
    if "role" not in message or not message.keys() & {"content", "tool_calls"}:
        raise InputError(f"{label} should be a message, with a `role` and a `content`.")
    role, content = as_text(message["role"]).strip().lower(), message.get("content")
    if role not in _ROLES:
        raise InputError(f"{label} has the unknown role {role!r}. {suggest(role, _ROLES)}")
    return {
        **message,
        "role": role,
        "content": content if isinstance(content, list) else as_text(content),
    }


def _reply(reply: str | Messages) -> str | Messages:
    if isinstance(reply, list) and len(reply) == 1:
        content = reply[0]["content"]
        if reply[0] == {"role": "assistant", "content": content} and isinstance(content, str):
            return content
    return reply


def _split_pair(chosen: Any, rejected: Any, has_prompt: bool) -> tuple[Any, Any, Any]:
    """The start that two whole conversations share, and what is left of each."""
    if isinstance(chosen, list) and isinstance(rejected, list):
        end = 0
        while end < min(len(chosen), len(rejected)) - 1 and chosen[end] == rejected[end]:
            end += 1
        while end and chosen[end - 1]["role"] == "assistant":
            end -= 1
        return chosen[:end], chosen[end:], rejected[end:]
    if has_prompt or isinstance(chosen, list) or isinstance(rejected, list):
        return None, chosen, rejected
    shared = os.path.commonprefix([chosen, rejected])  # noqa: RUF071 (text, not paths)
    if shared.startswith("\n\nHuman:") and "\n\nAssistant:" in shared:
        history = shared.rpartition("\n\nAssistant:")[0]
        end = len(history + "\n\nAssistant:")
        _, *turns = _SPEAKER.split(history)
        messages = [
            {"role": "user" if speaker == "Human" else "assistant", "content": said.strip()}
            for speaker, said in zip(turns[::2], turns[1::2], strict=True)
        ]
        return messages, chosen[end:].lstrip(), rejected[end:].lstrip()
    end = max(shared.rfind(" "), shared.rfind("\n"), 0)  # Not in the middle of a word.
    if not end:
        raise InputError("there is no prompt, and `chosen` and `rejected` do not start alike.")
    return shared[:end], chosen[end:], rejected[end:]
