"""The tokens that go between a policy's turns. Nothing that was sampled is ever encoded again."""

import functools
import itertools
import re
from collections.abc import Sequence

from rlx.data.chat import Chat
from rlx.data.images import Picture, split
from rlx.data.prompts import Messages
from rlx.errors import InputError

_SAID, _TEXT = "zzzsaid", "zzztext"  # Placeholders, which a template passes through.
_CUT = " [cut]"
_LONGEST_TOKEN = 128  # In characters. It bounds the work on a huge text.
_LONGEST_SHOW = 2**20


class Framing:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        added = (text for text in chat.tokenizer.get_added_vocab() if re.search(r".[>\]]", text))
        self._added = re.compile("|".join(f"(?={re.escape(text)})" for text in added) or "(?!)")

    @functools.cached_property
    def has_tools(self) -> bool:
        """Whether the template has a format of its own for tools."""
        return self.chat.templated and "tools" in self.chat.tokenizer.get_chat_template()

    def plain(self, text: str) -> list[int]:
        """A control token's name stays text, since it is cut after its first letter."""
        cuts = [0, *(found.start() + 1 for found in self._added.finditer(text)), len(text)]
        pieces = (text[a:b] for a, b in itertools.pairwise(cuts))
        return [token for piece in pieces for token in self.chat.encode_part(piece)]

    def bounded(self, text: str, limit: int) -> tuple[str, list[int]]:
        """The text within about `limit` tokens, and its tokens. Images do not count."""
        if any(isinstance(part, Picture) for part in split(text[:_LONGEST_SHOW])):
            parts = [
                (str(x), self.chat.show(x)) if isinstance(x, Picture) else self._cut(x, limit)
                for x in split(text[:_LONGEST_SHOW])
            ]
            return "".join(text for text, _ in parts), [t for _, own in parts for t in own]
        return self._cut(text, limit)

    def _cut(self, text: str, limit: int) -> tuple[str, list[int]]:
        text = text[: (limit + 1) * _LONGEST_TOKEN].encode(errors="replace").decode()
        if len(tokens := self.plain(text)) <= limit:
            return text, tokens
        kept = "".join(self.chat.pieces(tokens[:limit])).rstrip("\N{REPLACEMENT CHARACTER}")
        return kept + _CUT, self.plain(kept + _CUT)

    def following(self, last: int, texts: Sequence[list[int]], role: str) -> list[int]:
        """From the `last` token of a turn, through messages with these tokens, to the next turn."""
        if role == "user" and texts[1:]:  # Some templates want the speakers to take turns.
            gap = self.chat.encode_part("\n")
            texts = [[token for text in texts for token in (*gap, *text)][len(gap) :]]
        turns = [("user", "q"), ("assistant", _SAID), *[(role, _TEXT)] * len(texts)]
        lines = [self.chat.encode_part("\n")] * (len(texts) + 1)
        parts = self._parts(tuple(turns)) if self.chat.templated else lines
        # The template ends the turn itself, unless the policy has.
        ended = last in self.chat.eos_ids and parts[0][:1] and parts[0][0] in self.chat.eos_ids
        first = parts[0][1:] if ended else parts[0]
        return first + [t for text, part in zip(texts, parts[1:], strict=True) for t in text + part]

    def opening(self, text: list[int]) -> list[int]:
        """A new conversation, whose one message has these tokens."""
        if not self.chat.templated:
            return self.chat.encode("") + text
        before, after = self._parts((("user", _TEXT),))
        return before + text + after

    @functools.cache  # noqa: B019 (one for each model)
    def _parts(self, turns: tuple[tuple[str, str], ...]) -> list[list[int]]:
        messages: Messages = [{"role": role, "content": text} for role, text in turns]
        parts = self.chat.render(messages, reply_follows=True).rpartition(_SAID)[2].split(_TEXT)
        if len(parts) != 1 + sum(text == _TEXT for _, text in turns):
            raise InputError(f"The chat template does not show a message of {turns[-1][0]!r} once.")
        return list(map(self.chat.encode_part, parts))
