"""A job's data: the stream of training rows, and the held-out rows."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import PositiveInt

from rlx import hosts
from rlx.config import Component, reference
from rlx.config.names import parts_of
from rlx.data import order
from rlx.data.batches import PromptReader, Prompts, PromptSettings
from rlx.data.fingerprints import fingerprint
from rlx.errors import InputError
from rlx.jobs import base

logger = logging.getLogger("rlx")

_FEW_ROWS = 30  # With fewer, an accuracy near a half is uncertain by over 17 points either way.


@dataclass(frozen=True)
class HeldOutSettings:
    data: Component | None = None  # None turns evaluation off.
    limit: PositiveInt | None = None  # Uses this many rows, the same for every seed.


@dataclass(frozen=True)
class FeedSettings(base.Settings):
    data: Component | None = None
    shuffle: bool = True
    batch_size: PositiveInt = 8  # Rows a step.
    prompts: PromptSettings = field(default_factory=PromptSettings)

    def check(self) -> None:
        super().check()
        if self.data is None:
            raise InputError(
                "config.data is not set. Write config.data = use(data.load, path=...)."
            )
        self.data.check_call("config.data")
        if self.batch_size % self.prompts.linked:
            raise InputError(
                f"config.prompts.linked={self.prompts.linked} does not divide "
                f"config.batch_size={self.batch_size}."
            )


class Feed:
    """Made before the model is opened, so that a missing file costs no download."""

    def __init__(self, settings: FeedSettings, evaluation: HeldOutSettings | None = None) -> None:
        assert settings.data
        self.settings, self.evaluation = settings, evaluation or HeldOutSettings()
        if held_out := self.evaluation.data:
            held_out.check_call("config.evaluation.data")
        with hosts.failing_together():
            if not hasattr(rows := settings.data(), "__len__"):
                raise InputError(f"config.data gave a {type(rows).__name__}, not a list of rows.")
            with _in_held_out():
                self.held_out = held_out() if held_out else []
        self.stream = order.stream(rows, settings.seed, settings.shuffle, settings.prompts.linked)

    def survey(self, reader: PromptReader, extra_batches: int = 0) -> Prompts | None:
        """Checks the training rows, and returns those to evaluate on."""
        held_out = self.evaluation.data and _describe(self.evaluation.data, self.held_out)
        assert self.settings.data
        rows = _describe(self.settings.data, self.stream.rows)
        logger.info("The data is %s. Held out: %s.", rows, held_out or "nothing")
        reader.survey(self.stream, (self.settings.steps + extra_batches) * self.settings.batch_size)
        if not self.evaluation.data:
            return None
        with _in_held_out():
            prompts = reader.read_at_most(self.held_out, self.evaluation.limit)
        if len(self.held_out) < _FEW_ROWS:
            logger.warning(
                f"The held-out part has only {len(self.held_out)} row(s), so its figures say "
                "little. Bring more rows, or hold out a larger share."
            )
        return prompts

    def batches(self, reader: PromptReader) -> "Batches":
        return Batches(reader, self.stream, self.settings.batch_size)

    def fingerprints(self) -> dict[str, str]:
        return {"data": fingerprint(self.stream.rows), "held-out data": fingerprint(self.held_out)}


def _describe(source: Component, rows: Any) -> str:
    paths = [part.options["path"] for part in parts_of(source).values() if "path" in part.options]
    count = f"{len(rows):,} rows" if hasattr(rows, "__len__") else "rows"
    return f"{count} of {', '.join(paths) or reference(source.fn)}"


@contextlib.contextmanager
def _in_held_out() -> Iterator[None]:
    """The same message for the same file would look as if mending `config.data` had not helped."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In config.evaluation.data: {error}") from None


class Batches:
    """The batch at each position of the stream. The latest few are kept, to be read ahead."""

    def __init__(self, reader: PromptReader, stream: order.Stream, size: int) -> None:
        self.size = size
        self.at = functools.lru_cache(4)(functools.partial(reader.take, stream, count=size))

    def after(self, position: int) -> int:
        return position + self.size + self.at(position).dropped

    def read_next(self, position: int) -> None:
        """Tokenises the following batch. A bad row is reported only if a step does reach it."""
        with contextlib.suppress(InputError):
            self.at(self.after(position))
