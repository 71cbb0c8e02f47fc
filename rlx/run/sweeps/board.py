"""How workers share a sweep: through its folder alone. Only a worker's first host is here."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from rlx.config.dumping import differences, updated
from rlx.config.references import without_folder
from rlx.errors import InputError
from rlx.run.fingerprints import fingerprint
from rlx.run.sweeps.folder import MANIFEST, TRIALS, Manifest, SweepFolder, Trial, status_file
from rlx.run.sweeps.metrics import check_metric
from rlx.run.sweeps.plan import Plan
from rlx.storage import Lease, RunFolder
from rlx.storage.catalog import Catalog
from rlx.storage.run_folder import STAGES

logger = logging.getLogger("rlx")

MAX_DEATHS = 3


class Board:
    """One worker's view of the trials: which are over, and which it may take."""

    def __init__(self, folder: SweepFolder, plan: Plan, lease_seconds: float) -> None:
        self.folder, self.plan = folder, plan
        self.trials = {trial.name: trial for trial in plan.manifest.trials}
        self._lease_seconds = lease_seconds
        self._leases: dict[str, Lease] = {}  # Kept, as each times the silence of its holder.

    def open(self, retry: bool) -> None:
        """Starts the sweep or joins it. With `retry`, failed trials become pending."""
        self.folder.check_place(MANIFEST, "sweep", (STAGES,))
        while not self._publish():
            logger.debug("Another worker wrote %s meanwhile.", MANIFEST)
        for trial in self.trials.values():
            if retry:
                self._forget_failure(trial)
            self.refresh(trial)

    @property
    def unfinished(self) -> list[Trial]:
        return [t for t in self.trials.values() if t.status in ("pending", "running")]

    def refresh(self, trial: Trial) -> Trial:
        self.trials[trial.name] = trial = self.folder.read_trial(trial)
        if trial.status == "done":
            check_metric(self.plan.manifest.metric, trial.final, trial.arm)
        return trial

    def claim(self) -> Trial | None:
        """Takes the first trial that is free, or whose worker has died or fallen silent."""
        suspects = []
        for trial in map(self.refresh, self.unfinished):
            if trial.status == "running" and self._has_lost_a_worker(trial):
                suspects.append(trial)  # It may kill this worker too, so it goes last.
            elif trial.status in ("pending", "running") and self._take(trial):
                return trial
        return next(filter(self._take, suspects), None)

    def lease(self, trial: Trial) -> Lease:
        if trial.name not in self._leases:
            with self.folder.reading() as store:
                lease = Lease(store, status_file(trial), self._lease_seconds, what=trial.name)
            self._leases[trial.name] = lease
        return self._leases[trial.name]

    def record(self, trial: Trial, result: Mapping[str, Any]) -> bool:
        """Ends a trial, unless another worker has taken it over."""
        with self.folder.writing():
            is_recorded = self.lease(trial).close(result)
        if not is_recorded:
            logger.warning("Another worker has taken over %s.", trial.name)
        self.refresh(trial)
        return is_recorded

    def release(self) -> None:
        for lease in self._leases.values():
            lease.release()

    def check_unchanged(self, trial: Trial) -> None:
        """Refuses to run an arm that has been edited since this worker started."""
        code = self.plan.manifest.code[trial.arm]
        if edited := [name for name, then in code.items() if fingerprint(name) != then]:
            raise InputError(
                f"{edited[0]} was edited during the sweep. Undo that, and the same command resumes."
            )
        if changes := self._changes(self.folder.read_manifest(), trial.arm):
            raise InputError(f"Another worker has changed the arm {trial.arm!r}: {changes}.")

    def _take(self, trial: Trial) -> bool:
        lease = self.lease(trial)
        with self.folder.writing():
            if not lease.try_acquire():
                return False
            if lease.inherited is None:
                return True
            # Preemption kills too, so deaths only add up while the trial makes no progress.
            step = max(Catalog(self.folder.run_folder(trial)).steps(), default=0)
            progress = [step, 0 if step else self._stage_steps(trial)]
            is_stuck = lease.inherited.get("progress") == progress
            deaths = 1 + (lease.inherited["deaths"] if is_stuck else 0)
            lease.note(deaths=deaths, progress=progress)
        if deaths < MAX_DEATHS:
            logger.info("The worker of %s is gone, so it goes on here.", trial.name)
            return True
        cause = f"Its worker died {deaths} times after step {step}, perhaps for lack of memory."
        self.record(trial, {"status": "failed", "cause": cause})
        return False

    def _stage_steps(self, trial: Trial) -> int:
        """The saved steps of all stages, since a trial names its own only once they are done."""
        home = RunFolder(self.plan.config(trial, self.folder.path / STAGES).stage_dir)
        with home.reading() as store:
            stages = [RunFolder(home.path / name) for name in store.children()]
        return sum(max(Catalog(stage).steps(), default=0) for stage in stages)

    def _has_lost_a_worker(self, trial: Trial) -> bool:
        return bool((self.folder.read_object(status_file(trial)) or {}).get("notes"))

    def _forget_failure(self, trial: Trial) -> None:
        with self.folder.writing() as store:
            found = store.read_version(status_file(trial))
            if found and self.folder.read_trial(trial).status == "failed":
                store.swap(status_file(trial), found[1], None)

    def _publish(self) -> bool:
        """Writes the plan over the stored one. False if another worker got in between."""
        with self.folder.reading() as store:
            data, version = store.read_version(MANIFEST) or (None, None)
        manifest = self.plan.manifest
        if data is not None:
            old = self.folder.read_manifest()
            self._clear_changed_arms(old)
            # An arm that is left out keeps its record, as its trials stay in the folder.
            code = {arm: _newest(old.code.get(arm, {}), new) for arm, new in manifest.code.items()}
            manifest = dataclasses.replace(
                manifest, configs=old.configs | manifest.configs, code=old.code | code
            )
        with self.folder.writing() as store:
            new = manifest.encode()
            return new == data or store.swap(MANIFEST, version, new) is not None

    def _clear_changed_arms(self, old: Manifest) -> None:
        """An arm may change only while none of its trials has got anywhere, as to mend a bug."""
        stale = []
        for arm in self.plan.manifest.arms:
            changes = self._changes(old, arm)
            for trial in self.folder.stored_trials(arm) if changes else ():
                is_saved = trial.status != "failed" and self._has_checkpoint(trial)
                if is_saved or trial.status in ("done", "running"):
                    raise InputError(
                        f"{self.folder.path} holds a different sweep: in the arm {arm!r}, "
                        f"{changes}. Choose a new workdir, or resume with the same settings."
                    )
                stale.append(trial)
        for trial in stale:
            with self.folder.writing() as store:
                store.delete(f"{TRIALS}/{trial.name}")
            self._forget_failure(trial)

    def _has_checkpoint(self, trial: Trial) -> bool:
        return bool(Catalog(self.folder.run_folder(trial)).steps())

    def _changes(self, old: Manifest, arm: str) -> str:
        new = self.plan.manifest
        if arm not in old.configs:
            return ""
        before, after = (
            {key: value for key, value in side.items() if key not in self.plan.free_keys}
            for side in (updated(old.configs[arm], self.plan.settings[arm]), new.configs[arm])
        )
        changed = differences(before, after).items()
        found = [f"{key} was {a!r} and is now {b!r}" for key, (a, b) in changed]
        code = {without_folder(name): digest for name, digest in old.code[arm].items()}
        edited = (n for n, now in new.code[arm].items() if code.get(without_folder(n), now) != now)
        return "; ".join([*found, *(f"the code of {name} has changed" for name in edited)])


def _newest(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Fingerprints by reference, with a file that has moved only under its new name."""
    replaced = set(map(without_folder, new))
    return {
        name: digest for name, digest in old.items() if without_folder(name) not in replaced
    } | {**new}
