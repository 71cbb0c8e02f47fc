"""The folder that holds one run. docs/reference.md describes its files."""

import codecs
import contextlib
import io
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlx.config.dumping import differences, dump, updated
from rlx.errors import InputError
from rlx.storage import provenance, strict_json
from rlx.storage.file_lock import file_lock
from rlx.storage.folder import NO_ROOM, Folder, parse_object
from rlx.storage.lease import Lease
from rlx.storage.paths import absolute, relative
from rlx.storage.store import remove_drafts

FORMAT_VERSION = 1
CONFIG, SUMMARY, METRICS = "config.json", "summary.json", "metrics.jsonl"
STAGES = "stages"


class RunFolder(Folder):
    """A run's files. Given a `lease` that the caller holds, it takes no lock of its own."""

    def check(self, settings: Any, may_change: Collection[str] = ()) -> None:
        """Raises `InputError` unless a run with these `settings` can start or resume here.

        Top-level keys in `may_change` may differ from those stored. Nothing is written.
        """
        if self.check_place(CONFIG, "run", (STAGES,)):
            self._check_same_run(settings, may_change)

    @contextlib.contextmanager
    def lock(self, lease_seconds: float = 60.0) -> Iterator[None]:
        """Keeps other runs out. Of several hosts, only the first takes the lock."""
        with contextlib.ExitStack() as stack:
            try:
                if self._lease:
                    self._lease.check()
                elif self.is_remote:
                    lease = Lease(self._store, ".lease", lease_seconds, what=str(self.path))
                    self._lease = stack.enter_context(lease)
                    stack.callback(setattr, self, "_lease", None)
                else:
                    stack.enter_context(file_lock(Path(self.path, ".lock"), str(self.path)))
                remove_drafts(self._store)
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise self.write_error(error) from error
                raise InputError(f"{self.path} is not writable: {error}") from error
            yield

    def write_config(
        self,
        config: Mapping[str, Any],
        stages: Mapping[str, str] | None = None,
        models: Mapping[str, str] | None = None,
    ) -> None:
        """`stages` has the folder of each earlier stage, and `models` where the model came from."""
        record = {
            "format_version": FORMAT_VERSION,
            "config": config,
            "stages": {name: relative(path, self.path) for name, path in (stages or {}).items()},
            "models": models or {},
            "versions": provenance.versions(),
            "commit": provenance.commit(),
        }
        with self.writing() as store:
            store.write(CONFIG, strict_json.encode(record, indent=2))

    def read_config(self) -> dict[str, Any]:
        record = self.read_object(CONFIG)
        if record is None:
            raise InputError(f"{self.path} is not a run folder: it has no {CONFIG}.")
        self.check_version(record, FORMAT_VERSION)
        version = record.get("format_version")
        if not isinstance(version, int) or not isinstance(record.get("config"), dict):
            raise InputError(f"{self.path} is not a run folder: rlx did not write its {CONFIG}.")
        return record["config"]

    def read_stages(self) -> dict[str, str]:
        stored = (self.read_object(CONFIG) or {}).get("stages", {})
        return {name: absolute(path, self.path) for name, path in stored.items()}

    def read_models(self) -> dict[str, str]:
        return (self.read_object(CONFIG) or {}).get("models", {})

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        with self.writing() as store:
            store.write(SUMMARY, strict_json.encode(summary, indent=2))

    def read_summary(self) -> dict[str, Any]:
        return self.read_object(SUMMARY) or {}

    def read_metrics(self) -> list[dict[str, Any]]:
        """One row a step. A last line that is still being written, or was cut, is left out."""
        return list(self.iterate_metrics())

    def iterate_metrics(self) -> Iterator[dict[str, Any]]:
        """`read_metrics`, parsing no further than the caller reads."""
        with self.reading() as store:
            data = store.read(METRICS) or b""
        # An editor may have saved the file with a byte order mark, or other line ends.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
        for number, line in enumerate(io.StringIO(text, newline=None), start=1):
            if line.isspace():
                continue
            row = parse_object(line)
            if row is not None and isinstance(row.get("step"), int):
                yield row
            elif line.endswith("\n"):
                raise InputError(
                    f"Line {number} of {self.path / METRICS} is not a JSON object with a step. "
                    "Mend or remove that line."
                )

    def _check_same_run(self, settings: Any, may_change: Collection[str]) -> None:
        old, new = (
            {key: value for key, value in side.items() if key not in may_change}
            for side in (updated(self.read_config(), settings), strict_json.plain(dump(settings)))
        )
        if changed := differences(old, new):
            keys = "; ".join(f"{key} was {a!r} and is now {b!r}" for key, (a, b) in changed.items())
            raise InputError(
                f"{self.path} holds a different run: {keys}. Choose a new workdir, or resume "
                "with the same settings."
            )
