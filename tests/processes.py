"""Runs `rlx` commands in real processes, forked from a server that has done the slow imports."""

import gc
import multiprocessing
import os
import socket
import sys
import time

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pytest",
        "rlx.cli",
        "rlx.recipes",
        "rlx.run.training",
        "rlx.jobs.rl",
        "fsspec",
        "orbax.checkpoint",
        "transformers.tokenization_utils_tokenizers",
    ]
)


def _main(arguments, devices, environment, log):
    gc.freeze()  # To scan what was inherited would also copy it.
    gc.set_threshold(50_000)
    os.environ.update(environment)
    import jax

    from rlx import cli

    jax.config.update("jax_num_cpu_devices", devices)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    status = cli.main(arguments)
    jax.distributed.shutdown()  # A forked child skips the exit handler that would do this.
    sys.exit(status)


def start(arguments, log, devices=1, environment=None):
    environment = environment or {}
    # Google's clients read their addresses on import, so a fake bucket needs a fresh interpreter.
    fresh = "STORAGE_EMULATOR_HOST" in environment
    context = multiprocessing.get_context("spawn") if fresh else _context
    process = context.Process(target=_main, args=(arguments, devices, environment, log))
    process.daemon = True
    process.start()
    return process


def start_hosts(arguments, log, devices=2, environments=({}, {})):
    """One process for each host, joined over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cluster = {"RLX_COORDINATOR": f"127.0.0.1:{port}", "RLX_NUM_PROCESSES": str(len(environments))}
    return [
        start(arguments, log, devices, own | cluster | {"RLX_PROCESS_ID": str(index)})
        for index, own in enumerate(environments)
    ]


def statuses(*processes, timeout=240):
    """Their exit statuses. One that hangs is killed, and has None."""
    deadline, found = time.monotonic() + timeout, []
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        found.append(process.exitcode)
        process.kill()
    return found


def wait_until(condition, process, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.002)
