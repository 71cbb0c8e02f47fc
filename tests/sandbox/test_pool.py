import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from rlx.errors import RunError
from rlx.sandbox.pickling import by_value
from rlx.sandbox.pool import Pool
from rlx.sandbox.worker import untimed


def pool_of(function, timeout=60):
    return Pool(by_value(function), 1, timeout)


def has_ended(pid):
    for _ in range(200):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return True
        time.sleep(0.05)
    return False


def test_a_worker_survives_the_signals_meant_for_the_run():
    pool = pool_of(lambda _: (os.getpid(), os.getpgrp()))
    pid, group = pool.map([0])[0].value
    assert group != os.getpgrp()
    os.kill(pid, signal.SIGINT)
    os.kill(pid, signal.SIGTERM)
    assert pool.map([0])[0].value == (pid, group)
    pool.close()
    assert has_ended(pid)
    with pytest.raises(RunError, match="closed"):
        pool.map([0])


def test_a_worker_that_died_while_idle_costs_no_task():
    pool = pool_of(lambda _: os.getpid())
    pid = pool.map([0])[0].value
    os.kill(pid, signal.SIGKILL)
    assert has_ended(pid)
    assert pool.map([0])[0].value not in (None, pid)


def test_a_busy_worker_and_its_child_die_with_a_killed_parent():
    script = """
import os, subprocess
from rlx.sandbox.pickling import by_value
from rlx.sandbox.pool import Pool
def hold_the_interpreter(_):
    print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid)
    return 9**9**9
Pool(by_value(hold_the_interpreter), 1, 60).map([0])
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        worker, child = map(int, parent.stderr.readline().split())
        parent.kill()
    assert has_ended(worker)
    assert has_ended(child)


@pytest.mark.slow
def test_each_task_has_its_own_clock_which_untimed_work_does_not_use():
    def nap(seconds):
        with untimed():
            time.sleep(1.2 * (seconds == 0))
        time.sleep(seconds)

    assert [r.error for r in pool_of(nap, timeout=1).map([0, *[0.15] * 8])] == [None] * 9


def test_an_interrupted_call_leaves_no_answers_for_the_next():
    def interrupt_once(task):
        if task == "first":
            os.kill(os.getppid(), signal.SIGUSR1)
            time.sleep(0.2)
        return task

    pool = pool_of(interrupt_once)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            pool.map(["first"])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert pool.map(["second"])[0].value == "second"


def test_a_task_that_cannot_be_sent_fails_alone():
    bad, good = pool_of(len).map([threading.Lock(), "x" * 10**6])
    assert "cannot be sent" in bad.error
    assert good.value == 10**6


def test_a_function_that_does_not_load_is_reported_at_once():
    with pytest.raises(RunError, match="could not load"):
        Pool(b"not a pickle", 1, 1)
