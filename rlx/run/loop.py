"""The training loop. It is the same for every job."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from rlx import hosts
from rlx.checkpoints import Checkpoints
from rlx.config import dump
from rlx.config.references import without_folder
from rlx.errors import InputError, RunError, suggest
from rlx.jobs.base import Job, Report, Settings
from rlx.models.sources import lineage
from rlx.run import profiling, runtime, wandb
from rlx.run.fingerprints import fingerprint_code
from rlx.run.logs import Logs
from rlx.run.progress import showing
from rlx.run.signals import Interrupted, StopRequest
from rlx.run.watch import UNTRUSTED, Watch
from rlx.storage import RunFolder, strict_json

logger = logging.getLogger("rlx")


@dataclasses.dataclass
class Progress:
    """The loop's own state, which is saved beside the job's."""

    inputs: dict[str, str]
    step: int = 0
    initial: Mapping[str, float] | None = None
    latest: Mapping[str, float] | None = None  # The evaluation of this step, if there was one.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    streaks: dict[str, int] = dataclasses.field(default_factory=dict)  # Steps in a row, by fault.
    alarms: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # Each one's first time.
    stopped_by: str | None = None  # An alarm.
    best: tuple[float, int] | None = None  # The highest score that was saved, and its step.
    code: dict[str, str] = dataclasses.field(default_factory=dict)  # Fingerprints, at the start.

    def advance(self, report: Report) -> None:
        self.step, self.latest = self.step + 1, None
        self.counts |= {name: self.counts.get(name, 0) + n for name, n in report.counts.items()}
        self.streaks = {k: self.streaks.get(k, 0) + 1 for k in (*report.faults, *report.concerns)}


def run(
    job: Job, settings: Settings, folder: RunFolder, stages: Mapping[str, str], last: bool = True
) -> dict[str, Any]:
    """Takes a job to its last step, from wherever its folder left off, and returns its summary.

    Unless the job is the `last`, a signal during its final step stops the recipe too.
    """
    with contextlib.ExitStack() as cleanup:
        with hosts.failing_together():
            if hosts.is_leader():
                cleanup.enter_context(folder.lock())
                folder.check(settings, settings.MAY_CHANGE)  # Another run may have come first.
        checkpoints = cleanup.enter_context(Checkpoints(folder, settings.keep_checkpoints))
        return _Run(job, settings, folder, stages, checkpoints, cleanup).to_the_end(last)


class _Run:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        folder: RunFolder,
        stages: Mapping[str, str],
        checkpoints: Checkpoints,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.job, self.settings, self.folder, self.checkpoints = job, settings, folder, checkpoints
        self.state, self.progress = self._restore()
        self.saved_step = None if self.state is None else self.progress.step
        self.logs, self.mirror = None, None
        self.evaluation: Report | None = None  # Of this step, if this process made one.
        with hosts.failing_together():
            if hosts.is_leader():
                folder.write_config(dump(settings), stages, lineage(settings.model.name, stages))
                self.logs = cleanup.enter_context(Logs(folder, self.progress.step))
                if settings.wandb.project:
                    self.mirror = cleanup.enter_context(wandb.Mirror(folder, settings))
        self.stop = cleanup.enter_context(StopRequest())

    def to_the_end(self, last: bool) -> dict[str, Any]:
        progress, steps = self.progress, self.settings.steps
        logger.info("Training on %s.", runtime.describe_devices())
        if self.state is None:
            self.state = self.job.init()
            self._evaluate()
            self._write_samples("initial")
            progress.initial = progress.latest
        self.watch = Watch(self.settings, self.folder, progress.step, progress.initial or {})
        if progress.stopped_by:  # Its alarm may since have been loosened or taken out.
            progress.stopped_by = self._stopper(self.watch.raised())
        if self.settings.stop_on and not progress.step:  # The start may turn out to be the best.
            self._save(self.evaluation)
        self._write_summary(self._summary(), done=False)
        with showing(steps, "step", done=progress.step) as advance:
            while progress.step < steps and not self.progress.stopped_by:
                self._stop_if_asked()
                metrics = self._step()
                advance(1, {name: metrics[name] for name in ("reward", "loss") if name in metrics})
        if progress.latest is None:  # A run that was cut short by changing its settings.
            self._evaluate()
            self._write_samples("final")
        self._save()
        self.checkpoints.wait()
        summary = self._summary() | self.watch.law() | self._early_stop()
        self._write_summary(summary, done=True)
        if not last:
            self._stop_if_asked()
        # As it is stored, so that a resumed run returns the same: None in place of NaN.
        return strict_json.plain(summary)

    def _step(self) -> dict[str, float]:
        settings, progress, start = self.settings, self.progress, time.perf_counter()
        traced = self.logs and progress.step + 1 == settings.profile_step
        with profiling.trace(self.folder) if traced else contextlib.nullcontext():
            self.state, report = self.job.step(self.state, progress.step + 1)
        progress.advance(report)
        counts = {f"count/{name}": count for name, count in report.counts.items()}
        metrics = {**report.metrics, **counts, "time/step": time.perf_counter() - start}

        self.evaluation, last = None, progress.step == settings.steps
        if last or self._is_due(settings.evaluate_every):
            metrics |= self._evaluate()
        metrics |= self._sound_alarms(metrics)
        if self.progress.stopped_by and progress.latest is None:
            self.watch.add(progress.step, more := self._evaluate())
            metrics |= more
        if last or self.progress.stopped_by:
            self._write_samples("final")
        with hosts.failing_together():
            if self.logs:
                self.logs.write(progress.step, metrics, report.samples)
                if report.rows:
                    self.logs.write_rows(progress.step, report.rows)
            if self.mirror:
                self.mirror.write(progress.step, metrics)
        self._stop_if_faults_persist(report)
        if self.evaluation or self._is_due(settings.checkpoint_every):
            self._save(self.evaluation)
        return metrics

    def _is_due(self, every: int) -> bool:
        return every > 0 and self.progress.step % every == 0

    def _evaluate(self) -> dict[str, float]:
        """Returns the metrics to log."""
        start, gold, step = time.perf_counter(), self.settings.gold, self.progress.step
        self.evaluation = report = self.job.evaluate(self.state)
        self.progress.latest = found = report.metrics if report else {}
        if report:
            shown = ", ".join(f"{key} {value:.3g}" for key, value in list(found.items())[:6])
            logger.info("Held out, after %d steps: %s", step, shown)
        for fault in report.faults.values() if report else ():
            if not step:
                raise RunError(f"The held-out data cannot be evaluated: {fault}.")
            logger.warning("This evaluation cannot be trusted: %s.", fault)
        if gold and gold not in found and not step:
            hint = suggest(gold, found) if found else "Set config.evaluation.data."
            raise InputError(f"config.gold names {gold!r}, which is no held-out metric. {hint}")
        if gold and report and not report.faults:
            self.evaluation = dataclasses.replace(report, score=found.get(gold))
        logged = {f"eval/{name}": value for name, value in found.items()}
        logged |= {UNTRUSTED: 1.0} if report and report.faults else {}
        return {"time/evaluate": time.perf_counter() - start, **logged}

    def _write_samples(self, name: str) -> None:
        with hosts.failing_together():
            if self.evaluation and self.logs:
                self.logs.write_samples(name, self.evaluation.samples)

    def _sound_alarms(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Each is announced once, and logged as a metric for as long as it holds."""
        step, known = self.progress.step, {alarm["name"] for alarm in self.progress.alarms}
        raised = self.watch.check(step, metrics)
        self.progress.stopped_by = self._stopper(raised)
        for name in (name for name in raised if name not in known):
            logger.warning("Alarm %s at step %d. %s", name, step, raised[name])
            self.progress.alarms.append({"name": name, "step": step, "message": raised[name]})
            self._write_summary(self._summary(), done=False)
        return {f"alarm/{name}": float(name in raised) for name in sorted({*known, *raised})}

    def _stopper(self, raised: Mapping[str, str]) -> str | None:
        return next((name for name in raised if name in self.settings.stop_on), None)

    def _early_stop(self) -> dict[str, Any]:
        if not self.progress.stopped_by:
            return {}
        best = self.progress.best[1] if self.progress.best else None
        kept = "" if best is None else f" The best is step {best}, as {self.folder.path}@best."
        logger.warning(f"Stopped at step {self.progress.step} by {self.progress.stopped_by}.{kept}")
        return {"stopped_by": self.progress.stopped_by, "best_step": best}

    def _summary(self) -> dict[str, Any]:
        progress = self.progress
        parts = {"initial": progress.initial or {}, "final": progress.latest or {}}
        alarms = {"alarms": progress.alarms} if progress.alarms else {}
        return {"steps": progress.step, **parts, "counts": progress.counts, **alarms}

    def _restore(self) -> tuple[Any, Progress]:
        inputs, own = self.job.inputs(), fingerprint_code(dump(self.settings))
        code = {without_folder(name): digest for name, digest in own.items()}
        restored = self.checkpoints.restore(self.job.abstract_state())
        if restored is None:
            return None, Progress(inputs, code=code)
        step, state, saved = restored
        for name, now in inputs.items():
            if (then := saved["inputs"].get(name, now)) != now:
                raise InputError(
                    f"{self.folder.path} holds a different run: its {name} has changed since it "
                    f"started (from {then} to {now}). Put the old one back, or use a new workdir."
                )
        if step > self.settings.steps:
            raise InputError(
                f"{self.folder.path} is at step {step}, past config.steps={self.settings.steps}."
            )
        progress = Progress(**saved)
        if edited := [name for name, now in code.items() if progress.code.get(name, now) != now]:
            logger.warning(
                f"The code of {', '.join(edited)} has changed since this run started, and its "
                f"{step} step(s) so far are not repeated. To start afresh, use a new workdir."
            )
        logger.info("Resuming from step %d.", step)
        if step == self.settings.steps:
            logger.info("The run had already finished, so nothing is trained.")
        return state, progress

    def _save(self, evaluation: Report | None = None) -> None:
        if self.saved_step == self.progress.step:
            return
        score = evaluation.score if evaluation else None
        if score is not None and score > (self.progress.best or [-math.inf])[0]:
            self.progress.best = (float(score), self.progress.step)
        with hosts.failing_together():
            if self.logs:
                self.logs.flush()
        self.checkpoints.save(
            self.progress.step, self.state, dataclasses.asdict(self.progress), score
        )
        self.saved_step = self.progress.step

    def _write_summary(self, summary: Mapping[str, Any], done: bool) -> None:
        so_far = {key: summary[key] for key in ("initial", "alarms") if key in summary}
        with hosts.failing_together():
            if hosts.is_leader():
                self.folder.write_summary(summary if done else so_far)
            if self.mirror and done:
                self.mirror.write_summary(strict_json.plain(summary))

    def _stop_if_asked(self) -> None:
        if signal := self.stop.agreed():
            self._save()
            self.checkpoints.wait()
            raise Interrupted(signal, self.progress.step)

    def _stop_if_faults_persist(self, report: Report) -> None:
        for kind, concern in report.concerns.items():
            if (streak := self.progress.streaks[kind]) == self.settings.patience:
                logger.warning("For %d steps in a row, %s.", streak, concern)
            elif streak == self.settings.steps < self.settings.patience:
                logger.warning("In every step of this run, %s.", concern)
        for kind, fault in report.faults.items():
            streak, step = self.progress.streaks[kind], self.progress.step
            if streak >= self.settings.patience:
                self.progress.streaks = {}  # Whoever mends the cause starts with a clean slate.
                self._save()
                self.checkpoints.wait()
                raise RunError(f"Stopped at step {step}: for {streak} steps in a row, {fault}.")
            logger.warning("Step %d: %s.", step, fault)
