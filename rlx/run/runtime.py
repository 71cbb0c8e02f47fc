"""Process-wide set-up that comes before any work on a device."""

import functools
import importlib.util
import logging
import os
import sys
from pathlib import Path

import jax
from tqdm import tqdm

from rlx import heap, hosts


@functools.cache
def prepare() -> None:
    # Told without starting a backend, whose threads would get malloc arenas of their own.
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator:
        heap.use_huge_pages()
    hosts.join()
    # Only the first host writes to a cache. Were it private, that host would later skip a
    # compilation that the others, on GPUs, wait to share with it.
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "rlx" / "jax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    # A run has many programs that compile within JAX's default threshold, and they add up.
    threshold = "jax_persistent_cache_min_compile_time_secs"
    is_default = jax.config.values[threshold] == 1 and threshold.upper() not in os.environ
    if is_default and jax.process_count() == 1:
        jax.config.update(threshold, 0.0)
    show_progress(hosts.is_leader())


def describe_devices() -> str:
    """Shown because JAX falls back to the CPU when it finds no accelerator."""
    kind, hosts_at_hand = jax.devices()[0].device_kind, jax.process_count()
    return f"{len(jax.devices())} x {kind}, in {hosts_at_hand} process(es)"


def show_progress(is_leader: bool = True) -> None:
    """Sends the `rlx` logger to standard error, unless the application has set up logging."""
    logger = logging.getLogger("rlx")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO if is_leader else logging.ERROR)
    if not logger.hasHandlers():
        logger.addHandler(_AboveTheBar())
        logger.propagate = False


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)
