import json
import logging
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from orbax.checkpoint._src.serialization import serialization

from rlx import checkpoints as checkpoints_module
from rlx.checkpoints import Checkpoints, restore_part
from rlx.errors import InputError, RunError
from rlx.storage import RunFolder
from rlx.storage.catalog import Catalog
from tests.fake_gcs import FakeGcs
from tests.storage.checkpoint_scenarios import abstract, assert_same, flip_a_weight, state_at
from tests.storage.fixtures import files_limited_to


def save(path, steps, keep=3, scores=None):
    with Checkpoints(RunFolder(path), keep) as checkpoints:
        for step in steps:
            checkpoints.save(step, state_at(step), {"at": step}, (scores or {}).get(step))


def restore(path, template=None):
    with Checkpoints(RunFolder(path), keep=3) as checkpoints:
        return checkpoints.restore(abstract(template or state_at(0)))


def restore_params(path, step):
    return restore_part(RunFolder(path), "params", abstract(state_at(0).params), step)


def listing(path):
    return sorted(os.listdir(path / "checkpoints"))


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.storage.checkpoint_scenarios", *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original")
    save(path, [1, 2], scores={1: 0.5})
    return path


@pytest.fixture
def run(original, tmp_path):
    """A run with checkpoints of steps 1, the best, and 2."""
    return shutil.copytree(original, tmp_path / "run")


def test_a_new_run_has_nothing_to_restore(tmp_path):
    assert restore(tmp_path) is None
    with pytest.raises(InputError, match="no checkpoint yet"):
        restore_params(tmp_path, "latest")


def test_every_kind_of_leaf_and_progress_comes_back(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    params = {"a/b": jnp.array([1.5, -2], jnp.bfloat16), "empty": jnp.zeros((0, 3)), "none": None}
    state = {"opt": optax.adam(0.1).init(params), "p": params, "flags": [jnp.array([True, False])]}
    progress = {"rows": [2**70], "best": -math.inf, "text": "é"}
    with Checkpoints(RunFolder(tmp_path), keep=1) as checkpoints:
        checkpoints.save(0, (state, jax.random.key(7)), progress)
        progress["rows"].append("later")
        step, (found, key), loaded = checkpoints.restore(abstract((state, jax.random.key(0))))
    assert_same(found, state)
    assert key == jax.random.key(7)
    assert (step, loaded) == (0, {**progress, "rows": [2**70]})
    assert not caplog.records


@pytest.mark.parametrize(("devices", "spec"), [(1, ()), (4, (None, "x"))])
def test_restore_onto_another_mesh(tmp_path, devices, spec):
    with Checkpoints(RunFolder(tmp_path), keep=1) as checkpoints:
        checkpoints.save(5, state_at(5, devices=8), {})
    assert_same(restore(tmp_path, state_at(0, devices, spec))[1], state_at(5, devices, spec))


@pytest.mark.parametrize("devices", [1, 8])
def test_donating_the_state_does_not_reach_the_checkpoint(tmp_path, monkeypatch, devices):
    update = jax.jit(lambda state: jax.tree.map(jnp.negative, state), donate_argnums=0)
    state = update(state_at(1, devices))
    address = state.params["w"].addressable_data(0).unsafe_buffer_pointer()
    state = update(state)
    assert state.params["w"].addressable_data(0).unsafe_buffer_pointer() == address  # In place.

    updated, held_back, write = threading.Event(), [], serialization.async_serialize_from_host

    async def write_late(*arguments, **options):
        held_back.append(updated.wait(30))
        await write(*arguments, **options)

    monkeypatch.setattr(serialization, "async_serialize_from_host", write_late)
    with Checkpoints(RunFolder(tmp_path), keep=1) as checkpoints:
        checkpoints.save(1, state, {})
        state = jax.block_until_ready(update(state))
        updated.set()
        assert_same(checkpoints.restore(abstract(state))[1], state_at(1, devices))
    assert held_back == [True, True]


def test_the_newest_and_the_best_are_kept_across_restarts(run):
    save(run, [3, 4], keep=2, scores={3: 0.5, 4: math.nan})
    assert listing(run) == ["1", "3", "4"]
    assert_same(restore_params(run, "best"), state_at(1).params)
    save(run, [10, 11], keep=1, scores={10: np.float32(0.75), 11: 0.25})
    assert listing(run) == ["10", "11"]
    assert_same(restore_params(run, "best"), state_at(10).params)
    assert restore(run)[::2] == (11, {"at": 11})


def test_a_step_is_not_overwritten(run):
    with pytest.raises(RunError, match="Step 2 already"):
        save(run, [2])
    with pytest.raises(InputError, match="at least 1"):
        save(run, [3], keep=0)
    assert restore(run)[0] == 2


def test_damage_to_any_file_is_found(run):
    catalog, rng = Catalog(RunFolder(run)), np.random.default_rng(0)
    files = [file for file in (run / "checkpoints/2").rglob("*") if file.is_file()]
    assert len(files) > 5
    for file in files:
        data = file.read_bytes()
        flipped = bytearray(data)
        flipped[rng.integers(len(data))] ^= 1 << rng.integers(8)
        for content in (flipped, data[:-1], None):
            file.unlink() if content is None else file.write_bytes(content)
            assert file.name in catalog.damage(2)
        file.write_bytes(data)
    (run / "checkpoints/2/state/.DS_Store").touch()
    assert catalog.damage(2) is None


def test_a_damaged_checkpoint_is_set_aside_and_saved_again(run, caplog):
    flip_a_weight(run, 2, state_at(2))
    step, state, progress = restore(run)
    assert (step, progress) == (1, {"at": 1})
    assert_same(state, state_at(1))
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("rlx", "WARNING")
    assert "step 2 is damaged" in warning.message

    save(run, [2])
    assert_same(restore(run)[1], state_at(2))
    (run / "checkpoints/2/manifest.json").unlink()
    assert restore(run)[0] == 1
    assert sorted(os.listdir(run / "checkpoints/damaged")) == ["2", "2.2"]


def test_a_run_with_no_whole_checkpoint_never_starts_afresh(run):
    flip_a_weight(run, 1, state_at(1))
    shutil.rmtree(run / "checkpoints/2/state")
    for _ in range(2):
        with pytest.raises(RunError, match=r"step 2: .* is missing; step 1: .* has changed"):
            restore(run)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"w": np.zeros((4, 256), np.float32)}, r"float32\[8, 256\] there and float32\[4, 256\]"),
        ({"w": np.zeros((8, 256), np.float16)}, "there and float16"),
        ({}, "params.w is .* there and absent here"),
    ],
)
def test_another_model_is_not_damage(run, params, reason):
    with pytest.raises(InputError, match=reason):
        restore(run, state_at(0).replace(params=jax.device_put(params)))
    assert listing(run) == ["1", "2"]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_keeps_the_last_good_checkpoint(run, caplog):
    large = [state_at(3, rows=2048)] * 10
    with Checkpoints(RunFolder(run), keep=1) as checkpoints:
        with pytest.raises(RunError, match="is full"), files_limited_to(2**20):
            checkpoints.save(3, large, {})
            checkpoints.wait()
        assert_same(checkpoints.restore(abstract(state_at(0)))[1], state_at(2))
    assert not caplog.records
    save(run, [3])
    assert listing(run) == ["1", "2", "3"]


def test_a_save_outlives_an_error_in_the_loop(run):
    with pytest.raises(KeyError), Checkpoints(RunFolder(run), keep=1) as checkpoints:
        checkpoints.save(3, state_at(3), {})
        raise KeyError
    assert listing(run) == ["1", "3"]


def test_a_run_that_lost_its_lock_commits_and_deletes_nothing(run):
    class LostAfterOneWrite:
        checks = 0

        def check(self):
            self.checks += 1
            if self.checks > 1:
                raise RunError("lost")

    folder = RunFolder(run)
    with pytest.raises(RunError, match="lost"), Checkpoints(folder, keep=1) as checkpoints:
        folder._lease = LostAfterOneWrite()
        checkpoints.save(3, state_at(3), {})
    assert listing(run) == ["1", "2", "3", "3.incomplete"]


def test_a_part_is_read_without_changing_the_run(run, caplog):
    (run / "checkpoints/3/state").mkdir(parents=True)
    (run / "checkpoints/3.incomplete").touch()
    assert_same(restore_params(run, "latest"), state_at(2).params)
    halved = jax.tree.map(lambda w: w.astype(jnp.bfloat16), state_at(1).params)
    assert_same(restore_part(RunFolder(run), "params", abstract(halved), 1), halved)
    with pytest.raises(InputError, match=r"no checkpoint 3\. Choose from: 1, 2,"):
        restore_params(run, 3)

    flip_a_weight(run, 2, state_at(2))
    assert_same(restore_params(run, "latest"), state_at(1).params)
    assert "step 2 is damaged" in caplog.text
    with pytest.raises(RunError, match="damaged"):
        restore_params(run, 2)
    assert listing(run) == ["1", "2", "3", "3.incomplete"]


def test_a_part_is_read_while_the_run_deletes_it(run, monkeypatch, caplog):
    read = checkpoints_module.read_part

    def overtaken(folder, manifest, *rest):
        if manifest.step == 2:
            save(run, [3], keep=1)
        return read(folder, manifest, *rest)

    monkeypatch.setattr(checkpoints_module, "read_part", overtaken)
    assert_same(restore_params(run, "latest"), state_at(3).params)
    assert not caplog.records


@pytest.mark.slow
def test_kill_at_each_stage_of_a_save(tmp_path, caplog):
    save(tmp_path / "first", [1])
    runs = [shutil.copytree(tmp_path / "first", tmp_path / f"runs/{n}") for n in range(2, 9)]
    output, errors = start("killed", tmp_path / "runs", JAX_NUM_CPU_DEVICES="1").communicate()
    assert list(map(int, output.split())) == [-signal.SIGKILL] * 6 + [0], errors
    resumed = []
    for path in runs:
        step, state, _ = restore(path)
        assert_same(state, state_at(step))
        assert listing(path) in (["1"], ["1", "2"], ["2"])
        resumed.append(step)
    assert resumed == [1, 1, 1, 2, 2, 2, 2]
    assert not caplog.records


def test_two_hosts_on_a_disk_and_in_a_bucket(tmp_path):
    save(tmp_path / "shared", [1])
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with FakeGcs() as gcs:
        places = (tmp_path / "shared", "gs://bucket/run", tmp_path / "private")
        environment = {**gcs.environment, "JAX_NUM_CPU_DEVICES": "2"}
        hosts = [start("two_hosts", host, port, *places, **environment) for host in (0, 1)]
        try:
            results = [host.communicate(timeout=120) for host in hosts]
        finally:
            for host in hosts:
                host.kill()
    for output, errors in results:
        answers = [json.loads(line) for line in output.splitlines() if "Gloo" not in line]
        assert answers[:2] == [[3, {"at": 3}]] * 2, errors
        assert "Host 1 does not see what host 0 writes" in answers[2]
    assert [errors.count("step 4 is damaged") for _, errors in results] == [2, 0]
    assert {name.split("/")[2] for name in gcs.objects} == {"4", "damaged"}
    assert_same(restore(tmp_path / "shared")[1], state_at(40))
