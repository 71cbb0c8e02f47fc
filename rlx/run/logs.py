"""What a run writes each step: metrics.jsonl, TensorBoard events, samples and data."""

import contextlib
import math
import re
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any, Self

from rlx.errors import RunError
from rlx.storage import RunFolder, Store, events, strict_json
from rlx.storage.run_folder import METRICS
from rlx.storage.store import remove_drafts

# An object store takes one write a second to an object, and each is a round trip.
_UPLOAD_SECONDS = 15.0


class Logs:
    """The logs of a run that goes on after `resume_step`. For the first host only.

    Opening drops what an earlier attempt logged after that step, so each step appears once.
    Files are written during the next step, and a failure is raised by the next `write` or `flush`.
    """

    def __init__(self, folder: RunFolder, resume_step: int) -> None:
        self._folder = folder
        with folder.writing() as store:
            _rewind_metrics(folder, store, resume_step)
            _rewind_files(store, "samples", resume_step)
            _rewind_files(store, "data", resume_step)
            attempt = _rewind_events(store, resume_step)
            # A running TensorBoard never rereads a file, but it does move on to a later one.
            self._events = f"tensorboard/events.out.tfevents.{attempt:06d}.rlx"
            store.write(self._events, events.start(resume_step + 1))
        self._unsent = {METRICS: bytearray(), self._events: bytearray()}
        self._sent_at = -math.inf
        self._writer = futures.ThreadPoolExecutor(1, "logs")
        self._writing: list[futures.Future[None]] = []

    def write(
        self, step: int, metrics: Mapping[str, float], samples: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self.wait()  # So that at most one step's writes are ever behind.
        values = {name: value for name, value in metrics.items() if name != "step"}
        row = strict_json.plain(values)
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
        self._unsent[METRICS] += strict_json.encode({"step": step, **row})
        self._unsent[self._events] += events.scalars(step, numbers)
        if samples:
            self.write_samples(str(step), samples)
        if not self._folder.is_remote or time.monotonic() - self._sent_at >= _UPLOAD_SECONDS:
            self._writing.append(self._writer.submit(self._send))

    def write_rows(self, step: int, rows: Sequence[Mapping[str, Any]]) -> None:
        self._writing.append(self._writer.submit(self._put, f"data/{step:06d}.jsonl", rows))

    def write_samples(self, name: str, samples: Sequence[Mapping[str, Any]]) -> None:
        self._writing.append(self._writer.submit(self._put, f"samples/{name}.jsonl", samples))

    def flush(self) -> None:
        """Makes all steps so far durable, so that no checkpoint is ever ahead of the logs."""
        self.wait()
        self._send()
        with self._folder.writing() as store:
            for name in self._unsent:
                store.sync(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # A failure here must not hide the one that ended the run.
        with self._writer, contextlib.suppress(RunError) if kind else contextlib.nullcontext():
            self.flush()

    def wait(self) -> None:
        """Returns once the writes that have begun are done."""
        writing, self._writing = self._writing, []
        futures.wait(writing)
        for each in writing:
            each.result()

    def _put(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._folder.writing() as store:
            store.write(name, strict_json.encode_lines(rows))

    def _send(self) -> None:
        with self._folder.writing() as store:
            for name, data in self._unsent.items():
                if data:
                    store.append(name, bytes(data))
                    data.clear()
        self._sent_at = time.monotonic()


def _rewind_metrics(folder: RunFolder, store: Store, last_step: int) -> None:
    kept = []
    # Lines after the last flush may be in any state after a power cut, so they are not parsed.
    for row in folder.iterate_metrics() if last_step else ():
        if row["step"] <= last_step:
            kept.append(row)
        if row["step"] >= last_step:
            break
    _replace(store, METRICS, store.read(METRICS), strict_json.encode_lines(kept))


def _rewind_files(store: Store, folder: str, last_step: int) -> None:
    remove_drafts(store, folder)
    for name in store.children(folder):
        step = re.fullmatch(r"(\d+)\.jsonl", name)
        if step and int(step[1]) > last_step:
            store.delete(f"{folder}/{name}")


def _rewind_events(store: Store, last_step: int) -> int:
    """Cuts the event files of earlier attempts, and returns a number for the next."""
    remove_drafts(store, "tensorboard")
    attempts = [0]
    for name in store.children("tensorboard"):
        if attempt := re.fullmatch(r"events\.out\.tfevents\.(\d+)\.rlx", name):
            attempts.append(int(attempt[1]))
            old = store.read(f"tensorboard/{name}") or b""
            _replace(store, f"tensorboard/{name}", old, events.up_to(old, last_step))
    return max(attempts) + 1


def _replace(store: Store, name: str, old: bytes | None, new: bytes) -> None:
    if new != old:
        store.write(name, new)
