"""A trace from JAX's profiler, kept in the run folder where TensorBoard looks for it."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

from rlx.errors import RunError
from rlx.storage import RunFolder

logger = logging.getLogger("rlx")


@contextlib.contextmanager
def trace(folder: RunFolder) -> Iterator[None]:
    """Of this host and its devices, during the block."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing every call would slow the host and bury the phases.
    # The profiler writes to local disks only, and the folder may be in a bucket.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        try:
            _copy(Path(scratch), folder)
        except RunError as error:  # Raised on this host alone, it would leave the others waiting.
            logger.warning("The profiler's trace is lost. %s", error)


def _copy(scratch: Path, folder: RunFolder) -> None:
    with folder.writing() as store:
        for file in filter(Path.is_file, scratch.rglob("*")):
            store.write(f"tensorboard/{file.relative_to(scratch).as_posix()}", file.read_bytes())
    logger.info("The profiler's trace is in %s.", folder.path / "tensorboard/plugins/profile")
