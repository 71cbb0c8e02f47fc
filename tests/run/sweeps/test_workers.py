"""Sweeps in real processes, which are killed, frozen and run side by side."""

import os
import signal
from pathlib import Path

import pytest

from rlx.run.sweeps import table
from rlx.run.sweeps.compare import compare
from rlx.run.sweeps.folder import SweepFolder
from tests.processes import start, start_hosts, statuses, wait_until
from tests.storage.fixtures import fake_gcs  # noqa: F401

SAVE = "--config.checkpoint_every=2"


@pytest.fixture(scope="module")
def tables():
    return {}


@pytest.fixture
def undisturbed(bench, tables):
    """The table that one worker prints when nothing befalls it."""
    if not tables:
        tables["alone"] = bench("--workdir", f"{bench.workdir}-alone")
        (bench.events / "steps").unlink()
    return tables["alone"]


def worker(bench, name, *flags, environment=None):
    log = bench.events / f"{name}.log"
    return start(
        bench.command(*flags), log, environment=bench.environment | (environment or {})
    ), log


def hold_at(bench, step, *flags):
    """A worker that waits in that step of the second trial, and the file that holds it there."""
    (gate := bench.events / f"2-0-{step}").write_text("wait")
    process, log = worker(bench, "held", *flags)
    wait_until(lambda: (gate.name, str(process.pid)) in bench.steps(), process)
    return process, log, gate


def test_killed_and_restarted_it_gives_the_same_table_without_waiting(bench, undisturbed):
    process, _, gate = hold_at(bench, 5, SAVE)
    process.kill()
    process.join()
    gate.unlink()
    assert compare(bench.workdir).notes[0] == "5 of 6 trials have not finished."
    assert bench(SAVE) == undisturbed
    assert "Waiting" not in bench.err
    names = [name for name, _ in bench.steps()]
    assert (names.count("1-0-1"), names.count("2-0-2"), names.count("2-0-5")) == (1, 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["local", "gs"])
def test_two_workers_share_the_trials_and_print_the_same_table(bench, undisturbed, place, request):
    environment = {}
    if place == "gs":
        environment = request.getfixturevalue("fake_gcs").environment
        bench.workdir = "gs://bucket/sweep"
    (gate := bench.events / "1-0-2").write_text("wait")  # Whoever is first leaves the other some.
    (a, log_a), (b, log_b) = (
        worker(bench, name, "--lease-seconds=12", environment=environment) for name in "ab"
    )
    wait_until(lambda: len({pid for _, pid in bench.steps()}) == 2, a)
    gate.unlink()
    assert statuses(a, b) == [0, 0]
    assert log_a.read_text().endswith(undisturbed)
    assert log_b.read_text().endswith(undisturbed)
    assert len(bench.steps()) == len({name for name, _ in bench.steps()}) == 30


@pytest.mark.slow
@pytest.mark.parametrize("stale_outcome", ["done", "failed"])
def test_a_frozen_worker_loses_its_trial_and_records_nothing(bench, undisturbed, stale_outcome):
    (gate := bench.events / "2-0-5").write_text("SIGSTOP" + " raise" * (stale_outcome == "failed"))
    frozen, log = worker(bench, "frozen", SAVE, "--lease-seconds=3")
    try:
        state = Path(f"/proc/{frozen.pid}/stat")
        wait_until(lambda: state.read_text().rpartition(")")[2].split()[0] == "T", frozen)
        gate.unlink()
        assert bench(SAVE) == undisturbed
        files = [
            *Path(bench.workdir).glob("status/*"),
            *Path(bench.workdir).glob("trials/*/*.json*"),
        ]
        recorded = [file.read_bytes() for file in files]
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    assert statuses(frozen) == [0]
    assert [file.read_bytes() for file in files] == recorded
    assert "Another worker has taken over fast-seed0" in log.read_text()
    assert log.read_text().endswith(undisturbed)
    assert [name for name, _ in bench.steps()].count("2-0-1") == 1


@pytest.mark.slow
def test_a_trial_that_kills_its_workers_goes_last_and_is_given_up(bench):
    (bench.events / "1-0-1").write_text("SIGKILL")
    for _ in range(3):
        assert statuses(worker(bench, "doomed", "--seeds=1")[0]) == [-signal.SIGKILL]
    assert [t.status for t in SweepFolder(bench.workdir).read_trials()] == ["running", "done"]
    assert "slow-seed0 failed: Its worker died 3 times" in bench("--seeds=1", status=1)


@pytest.mark.slow
def test_a_worker_of_two_hosts_runs_each_trial_on_both(bench, undisturbed):
    log = bench.events / "hosts.log"
    assert statuses(*start_hosts(bench.command(), log, 1, [bench.environment] * 2)) == [0, 0]
    assert log.read_text().count(undisturbed) == 1
    assert len(bench.steps()) == len(set(bench.steps())) == 60
    assert table.render(compare(bench.workdir)) + "\n" == undisturbed
