"""Batches of tokenised prompts. Each host reads its own share, and all learn every length."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import PositiveInt

from rlx import hosts
from rlx.data.comparisons import Example
from rlx.data.image_rows import ImageSettings, attach, check_filled
from rlx.data.images import Size
from rlx.data.order import Stream, whole_blocks
from rlx.data.rows import Row, Rows, locate
from rlx.errors import InputError

logger = logging.getLogger("rlx")

_HOPELESS = 10_000  # So many rows in a run that are all dropped, and the search ends.


@dataclasses.dataclass(frozen=True)
class PromptSettings:
    max_tokens: PositiveInt = 512
    too_long: Literal["refuse", "drop"] = "refuse"  # A prompt is never cut.
    chat_template: bool = True  # False gives a base model the prompt's text as it is.
    template_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    checked_rows: PositiveInt = 10_000  # Before the run, even if it is too short to reach them.
    linked: PositiveInt = 1  # So many rows in turn stay together: in a batch, or when dropped.
    images: ImageSettings = dataclasses.field(default_factory=ImageSettings)

    def dropping_unseen(self) -> "PromptSettings":
        return dataclasses.replace(self, images=dataclasses.replace(self.images, unseen="drop"))


class Encoded(NamedTuple):
    tokens: list[int]
    replies: tuple[range, ...] = ()  # In a demonstration, the tokens to imitate.
    example: Example | None = None  # In a comparison, of which `tokens` is the longest.
    tally: Mapping[str, int] = {}  # What had to be cut or left out.
    usable: bool = True
    of_tools: int = 0  # In a prompt that is too long, the tokens that describe its tools.


@dataclasses.dataclass(frozen=True)
class Prompts:
    encoded: list[Encoded]  # Of the whole batch.
    rows: dict[int, Row]  # This host's share, by place in the batch.
    places: dict[int, str]  # Where those rows came from.
    dropped: int  # Rows that were passed over, most often for their length.
    indices: list[int] = dataclasses.field(default_factory=list)  # In the data.
    tally: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def tokens(self) -> list[list[int]]:
        return [each.tokens for each in self.encoded]

    @property
    def examples(self) -> list[Example]:
        return [each.example for each in self.encoded if each.example]

    def take(self, places: Sequence[int]) -> "Prompts":
        mine = {new: old for new, old in enumerate(places) if old in self.rows}
        return Prompts(
            [self.encoded[place] for place in places],
            {new: self.rows[old] for new, old in mine.items()},
            {new: self.places[old] for new, old in mine.items()},
            dropped=0,
            indices=[self.indices[place] for place in places],
        )

    def __add__(self, other: "Prompts") -> "Prompts":
        start = len(self.encoded)
        return Prompts(
            self.encoded + other.encoded,
            self.rows | {start + place: row for place, row in other.rows.items()},
            self.places | {start + place: where for place, where in other.places.items()},
            self.dropped + other.dropped,
            self.indices + other.indices,
            self.tally + other.tally,
        )


class Reading(Protocol):
    """What a model can be given."""

    @property
    def vocab(self) -> int: ...

    @property
    def sees(self) -> bool:
        """Whether it has a vision tower."""


@dataclasses.dataclass(frozen=True)
class PromptReader:
    """Tokenises rows. `encode` raises `InputError` for a row that the job cannot use."""

    encode: Callable[[Row], Encoded]
    settings: PromptSettings
    model: Reading
    noun: str = "prompt"  # What a row's tokens are called in messages.
    frame: Callable[[Size], Size] | None = None  # From an image's size to its coordinates.

    def checking(self, check: Callable[[Row], object]) -> "PromptReader":
        """One that also refuses the rows for which `check` raises."""

        def encode(row: Row) -> Encoded:
            check(row)
            return self.encode(row)

        return dataclasses.replace(self, encode=encode)

    def read(self, rows: Rows, indices: Sequence[int]) -> Prompts:
        """The prompts among `indices` that fit."""
        with hosts.failing_together():
            mine = {n: self._encode(rows, indices[n]) for n in hosts.share(range(len(indices)))}
        everyone = hosts.merge({n: encoded for n, (encoded, _) in mine.items()})
        limit, tally = self.settings.max_tokens, collections.Counter[str]()
        size = self.settings.linked
        unfit = {n // size for n, e in everyone.items() if not e.usable or len(e.tokens) > limit}
        kept = [n for n in everyone if n // size not in unfit]
        for each in everyone.values():
            tally.update(each.tally)
        return Prompts(
            encoded=[everyone[n] for n in kept],
            rows={place: mine[n][1] for place, n in enumerate(kept) if n in mine},
            places={place: locate(rows, indices[n]) for place, n in enumerate(kept) if n in mine},
            dropped=len(indices) - len(kept),
            indices=[indices[n] for n in kept],
            tally=+tally,
        )

    def read_at_most(self, rows: Rows, limit: int | None) -> Prompts:
        """All the rows, or a fixed random `limit` of them: the first ones might share a class."""
        if not isinstance(rows, Sized) or not len(rows):
            raise InputError("The data to evaluate on should be a list of rows, and not empty.")
        # The frozen legacy generator, so that no upgrade of NumPy changes the choice.
        size = self.settings.linked
        blocks = np.random.RandomState(0).permutation(whole_blocks(rows, size))
        chosen = sorted(blocks[: limit and -(-limit // size)].tolist())
        indices = [size * block + n for block in chosen for n in range(size)]
        prompts = self.read(rows, indices)
        self._report_dropped(prompts.dropped, len(indices), prompts.tally)
        return prompts

    def take(self, stream: Stream, position: int, count: int) -> Prompts:
        """The next `count` prompts that fit. They use up `count + dropped` positions."""
        found, end = Prompts([], {}, {}, 0), position
        while missing := count - len(found.encoded):
            found += self.read(stream.rows, [stream.index(p) for p in range(end, end + missing)])
            end += missing
            if not found.encoded and end - position > max(len(stream.rows), _HOPELESS):
                self._report_dropped(found.dropped, found.dropped, found.tally)
        return found

    def survey(self, stream: Stream, needed: int) -> None:
        """Finds bad rows before a run starts, among the first `needed` at least."""
        rows, count = stream.rows, max(needed, self.settings.checked_rows)
        indices = range(len(rows)) if count >= len(rows) else list(map(stream.index, range(count)))
        dropped, tally = 0, collections.Counter[str]()
        for start in range(0, len(indices), 1024):
            part = self.read(rows, indices[start : start + 1024])
            dropped, tally = dropped + part.dropped, tally + part.tally
        self._report_dropped(dropped, len(indices), tally)

    def _report_dropped(self, dropped: int, total: int, tally: Mapping[str, int]) -> None:
        limit = f"config.prompts.max_tokens={self.settings.max_tokens}"
        if tally:
            counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in tally.items())
            if dropped == total:
                raise InputError(f"None of the {total} rows can be used under {limit}: {counts}.")
            logger.warning(f"Dropping {dropped} of {total} rows. Under {limit}: {counts}.")
        elif dropped == total:
            raise InputError(f"All {total} {self.noun}s are longer than {limit}.")
        elif dropped:
            logger.warning(f"Dropping {dropped} of {total} {self.noun}s that are over {limit}.")

    def _encode(self, rows: Rows, index: int) -> tuple[Encoded, Row]:
        row, limit = rows[index], self.settings.max_tokens
        try:
            if not isinstance(row, dict):
                raise InputError(f"A row should be a dict with a `prompt`, not {row!r:.60}.")
            row = attach(row, self.settings.images, self.frame)
            if self.model.sees:
                check_filled(row)
            if not row.get("prompt"):
                raise InputError(f"The row has no prompt. Its columns: {', '.join(row)}.")
            encoded = self.encode(row)
            if not (tokens := encoded.tokens):
                raise InputError("The prompt has no tokens.")
            if max(tokens) >= self.model.vocab:
                raise InputError(f"The {self.noun} has token {max(tokens)}, which the model lacks.")
            if encoded.usable and len(tokens) > limit and self.settings.too_long == "refuse":
                raise InputError(self._too_long(encoded, rows))
        except InputError as error:
            raise InputError(f"{locate(rows, index)}: {error}") from None
        return encoded, row

    def _too_long(self, encoded: Encoded, rows: Rows) -> str:
        """Measures the other rows too, so that one change of the limit is enough."""
        limit, lengths = self.settings.max_tokens, [len(encoded.tokens)]
        lenient = dataclasses.replace(
            self, settings=dataclasses.replace(self.settings, too_long="drop")
        )
        for index in range(count := min(len(rows), _HOPELESS)):
            with contextlib.suppress(InputError):
                lengths.append(len(lenient._encode(rows, index)[0].tokens))
        tools = f" Of those, {encoded.of_tools} describe its tools." if encoded.of_tools else ""
        which = "every row" if count == len(rows) else f"this row and the first {count}"
        drop = ", or pass --config.prompts.too_long=drop" if min(lengths) <= limit else ""
        return (
            f"The {self.noun} has {lengths[0]} tokens, over config.prompts.max_tokens={limit}."
            f"{tools} Raise the limit to {max(lengths)}, which fits {which}{drop}."
        )
