"""What only real processes can show: being killed, being signalled, and working as two hosts."""

import json
import os
import random
import signal
import time

import jax
import numpy as np
import pytest

from rlx.storage import RunFolder
from rlx.storage.catalog import Catalog
from tests import toys
from tests.fake_gcs import FakeGcs
from tests.processes import start, start_hosts, statuses, wait_until

SPY = """
import os
from rlx import weighted
from tests import toys

def letter_share(prompt, completion, letter):
    with open(f"{__file__}.{os.environ.get('RLX_PROCESS_ID')}", "a") as graded:
        print(prompt, file=graded)
    return toys.letter_share(completion, letter)

def get_config(arguments):
    config = toys.rl_config(arguments)
    config.rewards = weighted(letter_share)
    return config
"""


@pytest.fixture
def train(toy_model, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    config = f"{tmp_path}/spy.py:{toy_model},{toys.write_rows(tmp_path / 'rows.jsonl')}"

    def command(name, **keys):
        options = [f"--config.{key.replace('__', '.')}={value}" for key, value in keys.items()]
        return ["train", config, "--workdir", str(tmp_path / name), *options]

    return command


@pytest.fixture
def log(tmp_path):
    yield (file := tmp_path / "log.txt")
    print(file.read_text())  # Shown if the test fails.


def logged(folder):
    file = folder / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def metrics(folder):
    rows = RunFolder(folder).read_metrics()
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows]


def weights(folder):
    return toys.load(folder)[1]


@pytest.mark.slow
def test_twenty_kills_change_no_bit(train, log, tmp_path):
    keys = {"steps": 70, "checkpoint_every": 1, "optimizer__learning_rate": 1e-3}
    keys["evaluate_every"] = 20
    assert statuses(start(train("whole", **keys), log)) == [0]

    folder, rng, in_a_save, at_an_epochs_end = tmp_path / "killed", random.Random(0), 0, 0
    for attempt in range(20):
        process = start(train("killed", **keys), log)
        if attempt % 4 == 0:  # Anywhere in starting, restoring or compiling.
            time.sleep(rng.uniform(0.1, 1.5))
        else:
            goal = logged(folder) + rng.randint(1, 2)
            goal += -goal % 3 if attempt % 4 == 1 else 0  # An epoch is three steps.
            wait_until(lambda: logged(folder) >= goal, process)  # noqa: B023
            time.sleep(0 if attempt % 4 == 1 else rng.uniform(0, 0.1))
            at_an_epochs_end += logged(folder) % 3 == 0
        process.kill()
        assert statuses(process) == [-signal.SIGKILL]
        begun = [path for path in folder.glob("checkpoints/*") if path.name.isdigit()]
        in_a_save += len(begun) > len(Catalog(RunFolder(folder)).steps())
    assert in_a_save and at_an_epochs_end

    assert statuses(start(train("killed", **keys), log)) == [0]
    assert [row["step"] for row in metrics(folder)] == list(range(1, 71))
    assert metrics(folder) == metrics(tmp_path / "whole")
    assert RunFolder(folder).read_summary() == RunFolder(tmp_path / "whole").read_summary()
    jax.tree.map(np.testing.assert_array_equal, weights(folder), weights(tmp_path / "whole"))


def test_a_second_run_is_kept_out_and_ctrl_c_saves(train, log, tmp_path):
    command = train("run", steps=10**6, checkpoint_every=0, evaluation__data=None)
    first = start(command, log)
    wait_until(lambda: logged(tmp_path / "run"), first)
    assert statuses(start(command, log)) == [2]
    os.kill(first.pid, signal.SIGINT)
    assert statuses(first) == [130]
    assert Catalog(RunFolder(tmp_path / "run")).steps() == [logged(tmp_path / "run")]
    assert "Traceback" not in log.read_text()


@pytest.fixture
def on_two_hosts_as_on_one(train, log, tmp_path):
    """Runs a config both ways, compares every stage, and gives the two hosts' folder."""

    def compare(source):
        (tmp_path / "spy.py").write_text(source)
        runs = [*start_hosts(train("pod"), log, devices=1), start(train("alone"), log)]
        assert statuses(*runs, timeout=480) == [0, 0, 0]
        pod, alone = (
            [*RunFolder(tmp_path / name).read_stages().values(), tmp_path / name]
            for name in ("pod", "alone")
        )
        for ours, theirs in zip(pod, alone, strict=True):
            assert metrics(ours) == [pytest.approx(row, abs=1e-4) for row in metrics(theirs)]
        return pod[-1]

    return compare


RECIPE = """
from rlx import chain, credit, recipes, rewards, use
from rlx.rewards import intrinsic
from tests import toys

@rewards.itemized
def letters(completion):
    return [ord(letter) / 100 for letter in completion]

def get_config(arguments):
    config = toys.with_stages(toys.rl_config(arguments))
    config.steps, config.evaluation.data, config.critic = 2, None, recipes.critic()
    config.rewards.letters = use(letters, weight=0.1)
    config.rewards.answer = use(intrinsic.answer_logprob, column="letter", weight=0.01)
    config.reply.answer_mark = "="
    config.credit = chain(credit.reduce, credit.gae)
    config.group_filter = use(credit.mixed_outcomes)
    for job in (config, config.stages.imitate):
        job.optimizer.learning_rate, job.optimizer.eps = 1e-3, 1e-4
    return config
"""


@pytest.mark.slow
def test_two_hosts_match_one_through_stages_refills_batch_rewards_and_a_critic(
    on_two_hosts_as_on_one,
):
    pod = on_two_hosts_as_on_one(RECIPE)
    assert sum(row["count/groups"] for row in metrics(pod)) > 4


PROCESS = """
from rlx import chain, credit, recipes, use
from rlx.configs.process_rl import add_labels, add_prm
from rlx.evals import search
from rlx.rewards import process
from tests import toys

def stops(history):
    return "It has taken two steps." if len(history.values("reward")) == 2 else None

def get_config(arguments):
    config = toys.rl_config(arguments)
    config.reply.step_end, config.compute.row_tokens = "[a-m]", 64
    prm = add_prm(config, add_labels(config, prompts=2))
    config.stages.label.steps, config.stages.label.continuations = 1, 2
    prm.steps, prm.batch_size, prm.compute.row_tokens = 1, 2, 64
    config.tree.branches, config.tree.tokens, config.loss.policy.average = (2, 2), 2, "tokens"
    config.rewards.prm = use(process.process_reward, model="stage:prm", weight=1.0)
    config.credit = chain(credit.reduce, credit.combine, credit.against_siblings)
    config.evaluation.limit = 2
    config.evaluation.search = chain(use(search.beam_search, n=2, keep=1, by="prm"))
    config.alarms, config.stop_on = chain(stops), ("stops",)
    for job in (config, prm):
        job.optimizer.learning_rate, job.optimizer.eps = 1e-3, 1e-4
    return config
"""


@pytest.mark.slow
def test_two_hosts_match_one_through_step_labels_trees_search_and_an_early_stop(
    on_two_hosts_as_on_one,
):
    pod = on_two_hosts_as_on_one(PROCESS)
    _, last = metrics(pod)
    assert last["eval/search/beam_search/tokens"] > 0 and last["alarm/stops"] == 1


def test_two_hosts_match_one_stop_together_and_resume_on_another_mesh(train, log, tmp_path):
    # In file order, one host gets only short prompts and the other only long ones.
    prompts = ["hi", "long " * 18, "yo", "very long " * 9]
    toys.write_rows(tmp_path / "rows.jsonl", prompts)
    keys = {"shuffle": False, "samples_every": 1, "checkpoint_every": 0, "loss__kl__weight": 0.1}
    keys |= {"prompts__max_tokens": 100, "compute__row_tokens": 128, "evaluation__data": None}
    keys |= {"optimizer__learning_rate": 1e-3, "optimizer__eps": 1e-4}
    pod = start_hosts(train("pod", steps=10**6, mesh__tensor=2, **keys), log)
    wait_until(lambda: logged(tmp_path / "pod") >= 2, pod[1])
    os.kill(pod[1].pid, signal.SIGTERM)
    assert statuses(*pod) == [143, 143]
    stopped = logged(tmp_path / "pod")
    assert Catalog(RunFolder(tmp_path / "pod")).steps() == [stopped]
    for host in (0, 1):
        assert set((tmp_path / f"spy.py.{host}").read_text().splitlines()) == {*prompts[host::2]}

    runs = [start(train(name, steps=stopped + 2, **keys), log) for name in ("pod", "alone")]
    assert statuses(*runs) == [0, 0]
    for step, rows in enumerate(
        zip(*(metrics(tmp_path / n) for n in ("pod", "alone")), strict=True), 1
    ):
        assert rows[0] == pytest.approx(rows[1], abs=1e-4)
        files = [tmp_path / f"{name}/samples/{step}.jsonl" for name in ("pod", "alone")]
        ours, theirs = (
            [json.loads(x)["completion"] for x in f.read_text().splitlines()] for f in files
        )
        assert ours == theirs
    both = weights(tmp_path / "pod"), weights(tmp_path / "alone")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *both)


def test_bad_input_on_one_host_stops_both(train, log, tmp_path):
    toys.write_rows(tmp_path / "rows.jsonl", ["short", "long " * 9])
    assert statuses(*start_hosts(train("run"), log, devices=1)) == [2, 2]
    assert log.read_text().count("line 2: The prompt has") == 2


def test_a_model_that_one_host_lacks_stops_both(train, toy_model, log):
    command = train("run", model__name=f"~/{toy_model.name}")
    homes = [{"HOME": str(toy_model.parent)}, {"HOME": str(log.parent)}]
    assert statuses(*start_hosts(command, log, 1, homes), timeout=100) == [2, 2]
    assert log.read_text().count("Unknown model") == 2


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_on_two_hosts_and_exports(train, log, tmp_path):
    def command(steps):
        return [*train("", steps=steps), "--workdir", "gs://bucket/run"]

    with FakeGcs() as bucket:
        fake = bucket.environment
        assert statuses(start(command(2), log, environment=fake)) == [0]
        assert statuses(*start_hosts(command(4), log, 1, [fake, fake])) == [0, 0]
        export = ["export", "gs://bucket/run", str(tmp_path / "out")]
        assert statuses(start(export, log, environment=fake)) == [0]
        lines = bucket.objects["run/metrics.jsonl"][0].splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4]
    assert "Resuming from step 2" in log.read_text()
    assert (tmp_path / "out/model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_exits(victim, train, log, tmp_path):
    command = train("run", steps=10**6, checkpoint_every=0, evaluation__data=None)
    pod = start_hosts(command, log, devices=1)
    wait_until(lambda: logged(tmp_path / "run") >= 2, pod[0])
    pod[victim].kill()
    assert statuses(pod[1 - victim], timeout=150)[0] not in (None, 0)


EPISODES = """
from rlx import chain, credit, use
from rlx.envs import teams
from tests.envs import worlds

def get_config(arguments):
    config = worlds.config(arguments)
    config.episodes.separate, config.tree.branches = ("second",), (2, 2)
    config.rewards.shapley, config.loss.policy.average = use(teams.shapley, weight=1.0), "tokens"
    config.credit = chain(credit.combine_steps, use(credit.among_turns, by="role"), credit.on_steps)
    config.steps, config.optimizer.eps = 2, 1e-4
    return config
"""


@pytest.mark.slow
def test_two_hosts_match_one_through_the_episodes_of_a_team(train, log, tmp_path):
    (tmp_path / "spy.py").write_text(EPISODES)
    runs = [*start_hosts(train("pod"), log, devices=1), start(train("alone"), log)]
    assert statuses(*runs, timeout=480) == [0, 0, 0]
    pod, alone = (metrics(tmp_path / name) for name in ("pod", "alone"))
    assert pod == [pytest.approx(row, abs=1e-4) for row in alone] and pod[-1]["turns"] > 2
