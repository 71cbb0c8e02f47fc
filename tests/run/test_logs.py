import json
import math
import subprocess
import sys
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlx.errors import RunError
from rlx.run import logs as logs_module
from rlx.run.logs import Logs
from rlx.storage import RunFolder, open_store
from tests.storage import fixtures

fake_gcs, workdir = fixtures.fake_gcs, fixtures.workdir


def log(folder, resume_step, last_step, loss=lambda step: step / 2):
    with Logs(folder, resume_step) as logs:
        for step in range(resume_step + 1, last_step + 1):
            logs.write(step, {"loss": loss(step)}, [{"text": "a"}] if step % 2 == 0 else [])


def points(board, tag="loss"):
    return [(point.step, point.value) for point in board.Reload().Scalars(tag)]


def stored_points(workdir, scratch, tag="loss"):
    """What TensorBoard finds in the files, with its own removal of outdated points turned off."""
    store, copy = open_store(workdir), open_store(scratch / "copy")
    for name in store.children("tensorboard"):
        copy.write(name, store.read(f"tensorboard/{name}"))
    return points(EventAccumulator(str(scratch / "copy"), purge_orphaned_data=False), tag)


def test_a_line_is_strict_json_with_the_step_first(workdir, tmp_path):
    metrics = {"loss": np.float32(0.5), "kl": math.nan, "n": 3, "time/é": -1e300}
    with Logs(RunFolder(workdir), 0) as logs:
        logs.write(1, metrics, [])
    line = '{"step": 1, "loss": 0.5, "kl": null, "n": 3, "time/é": -1e+300}\n'
    assert open_store(workdir).read("metrics.jsonl").decode() == line
    assert stored_points(workdir, tmp_path, "n") == [(1, 3.0)]
    assert stored_points(workdir, tmp_path, "time/é") == [(1, -math.inf)]


def test_samples_keep_any_text_on_one_line(workdir):
    samples = [{"completion": 'a\n"数"\u2028\x85\ud83d', "reward": 1.0}, {"completion": "=1+1"}]
    with Logs(RunFolder(workdir), 0) as logs:
        logs.write(1, {}, samples)
        logs.write_samples("initial", samples)
    for name in ("1", "initial"):
        lines = open_store(workdir).read(f"samples/{name}.jsonl").decode().splitlines()
        assert list(map(json.loads, lines)) == samples


@pytest.mark.parametrize("resume_step", [0, 3, 6])
def test_a_resumed_run_logs_what_an_unbroken_one_does(workdir, tmp_path, resume_step):
    folder, store = RunFolder(workdir), open_store(workdir)
    log(folder, 0, 6, loss=lambda step: step / 2 if step <= resume_step else -1.0)
    store.write("samples/initial.jsonl", b"")
    store.append("metrics.jsonl", b'\0\0\n{"step": 7, "lo')
    store.append(f"tensorboard/{store.children('tensorboard')[0]}", b"\x20" + bytes(20))

    log(folder, resume_step, resume_step)
    kept = [f"{step}.jsonl" for step in range(2, resume_step + 1, 2)]
    assert store.children("samples") == [*kept, "initial.jsonl"]
    log(folder, resume_step, 8)
    expected = [(step, step / 2) for step in range(1, 9)]
    text = "".join(json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in expected)
    assert store.read("metrics.jsonl").decode() == text
    assert stored_points(workdir, tmp_path) == expected


def test_a_running_tensorboard_follows_a_resume(tmp_path):
    folder, board = RunFolder(tmp_path), EventAccumulator(str(tmp_path / "tensorboard"))
    log(folder, 0, 140, loss=lambda step: 1.0)
    assert len(points(board)) == 140
    log(folder, 130, 135, loss=lambda step: 2.0)
    expected = [(step, 1.0 if step <= 130 else 2.0) for step in range(1, 136)]
    assert points(board) == stored_points(tmp_path, tmp_path) == expected


def test_flush_makes_all_steps_visible(workdir):
    folder = RunFolder(workdir)
    with Logs(folder, 0) as logs:
        for step in (1, 2, 3):
            logs.write(step, {"loss": 0.0}, [])
        logs.wait()
        assert len(folder.read_metrics()) == (1 if folder.is_remote else 3)
        logs.flush()
        assert len(folder.read_metrics()) == 3


def test_a_slow_disk_does_not_hold_up_the_step(tmp_path, monkeypatch):
    folder, step_went_on, seen = RunFolder(tmp_path), threading.Event(), []
    with Logs(folder, 0) as logs, monkeypatch.context() as patch:
        writing = folder.writing
        patch.setattr(folder, "writing", lambda: seen.append(step_went_on.wait(20)) or writing())
        logs.write(1, {"loss": 0.0}, [{"text": "a"}])
        step_went_on.set()
        logs.wait()
    assert seen == [True, True]


def test_uploads_do_not_grow_with_the_log(fake_gcs, monkeypatch):
    monkeypatch.setattr(logs_module, "_UPLOAD_SECONDS", 0)
    costs = []
    with Logs(RunFolder("gs://bucket/run"), 0) as logs:
        for step in range(10, 22):
            before = fake_gcs.uploaded
            logs.write(step, {f"metric {n}": 0.5 for n in range(100)}, [])
            logs.wait()
            costs.append(fake_gcs.uploaded - before)
    assert 0 < max(costs) < 1.1 * min(costs)
    assert len(fake_gcs.objects) == 2


def test_a_full_disk_is_named_and_tears_no_line(tmp_path):
    with (
        pytest.raises(RunError, match="is full"),
        fixtures.files_limited_to(2**20),
        Logs(RunFolder(tmp_path), 0) as logs,
    ):
        logs.write(1, {"loss": 1.0}, [])
        logs.write(2, {"x" * 2**20: 1.0}, [])
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1, "loss": 1.0}\n'


def test_logging_imports_no_other_framework():
    code = "import sys, rlx.run.logs; sys.exit(bool({'torch', 'tensorflow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
