"""`rlx train`: a config's earlier stages, each run or reused, and then its own job."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import posixpath
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx import hosts
from rlx.config.dumping import differences, dump, updated, without_defaults
from rlx.config.references import without_folder
from rlx.config.stages import locate_stage, map_texts, stage_of, stages_in
from rlx.errors import InputError, InUseError, RunError
from rlx.jobs.base import Job, Settings, parse_settings
from rlx.run import loop, runtime, wandb
from rlx.run.fingerprints import fingerprint_code
from rlx.run.held_out import check_held_out
from rlx.storage import RunFolder
from rlx.storage.catalog import Catalog
from rlx.storage.run_folder import STAGES

logger = logging.getLogger("rlx")

_RETRY_SECONDS = 1.0


def train(config: ConfigDict, workdir: str | os.PathLike[str] | RunFolder) -> dict[str, Any]:
    """Runs a config to its last step, from wherever `workdir` left off, and returns its summary."""
    runtime.prepare()
    _, settings = parse_settings(config)
    folder = workdir if isinstance(workdir, RunFolder) else RunFolder(workdir)
    with hosts.failing_together():
        folder.check(settings, settings.MAY_CHANGE)
    _check_references(settings)
    check_held_out(dump(settings))
    home = RunFolder(settings.stage_dir or folder.path / STAGES)
    unrehearsed = [settings]

    def rehearse(surveyed: Settings) -> None:
        if unrehearsed:
            _rehearse(unrehearsed.pop(), {}, surveyed)

    stages = _run_stages(settings, {}, home, rehearse, folder)
    with contextlib.ExitStack() as cleanup:
        job = _make_job(settings, stages, cleanup)
        job.survey()
        return loop.run(job, settings, folder, stages)


def starting_model(
    settings: Settings, earlier: Mapping[str, str] | None = None, name: str | None = None
) -> str:
    """A model that exists before any stage has run, with this job's tokenizer and architecture.

    Or with those of another model that the job names.
    """
    known, name = dict(earlier or {}), name or settings.model.name
    for stage_name, stage in settings.stages.items():
        known[stage_name] = starting_model(stage, known)
    source = stage_of(name)
    return locate_stage(f"stage:{source}", known) if source else name


def _check_references(settings: Settings) -> None:
    """Refuses a stage whose result would go unused, as when `model.name` has been overridden."""
    jobs = list(_with_stages(settings))
    known = {name: "" for job in jobs for name in job.stages}
    for job in jobs:
        map_texts(lambda text: locate_stage(text, known), _own(job))
    for name in known.keys() - {name for job in jobs for name in stages_in(_own(job))}:
        raise InputError(
            f"No job refers to stage:{name}, so that stage would be wasted. To change the model "
            "that a recipe starts from, set model.name in the stages that name it."
        )


def _with_stages(settings: Settings) -> Iterator[Settings]:
    yield settings
    for stage in settings.stages.values():
        yield from _with_stages(stage)


def _run_stages(
    settings: Settings,
    earlier: Mapping[str, str],
    home: RunFolder,
    rehearse: Callable[[Settings], None],
    started: RunFolder | None = None,
) -> dict[str, str]:
    """The folders of all the stages that `settings` may refer to, each finished."""
    folders, used = dict(earlier), started.read_stages() if started else {}
    for name, written in settings.stages.items():
        seed = written.seed if written.fixed_seed else (written.seed + settings.seed) % 2**32
        stage = dataclasses.replace(written, seed=seed)
        visible = _run_stages(stage, folders, home, rehearse)
        with contextlib.ExitStack() as cleanup:
            with _blaming(name):
                job = _make_job(stage, visible, cleanup)
            label = f"{name}-{_identity(stage, job, visible)}"
            if started and name in used and posixpath.basename(used[name]) != label:
                raise _changed(started, name, written)
            folder = RunFolder(used.get(name) or home.path / label)
            if _is_finished(folder, stage):
                logger.info("Stage %s: reusing %s.", name, folder.path)
            else:
                with _blaming(name):
                    job.survey()
                rehearse(written)
                logger.info("Stage %s: running in %s.", name, folder.path)
                with _blaming(name):
                    _finish(job, stage, folder, visible)
        folders[name] = os.fspath(folder.path)
    return folders


def _finish(job: Job, stage: Settings, folder: RunFolder, visible: Mapping[str, str]) -> None:
    """Runs a stage, or waits while another process does."""
    announced = False
    while not _is_finished(folder, stage):
        try:
            loop.run(job, stage, folder, visible, last=False)
            return
        except InUseError as error:
            if not announced:
                logger.info("%s Waiting for it.", error)
            announced = True
            time.sleep(_RETRY_SECONDS)


def _is_finished(folder: RunFolder, stage: Settings) -> bool:
    with hosts.failing_together():
        summary = folder.read_summary()
        done = summary.get("steps") == stage.steps or "stopped_by" in summary
        done = done and summary["steps"] in Catalog(folder).steps()
    return all(hosts.gather(done))


def _make_job(settings: Settings, folders: Mapping[str, str], cleanup: contextlib.ExitStack) -> Job:
    wandb.check(settings)
    located = map_texts(lambda text: locate_stage(text, folders), _own(settings))
    kind, own = parse_settings(located)
    return kind(own, cleanup)


def _own(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in dump(settings).items() if key != "stages"}


def _rehearse(settings: Settings, earlier: Mapping[str, str], surveyed: Settings) -> None:
    """Finds bad input in later jobs before an earlier one has cost anything.

    A model that a stage has yet to train is played by the one it starts from.
    """
    if settings is surveyed:
        return
    models = dict(earlier)
    for name, stage in settings.stages.items():
        with _blaming(name):
            _rehearse(stage, models, surveyed)
        models[name] = starting_model(stage, models)
    settings.check()
    own = _own(settings)
    own["model"]["name"] = starting_model(settings, earlier)
    if map_texts(lambda text: locate_stage(text, models), own) == own:  # Needs no stage's data.
        with contextlib.ExitStack() as cleanup:
            _make_job(parse_settings(own)[1], {}, cleanup).survey()


def _identity(stage: Settings, job: Job, folders: Mapping[str, str]) -> str:
    """A digest of all that decides a stage's result, wherever the project is, in any release."""
    config = _decisive(dump(stage), stage)
    read = {name: posixpath.basename(folders[name]) for name in stages_in(config)}
    chosen = _decisive(without_defaults(stage), stage)
    code = sorted(fingerprint_code(config).values())
    decisive = [map_texts(without_folder, chosen), read, code, job.inputs()]
    return hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:12]


def _decisive(config: Mapping[str, Any], stage: Settings) -> dict[str, Any]:
    ending = ("steps", *(("stop_on", "alarms", "evaluate_every") if stage.stop_on else ()))
    return {k: v for k, v in config.items() if k in ending or k not in stage.MAY_CHANGE}


def _changed(folder: RunFolder, name: str, stage: Settings) -> InputError:
    stored = updated(folder.read_config()["stages"][name], stage)
    changes = differences(_decisive(stored, stage), _decisive(dump(stage), stage))
    keys = "; ".join(f"{key} was {a!r} and is now {b!r}" for key, (a, b) in changes.items())
    return InputError(
        f"{folder.path} holds a different run: in its stage {name}, "
        f"{keys or 'the data, the model or a function has changed'}. Choose a new workdir, or "
        "resume with the same settings."
    )


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        raise type(error)(f"Stage {name}: {error}") from error
