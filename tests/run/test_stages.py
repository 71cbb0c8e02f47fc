import concurrent.futures
import json
import shutil
import signal

import jax
import numpy as np
import pytest

import rlx
from rlx import InputError, cli, data
from rlx.data.batches import PromptSettings
from rlx.jobs.base import CommonSettings
from rlx.jobs.model import Model
from rlx.jobs.sft import SFT
from rlx.models.policy import ModelSettings
from rlx.storage import RunFolder
from tests import toys


@pytest.fixture
def rounds(toy_config, tmp_path):
    return toys.with_stages(toy_config)


@pytest.fixture
def sft_steps(monkeypatch):
    """The numbers of the SFT steps taken. Adding "die" makes step 4 fail."""
    taken, step = [], SFT.step

    def watched(self, state, number):
        if number == 4 and "die" in taken:
            raise KeyboardInterrupt
        taken.append(number)
        return step(self, state, number)

    monkeypatch.setattr(SFT, "step", watched)
    return taken


def weights(name):
    return jax.tree.leaves(toys.load(name)[1])


def same(first, second):
    return all(map(np.array_equal, weights(first), weights(second)))


def test_a_recipe_resumes_in_the_middle_of_a_stage(rounds, sft_steps, tmp_path):
    expected = rlx.train(rounds, tmp_path / "whole")
    sft_steps[:] = ["die"]
    with pytest.raises(KeyboardInterrupt):
        rlx.train(rounds, tmp_path / "cut")
    sft_steps.clear()
    assert rlx.train(rounds, tmp_path / "cut") == expected
    assert sft_steps == [3, 4]
    assert same(tmp_path / "whole", tmp_path / "cut")


def test_a_signal_in_a_stages_last_step_stops_the_recipe(rounds, monkeypatch, tmp_path):
    step = SFT.step

    def signalled(self, state, number):
        if number == 4:
            signal.raise_signal(signal.SIGTERM)
        return step(self, state, number)

    monkeypatch.setattr(SFT, "step", signalled)
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
        rlx.train(rounds, tmp_path / "run")
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_a_job_starts_from_what_the_stage_before_it_made(rounds, toy_model, tmp_path):
    rounds.steps = 0
    rlx.train(rounds, tmp_path / "run")
    stages = RunFolder(tmp_path / "run").read_stages()
    assert same(tmp_path / "run", stages["imitate"])
    assert not same(tmp_path / "run", toy_model)

    rows = data.load(f"{stages['sample']}/data/*.jsonl")
    assert len(rows) == RunFolder(stages["sample"]).read_summary()["counts"]["kept"] > 6
    assert all(r["reward"] == pytest.approx(toys.letter_share(r["completion"], "a")) for r in rows)
    with pytest.raises(InputError, match="trained no model"):
        weights(stages["sample"])


@pytest.mark.slow
def test_a_stage_is_reused_only_with_the_same_config_and_data(rounds, sft_steps, tmp_path):
    rounds.stage_dir, rounds.steps = str(tmp_path / "shared"), 0

    def retrains(name):
        sft_steps.clear()
        rlx.train(rounds, tmp_path / name)
        return bool(sft_steps)

    rounds.stages.sample.fixed_seed = rounds.stages.imitate.fixed_seed = True
    assert retrains("first")
    rounds.seed, rounds.stages.imitate.checkpoint_every = 1, 3
    assert not retrains("another seed")
    rounds.stages.imitate.optimizer.learning_rate = 2e-2
    with pytest.raises(InputError, match=r"stage imitate, optimizer.learning_rate was 0.01"):
        retrains("another seed")
    assert retrains("another rate")
    toys.write_rows(tmp_path / "rows.jsonl", ("one", "two", "three", "four", "five", "ten"))
    assert retrains("other data")


def test_the_recipes_seed_reaches_its_stages(rounds, tmp_path):
    rounds.stage_dir, rounds.steps = str(tmp_path / "shared"), 0
    for rounds.seed in (0, 1):
        rlx.train(rounds, tmp_path / f"seed{rounds.seed}")
    assert not same(tmp_path / "seed0", tmp_path / "seed1")


def test_an_edit_to_an_imported_reward_runs_the_stage_again(rounds, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    rounds.stage_dir, rounds.steps = str(tmp_path / "shared"), 0
    for scale in (1, 2):
        source = f"SCALE = {scale}\ndef size(completion):\n    return SCALE * len(completion)\n"
        (tmp_path / "neighbour.py").write_text(source)
        rounds.stages.sample.rewards = rlx.weighted("neighbour:size")
        rlx.train(rounds, tmp_path / f"scale{scale}")
    assert len(list(tmp_path.glob("shared/sample-*"))) == 2


def test_a_run_opens_from_anywhere_without_its_stages(rounds, toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(toy_model.parent)
    rounds.steps, rounds.stages.imitate.model.name = 0, toy_model.name
    rlx.train(rounds, tmp_path / "run")
    expected = weights(RunFolder(tmp_path / "run").read_stages()["imitate"])
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("run/stages")
    assert all(map(np.array_equal, weights("run@0"), expected))


def test_two_runs_share_a_stage(rounds, sft_steps, tmp_path):
    rounds.stage_dir, rounds.steps = str(tmp_path / "shared"), 0
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda name: rlx.train(rounds, tmp_path / name), "ab")
    assert first == second
    assert sft_steps == [1, 2, 3, 4]


@pytest.mark.slow
def test_adapters_on_adapters_export_after_the_folder_has_moved(rounds, tmp_path):
    rounds.stages.imitate.model.lora.rank = rounds.model.lora.rank = 2
    rlx.train(rounds, tmp_path / "run")
    expected = weights(tmp_path / "run")
    assert not same(tmp_path / "run", RunFolder(tmp_path / "run").read_stages()["imitate"])
    shutil.move(tmp_path / "run", tmp_path / "moved")
    assert cli.main(["export", f"{tmp_path}/moved", f"{tmp_path}/out"]) == 0
    assert all(map(np.array_equal, weights(tmp_path / "out"), expected))
    assert cli.main(["export", f"{tmp_path}/moved", f"{tmp_path}/adapter", "--adapter"]) == 2
    arguments = [f"{tmp_path}/moved", f"{tmp_path}/rows.jsonl", "--out", f"{tmp_path}/scores"]
    assert cli.main(["eval", *arguments]) == 0
    settings = CommonSettings(model=ModelSettings(f"{tmp_path}/moved", "bfloat16"))
    assert "lora" in Model(settings, PromptSettings(), 1, trains=False).base  # Not rounded away.
    assert json.loads((tmp_path / "scores/summary.json").read_text())["prompts"] == 6


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.name", "stage:imitat", "Did you mean 'imitate'"),
        ("model.name", "gpt2", "No job refers to stage:imitate"),
        ("stages.sample.model.name", "stage:imitate", "names no earlier stage"),
        ("stages.imitate.steps", "-1", "config.stages.imitate.steps"),
        ("stages.imitate.prompts.linked", "7", "Stage imitate: config.prompts.linked"),
        ("evaluation.data.path", "missing.jsonl", "no file missing.jsonl"),
        ("sampling.group_size", "1", "group_size of 2"),
    ],
)
def test_bad_input_anywhere_is_found_before_the_first_stage(key, value, message, rounds, tmp_path):
    rlx.config.override(rounds, {key: value})
    with pytest.raises(InputError, match=message):
        rlx.train(rounds, tmp_path / "run")
    assert not (tmp_path / "run").exists()
