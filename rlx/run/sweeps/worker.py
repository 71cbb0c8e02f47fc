"""Running trials, one after another in this process, so that they share compiled programs."""

import contextlib
import logging
import math
import os
import time
import traceback
from collections.abc import Mapping
from typing import Any

import jax

from rlx import hosts
from rlx.errors import InputError, RunError
from rlx.run import runtime
from rlx.run.sweeps import table
from rlx.run.sweeps.board import Board
from rlx.run.sweeps.compare import Comparison, compare_trials
from rlx.run.sweeps.folder import SweepFolder, Trial
from rlx.run.sweeps.metrics import UnknownMetricError, check_metric, measure
from rlx.run.sweeps.plan import Plan, make_plan
from rlx.run.sweeps.signals import StopBetweenTrials
from rlx.run.training import train
from rlx.storage import RunFolder, catalog
from rlx.storage.run_folder import STAGES
from rlx.sweeps import Sweep

logger = logging.getLogger("rlx")


def sweep(
    description: Sweep,
    workdir: str | os.PathLike[str],
    *,
    retry: bool = False,
    drop_checkpoints: bool = False,
    lease_seconds: float = 60.0,
) -> Comparison:
    """Runs a sweep, from wherever `workdir` left off, and compares its arms.

    `retry` runs failed trials again, and `drop_checkpoints` deletes those of finished ones. A
    worker that is silent for `lease_seconds` loses its trial to another.
    """
    runtime.prepare()
    plan = make_plan(description, "sweep", {})
    return work(plan, workdir, retry, drop_checkpoints, lease_seconds)


def work(
    plan: Plan,
    workdir: str | os.PathLike[str],
    retry: bool,
    drop_checkpoints: bool,
    lease_seconds: float,
) -> Comparison:
    """Takes trials until each has been ended, by this worker or another, and compares the arms."""
    if not 0 < lease_seconds < math.inf:
        raise InputError(f"A lease lasts a number of seconds above 0, not {lease_seconds}.")
    board = Board(SweepFolder(workdir), plan, lease_seconds)
    with StopBetweenTrials() as stop, contextlib.ExitStack() as cleanup:
        cleanup.callback(board.release)
        with hosts.failing_together():
            if hosts.is_leader():
                board.open(retry)
        was_waiting = False
        while True:
            stop.check()
            trial, left = _next_trial(board)
            if trial:
                _run(board, trial, drop_checkpoints)
            elif not left:
                return _conclude(board)
            else:
                if not was_waiting:
                    logger.info("Waiting for %d trial(s) that other workers hold.", left)
                time.sleep(min(lease_seconds / 6, 5.0 if board.folder.is_remote else 0.5))
            was_waiting = not trial


def _next_trial(board: Board) -> tuple[Trial | None, int]:
    """The first host's choice, and how many trials are unfinished."""
    trial = None
    with hosts.failing_together():
        if hosts.is_leader() and (trial := board.claim()):
            board.check_unchanged(trial)
    return hosts.gather((trial, len(board.unfinished)))[0]


class _TrialFolder(RunFolder):
    """Checks the metric's name against the first evaluation, which comes before any step."""

    def __init__(self, board: Board, trial: Trial) -> None:
        lease = board.lease(trial) if hosts.is_leader() else None
        super().__init__(board.folder.run_folder(trial).path, lease)
        self._metric, self._arm = board.plan.manifest.metric, trial.arm

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        check_metric(self._metric, summary["initial"], self._arm)
        super().write_summary(summary)


def _run(board: Board, trial: Trial, drop_checkpoints: bool) -> None:
    label = " ".join([trial.arm, *table.settings(trial.parameters), f"seed={trial.seed}"])
    logger.info(
        "Trial %d of %d: %s", 1 + [*board.trials].index(trial.name), len(board.trials), label
    )
    run, failure = _TrialFolder(board, trial), None
    try:
        train(board.plan.config(trial, board.folder.path / STAGES), run)
    except UnknownMetricError:
        raise
    except (InputError, RunError) as error:
        failure = error
    except Exception as error:
        if jax.process_count() > 1:  # The other hosts may not have seen it, and cannot be told.
            if hosts.is_leader():
                _record_failure(board, trial, error)
            raise
        traceback.print_exc()
        failure = RunError(_describe(error))
    with hosts.failing_together():
        if hosts.is_leader() and failure:
            _record_failure(board, trial, failure)
        elif hosts.is_leader() and board.record(trial, {"status": "done", **measure(run)}):
            # Only now, or a kill in between would send the trial back to its start.
            _free_disk(board.folder.run_folder(trial), drop_checkpoints)


def _record_failure(board: Board, trial: Trial, error: Exception) -> None:
    if isinstance(error, InputError) and all(t.status != "done" for t in board.trials.values()):
        # Such as a missing file, which all the other trials would stumble over too.
        raise InputError(f"In the arm {trial.arm!r}: {error}") from error
    if board.record(trial, {"status": "failed", "cause": _describe(error)}):
        logger.warning("%s failed: %s", trial.name, _describe(error))


def _describe(error: Exception) -> str:
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def _free_disk(run: RunFolder, drop_checkpoints: bool) -> None:
    if drop_checkpoints:
        with run.writing() as store:
            store.delete(catalog.ROOT)
    else:
        catalog.Catalog(run).prune(keep=1)


def _conclude(board: Board) -> Comparison:
    comparison: Any = None
    with hosts.failing_together():
        if hosts.is_leader():
            comparison = compare_trials(board.plan.manifest, list(board.trials.values()))
            table.store(comparison, board.folder)
    return hosts.gather(comparison)[0]
