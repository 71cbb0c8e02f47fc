import json
import logging
import math
import shutil

import jax
import jax.numpy as jnp
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlx
from rlx import chain, credit, losses, use, weighted
from rlx.errors import InputError, RunError
from rlx.jobs.learner import Learner
from rlx.models import policy
from rlx.storage import RunFolder
from tests import toys


def metrics(folder):
    rows = RunFolder(folder).read_metrics()
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows]


def test_a_run_learns_and_leaves_a_whole_folder(toy_config, tmp_path):
    toy_config.steps = 30
    summary = rlx.train(toy_config, tmp_path / "run")
    assert summary["initial"]["reward"] < 0.2 and summary["final"]["reward"] > 0.8
    assert summary["initial"]["accuracy"] < summary["final"]["accuracy"]
    final = json.loads((tmp_path / "run/summary.json").read_text())["final"]
    samples = (tmp_path / "run/samples/final.jsonl").read_text().splitlines()
    assert final["accuracy"] == sum(json.loads(x)["reward"] == 1 for x in samples) / 24
    assert final["finished"] == sum(json.loads(x)["finished"] for x in samples) / 24

    rows = metrics(tmp_path / "run")
    assert [row["step"] for row in rows] == list(range(1, 31))
    assert max(row.get("sampler_gap", 0) for row in rows) < 1e-4
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("reward")
    assert [event.value for event in events] == pytest.approx([row["reward"] for row in rows])
    for name in ("initial", "10", "final"):
        for line in (tmp_path / f"run/samples/{name}.jsonl").read_text().splitlines():
            sample = json.loads(line)
            assert sample["reward"] == pytest.approx(toys.letter_share(sample["completion"], "a"))


@pytest.mark.slow
def test_every_step_logs_its_speed_and_one_can_be_traced(toy_config, tmp_path):
    toy_config.profile_step = 2
    rlx.train(toy_config, tmp_path / "run")
    for row in RunFolder(tmp_path / "run").read_metrics():
        phases = [
            row[f"time/{n}"] for n in ("data", "sample", "score", "reward", "credit", "update")
        ]
        assert 0 < sum(phases) < row["time/step"]
        assert row["time/tokens_per_second"] > row["count/sampled_tokens"] / row["time/step"]
        assert 0 < row["time/mfu"] < 1
        assert 0 <= row["time/padding_share"] < 1 and 0 <= row["time/idle_slot_share"] < 1
    (file,) = (tmp_path / "run/tensorboard/plugins/profile").glob("*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert (names.count("sample"), names.count("update")) == (1, 1)


@pytest.mark.slow
def test_other_seeds_rates_and_clip_ranges_compile_nothing(toy_config, tmp_path):
    toy_config.sampling.max_tokens = 5  # Shapes that no other test has compiled.
    toy_config.epochs = 2
    with toys.compilations() as names:
        rlx.train(toy_config, tmp_path / "first")
    assert names.count("jit(_accumulate)") == 1
    assert names.count("jit(_apply)") <= 1
    assert names.count("jit(decode)") == 2  # Training and evaluation.

    changes = {"seed": "7", "optimizer.learning_rate": "3e-3", "sampling.temperature": "0.9"}
    previous = "first"
    for key, value in (changes | {"loss.policy.clip_high": "1"}).items():
        rlx.config.override(toy_config, {key: value})
        with toys.compilations() as names:
            rlx.train(toy_config, tmp_path / key)
        assert names == []
        assert metrics(tmp_path / key) != metrics(tmp_path / previous)
        previous = key


def test_on_a_mesh_neither_later_steps_nor_a_restored_state_compile(toy_model, tmp_path):
    config = toys.rl_config(f"{toy_model},{toys.write_rows(tmp_path / 'rows.jsonl')}")
    config.mesh.data, config.mesh.tensor, config.evaluation.data = 2, 2, None
    config.rewards, config.steps = weighted(toys.checksum), 1
    rlx.train(config, tmp_path / "run")
    config.steps = 3
    with toys.compilations() as names:
        rlx.train(config, tmp_path / "run")
    assert names == []


@credit.transform(init=lambda: jnp.zeros(()))
def subtract_running_mean(scores, rollouts, state, decay=0.5):
    total = scores["total"]
    new_state = decay * state + (1 - decay) * total.values.mean()
    return {"total": total.replace(values=total.values - state)}, new_state


def test_a_run_that_is_extended_at_an_epochs_end_equals_an_unbroken_one(toy_config, tmp_path):
    toy_config.credit = chain(credit.combine, subtract_running_mean)
    toy_config.evaluate_every = 3
    rlx.train(toy_config, tmp_path / "broken")  # Three steps of two prompts: all six rows.
    toy_config.steps = 7
    assert rlx.train(toy_config, tmp_path / "broken") == rlx.train(toy_config, tmp_path / "whole")
    assert metrics(tmp_path / "broken") == metrics(tmp_path / "whole")


def test_a_finished_run_is_not_run_again(toy_config, tmp_path):
    summary = rlx.train(toy_config, tmp_path / "run")
    before = (tmp_path / "run/metrics.jsonl").read_bytes()
    assert rlx.train(toy_config, tmp_path / "run") == summary
    assert (tmp_path / "run/metrics.jsonl").read_bytes() == before


def test_changed_data_or_fewer_steps_do_not_resume(toy_config, tmp_path):
    rlx.train(toy_config, tmp_path / "run")
    toy_config.steps = 2
    with pytest.raises(InputError, match="at step 3, past"):
        rlx.train(toy_config, tmp_path / "run")
    toy_config.steps = 4
    file = tmp_path / "rows.jsonl"
    file.write_text(file.read_text().replace('"letter": "a"', '"letter": "b"', 1))
    with pytest.raises(InputError, match="its data has changed"):
        rlx.train(toy_config, tmp_path / "run")


def test_there_is_no_reference_or_second_pass_unless_needed(toy_config, tmp_path, monkeypatch):
    monkeypatch.delattr(policy, "load_base")
    monkeypatch.setattr(Learner, "predict", lambda *_, **__: pytest.fail("A second pass."))
    assert rlx.train(toy_config, tmp_path / "run")["steps"] == 3
    assert "loss/kl" not in metrics(tmp_path / "run")[0]


@pytest.mark.parametrize("rank", [None, 4])
def test_kl_is_measured_from_the_starting_weights(rank, toy_config, tmp_path):
    toy_config.loss.kl.weight, toy_config.model.lora.rank = 0.1, rank
    toy_config.sampling.temperature = 0.8
    rlx.train(toy_config, tmp_path / "run")
    first, *_, last = metrics(tmp_path / "run")
    assert first["loss/kl"] < 1e-8 and last["loss/kl"] > 1e-4
    assert first["sampler_gap"] < 1e-4  # So all three have the one temperature.
    assert last["loss"] == pytest.approx(last["loss/policy"] + 0.1 * last["loss/kl"], abs=1e-6)


def test_later_updates_of_a_batch_are_off_policy(toy_config, tmp_path, monkeypatch):
    groups, gradients = [], Learner.gradients

    def spy(self, params, frozen, batch, *more):
        groups.append(len(batch.rollouts.tokens))
        return gradients(self, params, frozen, batch, *more)

    monkeypatch.setattr(Learner, "gradients", spy)
    toy_config.epochs, toy_config.minibatches = 3, 2
    rlx.train(toy_config, tmp_path / "run")
    assert groups == [1] * 3 * 6
    assert max(row.get("policy/clipped", 0) for row in metrics(tmp_path / "run")) > 0


def spoilt_for_two(prompt, completion, how):
    if prompt != "two":
        return float(len(completion))
    return {"none": None, "nan": math.nan, "inf": math.inf}[how]


@pytest.mark.parametrize("how", ["none", "nan", "inf", "raises"])
def test_samples_without_a_score_are_counted_and_the_run_goes_on(how, toy_config, tmp_path):
    toy_config.rewards = weighted(use(spoilt_for_two, how=how))
    counts = rlx.train(toy_config, tmp_path / "run")["counts"]
    assert (counts["unscored"], counts["skipped_updates"]) == (4, 0)
    assert counts["grader_failures"] == (4 if how == "raises" else 0)
    assert all(row["reward"] > 1 for row in metrics(tmp_path / "run"))


def broken(completion):
    raise ValueError("no such table")


def explode(tokens, batch):
    return losses.Term(tokens.logprobs / 0, batch.rollouts.mask)


@pytest.mark.parametrize(
    ("key", "function", "message", "count"),
    [
        ("rewards", broken, "'broken' gave no score to 8 of 8.*no such table", "unscored"),
        ("loss", explode, "update was not finite", "skipped_updates"),
    ],
)
def test_a_fault_that_persists_stops_the_run(key, function, message, count, toy_config, tmp_path):
    toy_config[key], toy_config.steps, toy_config.patience = weighted(function), 10, 3
    toy_config.evaluation.data = None
    with pytest.raises(RunError, match=f"step 3: for 3 steps in a row.*{message}"):
        rlx.train(toy_config, tmp_path / "run")
    assert [row[f"count/{count}"] > 0 for row in metrics(tmp_path / "run")] == [True] * 3


@pytest.mark.slow
def test_long_prompts_are_dropped_and_counted_if_asked(toy_config, tmp_path):
    toys.write_rows(tmp_path / "rows.jsonl", ["one", "x" * 30, "two", "three"])
    toy_config.prompts.too_long, toy_config.shuffle, toy_config.samples_every = "drop", False, 1
    summary = rlx.train(toy_config, tmp_path / "run")
    assert (summary["counts"]["dropped_prompts"], summary["final"]["dropped_prompts"]) == (2, 1)
    files = [tmp_path / f"run/samples/{step}.jsonl" for step in (1, 2, 3)]
    lines = [line for file in files for line in file.read_text().splitlines()[::4]]
    assert [json.loads(line)["prompt"] for line in lines] == ["one", "two", "three"] * 2


def one(completion):
    return 1.0


def ten(completion):
    return 10.0


@pytest.mark.slow
def test_each_source_of_a_mixture_has_its_own_reward(toy_config, tmp_path):
    rows = toy_config.data
    toy_config.data = use(rlx.data.mixture, sources=weighted(a=rows, b=rows))
    toy_config.evaluation.data = toy_config.data
    toy_config.rewards = weighted(one, ten)
    toy_config.reward_sources = {"one": ["a"], "ten": ["b"]}
    final = rlx.train(toy_config, tmp_path / "run")["final"]
    assert (final["reward"], final["reward/one"], final["reward/ten"]) == (5.5, 1, 10)
    assert (final["accuracy"], final["unscored"]) == (1, 0)

    toy_config.reward_sources = {"one": ["a"], "ten": ["bb"]}
    with pytest.raises(InputError, match="Did you mean 'b'"):
        rlx.train(toy_config, tmp_path / "other")
    toy_config.reward_sources = {"one": ["a"], "ten": ["a"]}
    with pytest.raises(InputError, match="leaves the source 'b' no reward"):
        rlx.train(toy_config, tmp_path / "other")


def test_rewards_that_teach_nothing_give_a_warning(toy_config, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(
        logging.getLogger("rlx"), "warning", lambda *a: warnings.append(a[0] % a[1:])
    )
    toy_config.rewards, toy_config.patience = weighted(one), 2
    toy_config.alarms.dead_groups.window = 2
    assert rlx.train(toy_config, tmp_path / "run")["steps"] == 3
    few_rows, alarm, example = warnings
    assert "only 6 row(s)" in few_rows and "no sample has an advantage" in alarm
    assert "For 2 steps in a row, no sample had an advantage" in example


def test_an_evaluation_that_scores_nothing_is_no_accuracy_of_zero(toy_config, tmp_path):
    toy_config.rewards = weighted(broken)
    with pytest.raises(RunError, match=r"cannot be evaluated.*no such table"):
        rlx.train(toy_config, tmp_path / "run")


def test_a_step_that_overflows_is_skipped(toy_config, tmp_path):
    toy_config.optimizer.learning_rate = 1e37
    summary = rlx.train(toy_config, tmp_path / "run")
    assert summary["counts"]["skipped_updates"] >= 1
    assert summary["final"] == summary["initial"]


def test_weights_with_nan_stop_the_run(toy_config, toy_model, tmp_path):
    file = shutil.copytree(toy_model, tmp_path / "model") / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file(
        tensors | {"model.norm.weight": tensors["model.norm.weight"] * math.nan}, file
    )
    toy_config.model.name = str(file.parent)
    with pytest.raises(RunError, match="not finite"):
        rlx.train(toy_config, tmp_path / "run")


def odd_rows(kind):
    row = {"prompt": "one", "letter": "a"}
    return {"text": ["one"], "lazy": iter([row]), "number": [row | {"prompt": 7}]}[kind]


@pytest.mark.parametrize(
    ("kind", "message"),
    [("text", "row 1: A row should be a dict"), ("lazy", "not a list"), ("number", "not 7")],
)
def test_a_data_function_that_gives_no_rows_is_refused(kind, message, toy_config, tmp_path):
    toy_config.data = use(odd_rows, kind=kind)
    with pytest.raises(InputError, match=message):
        rlx.train(toy_config, tmp_path / "run")
