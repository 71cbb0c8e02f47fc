"""A pool of worker processes in which each task has a time limit."""

import collections
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Pipe, wait
from typing import Any

import cloudpickle

from rlx.errors import RunError
from rlx.sandbox.worker import START_SECONDS, Message, Result

# Not `multiprocessing`: forking JAX is unsafe, and spawning runs the user's script again.
_MAIN = (
    "import sys; sys.path[:] = sys.argv[3:]; from rlx.sandbox.worker import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)
_NO_ACCELERATOR = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "TPU_SKIP_MDS_QUERY": "1"}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_LARGEST_CHUNK = 64
_POLL = 0.5  # Seconds in which a `map` notices that the pool has been closed.


def default_size() -> int:
    """One worker for each core that this process may use, up to 32."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 32)


def describe_exit(status: int) -> str:
    """A process's return code in words."""
    return f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"


class _Worker:
    """One process, and the indices of the tasks that it has yet to answer."""

    def __init__(self) -> None:
        self.channel, far_end = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with far_end, lifeline:
            files = (far_end.fileno(), lifeline.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _MAIN, *map(str, files), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is kept for results.
                pass_fds=files,
                env={**_ONE_THREAD, **os.environ, **_NO_ACCELERATOR},
                start_new_session=True,
            )
        self.ready = False
        self.tasks: collections.deque[int] = collections.deque()
        self.set_clock(START_SECONDS)

    def set_clock(self, seconds: float, blame: bool = False) -> None:
        self.seconds, self.deadline, self.blame = seconds, time.monotonic() + seconds, blame

    def kill(self) -> int:
        """Ends the process and all that it started. Returns its exit status."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.channel.close()
        self._lifeline.close()
        return self._process.wait()


class Pool:
    """Applies one pickled function to tasks. A worker that hangs or dies is replaced.

    One worker starts at once, to prove that the function loads; the rest start when needed.
    Calls from several threads take turns.
    """

    def __init__(self, function: bytes, size: int, timeout: float) -> None:
        self._function, self._size, self._timeout = function, size, timeout
        self._workers: list[_Worker] = []
        self._lock, self._closed = threading.Lock(), False
        self._finalizer = weakref.finalize(self, _kill_all, self._workers, os.getpid())
        try:
            self._start(1)
            while not self._workers[0].ready:
                self._listen(collections.deque(), {})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Also ends a `map` that another thread is in."""
        self._closed = True
        with self._lock:
            self._finalizer()

    def map(self, tasks: Sequence[Any]) -> list[Result]:
        """One result for each task, in order."""
        pickled = [_pickle(task) for task in tasks]
        results = {i: task for i, task in enumerate(pickled) if isinstance(task, Result)}
        waiting = collections.deque(i for i in range(len(tasks)) if i not in results)
        with self._lock:
            try:
                while self._closed or len(results) < len(tasks):
                    if self._closed:
                        raise RunError("The worker processes have been closed.")
                    self._start(min(self._size - len(self._workers), len(waiting)))
                    self._hand_out(waiting, pickled)
                    self._listen(waiting, results)
            except BaseException:  # Late answers must not be taken for those of the next call.
                _kill_all(self._workers, os.getpid())
                raise
        return [results[i] for i in range(len(tasks))]

    def _start(self, count: int) -> None:
        self._workers.extend(_Worker() for _ in range(count))
        for worker in self._workers[len(self._workers) - count :]:
            with contextlib.suppress(ConnectionError):  # `_listen` reports the death.
                worker.channel.send((self._function, self._timeout))

    def _hand_out(self, waiting: collections.deque[int], pickled: Sequence[Any]) -> None:
        for worker in self._workers:
            if waiting and worker.ready and not worker.tasks:
                # Chunks shrink towards the end, so that the workers finish together.
                count = min(len(waiting) // (4 * self._size) + 1, _LARGEST_CHUNK)
                chunk = [waiting.popleft() for _ in range(count)]
                try:
                    worker.channel.send([pickled[i] for i in chunk])
                except ConnectionError:  # It died while idle, which is no task's fault.
                    waiting.extendleft(reversed(chunk))
                else:
                    worker.tasks.extend(chunk)
                    worker.set_clock(self._timeout)

    def _listen(self, waiting: collections.deque[int], results: dict[int, Result]) -> None:
        """Waits for the next messages or the next deadline, and acts on them."""
        busy = [worker for worker in self._workers if worker.tasks or not worker.ready]
        now = time.monotonic()
        patience = min((worker.deadline for worker in busy), default=now) - now
        heard = wait([worker.channel for worker in self._workers], min(max(patience, 0), _POLL))
        for worker in list(self._workers):
            if worker.channel in heard:
                try:
                    self._receive(worker, results)
                except (EOFError, OSError):
                    self._retire(worker, waiting, results, late=False)
            elif worker in busy and now >= worker.deadline:
                self._retire(worker, waiting, results, late=True)

    def _receive(self, worker: _Worker, results: dict[int, Result]) -> None:
        kind, content = worker.channel.recv()
        if kind == Message.RESULT:
            results[worker.tasks.popleft()] = content
            worker.set_clock(self._timeout)
        elif kind == Message.CLOCK:
            seconds, blame = content
            worker.set_clock(seconds or self._timeout, blame)
        elif content is None:
            worker.ready = True
        else:
            raise RunError(f"A worker process could not load its function: {content}")

    def _retire(
        self,
        worker: _Worker,
        waiting: collections.deque[int],
        results: dict[int, Result],
        late: bool,
    ) -> None:
        self._workers.remove(worker)
        status = describe_exit(worker.kill())
        cause = f"timed out after {worker.seconds:g} s" if late else f"crashed ({status})"
        if not worker.ready:
            raise RunError(f"A worker process {cause} while starting.")
        if worker.tasks:
            results[worker.tasks.popleft()] = Result(error=cause, blamed=worker.blame)
            waiting.extendleft(reversed(worker.tasks))


def _pickle(task: Any) -> bytes | Result:
    try:
        return cloudpickle.dumps(task)
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        return Result(error=f"its input cannot be sent to a worker process: {error}")


def _kill_all(workers: list[_Worker], owner: int) -> None:
    while workers and os.getpid() == owner:  # A forked child leaves its parent's workers alone.
        workers.pop().kill()
