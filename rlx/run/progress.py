"""Showing how far a long task is: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Protocol

from tqdm import tqdm

from rlx import hosts

logger = logging.getLogger("rlx")

SECONDS_BETWEEN_LINES = 30.0


class Advance(Protocol):
    def __call__(self, count: int, figures: Mapping[str, float] | None = None) -> None: ...


@contextlib.contextmanager
def showing(total: int, unit: str, done: int = 0, minor: bool = False) -> Iterator[Advance]:
    """Yields a function to call with each further count. A `minor` task shows only if slow."""
    wanted = hosts.is_leader() and logger.isEnabledFor(logging.INFO)
    if wanted and not sys.stderr.isatty():
        yield _Lines(total, unit, done, minor)
        return
    with tqdm(
        total=total, initial=done, unit=unit, disable=not wanted, delay=5 * minor, leave=not minor
    ) as bar:

        def advance(count: int, figures: Mapping[str, float] | None = None) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(count)

        yield advance


class _Lines:
    def __init__(self, total: int, unit: str, done: int, minor: bool) -> None:
        self.total, self.unit, self.minor = total, unit, minor
        self.first = self.done = done
        self.began = self.written = time.monotonic()

    def __call__(self, count: int, figures: Mapping[str, float] | None = None) -> None:
        is_first, now = self.done == self.first, time.monotonic()
        self.done += count
        is_landmark = not self.minor and (is_first or self.done == self.total)
        if is_landmark or now - self.written >= SECONDS_BETWEEN_LINES:
            self.written, spent = now, tqdm.format_interval(now - self.began)
            shown = "".join(f", {name} {value:.3g}" for name, value in (figures or {}).items())
            logger.info(f"{self.unit.capitalize()} {self.done} of {self.total} in {spent}{shown}")
