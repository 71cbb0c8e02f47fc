"""A trace from JAX's profiler, kept in the run folder where TensorBoard looks for it."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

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
        with folder.writing() as store:
            for file in filter(Path.is_file, Path(scratch).rglob("*")):
                store.write(
                    f"tensorboard/{file.relative_to(scratch).as_posix()}", file.read_bytes()
                )
    logger.info("The profiler's trace is in %s.", folder.path / "tensorboard/plugins/profile")
