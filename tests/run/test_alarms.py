"""The alarms on scripted metrics, and what the loop, a stage and the report make of them."""

import dataclasses
import logging

import numpy as np
import pytest
import torch

import rlx
from rlx import chain, credit, recipes, report, use, weighted
from rlx.errors import InputError
from rlx.evals import alarms, measures
from rlx.jobs import base
from rlx.jobs.rl_evaluation import Evaluator
from rlx.storage import RunFolder
from rlx.storage.catalog import Catalog
from tests import toys
from tests.run.sweeps import walk


def history(**series):
    found = alarms.History()
    for name, values in series.items():
        for step, value in enumerate(values):
            found.add(step, {name.replace("__", "/"): value})
    return found


def change(start, end):
    return [start] * 5 + [end] * 5


@pytest.mark.parametrize(
    ("alarm", "metric", "start", "quiet", "loud"),
    [
        (alarms.entropy, "entropy", 1.0, 0.21, 0.19),
        (alarms.entropy, "entropy", 1.0, 1.9, 2.1),
        (alarms.entropy, "entropy", 0.1, 0.39, 0.41),
        (alarms.length, "length", 100, 51, 49),
        (alarms.length, "length", 100, 199, 201),
        (alarms.length, "finished", 0.9, 0.51, 0.49),
        (alarms.dead_groups, "dead_groups", 0.2, 0.79, 0.81),
        (alarms.minor_channel, "minor_share__bonus", 0.2, 0.69, 0.71),
        (alarms.grader_failures, "grader_failed", 0.0, 0.019, 0.021),
        (alarms.grader_failures, "grader_failed", 0.08, 0.09, 0.11),
        (alarms.sampler_drift, "sampler_gap", 0.01, 0.09, 0.11),
    ],
)
def test_an_alarm_fires_just_past_its_limit(alarm, metric, start, quiet, loud):
    assert alarm(history(**{metric: change(start, quiet)})) is None
    assert alarm(history(**{metric: change(start, loud)}))
    assert alarm(history(**{metric: [loud] * 4})) is alarm(history()) is None


def test_gold_must_fall_beyond_its_noise_while_the_reward_rises():
    def says(gold, held_out, samples=1000, **more):
        series = {"eval__accuracy": gold, "eval__reward": held_out, "eval__samples": [samples]}
        return alarms.overoptimization(history(**series, **more))

    assert "from 0.6 to 0.5" in says([0.4, 0.6, 0.5], [0, 1, 2])
    assert not says([0.4, 0.6, 0.55], [0, 1, 2])
    assert not says([0.4, 0.6, 0.5], [0, 1, 2], samples=32)
    assert not says([0.4, 0.6, 0.5], [0, 1, 0.9])
    assert says([-2.0, -3.0], [0, 1]) and says([5.0, 4.0], [0, 1])
    falling = np.linspace(0.6, 0.3, 8).tolist()  # The same verifier, learned by heart.
    assert says(falling, falling, reward=falling[::-1]) and not says(
        falling, falling, reward=falling
    )


def test_the_goodhart_alarm_compares_the_slope_with_the_spread():
    def says(gain):
        series = {"eval__reference_kl": [0, 0.5], "eval__reward": [0, gain]}
        return alarms.goodhart(history(**series, eval__reward_spread=[2.0, 9.0]))

    assert says(0.99) and not says(1.01)


@dataclasses.dataclass(frozen=True)
class Settings(walk.Settings):
    job: str = f"{__name__}:Hill"


class Hill(walk.Walk):
    """Its reward is the step. Its gold score follows RL's law at KL = step², and peaks at 4."""

    Settings = Settings

    def init(self):
        return self._state(0)

    def step(self, state, step):
        return self._state(step), base.Report({"reward": step, "entropy": 1 / step**4})

    def evaluate(self, state):
        d = float(state["params"])
        gold = 10 + d * (1 + np.log(4) - np.log(d or 1))
        return base.Report({"reward": d, "true": gold, "reference_kl": d**2}, score=d)


@pytest.fixture
def hill(one_device):
    config = recipes.defaults(Settings.job)
    config.steps, config.evaluate_every, config.gold = 20, 2, "true"
    config.alarms = chain(alarms.overoptimization, alarms.entropy)
    return config


def test_an_alarm_is_announced_once_logged_and_reported(hill, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlx"), "propagate", True)
    summary = rlx.train(hill, tmp_path / "run")
    assert [(a["name"], a["step"]) for a in summary["alarms"]] == [
        ("entropy", 6),
        ("overoptimization", 8),
    ]
    assert summary["steps"] == 20 and caplog.text.count("Alarm overoptimization at step 8.") == 1
    logged = [row.get("alarm/overoptimization") for row in toys.metrics(tmp_path / "run")]
    assert logged == [None] * 7 + [1] * 13
    assert summary["law"] == pytest.approx({"a": 1 + np.log(4), "b": 1, "peak_kl": 16})
    with open(report([str(tmp_path / "run")])) as file:
        page = file.read()
    assert summary["alarms"][1]["message"] in page and "peak at KL 16" in page


def test_an_early_stop_keeps_the_best_by_gold_and_resumes_alike(hill, tmp_path):
    hill.stop_on, hill.keep_checkpoints = ("overoptimization",), 1
    summary = rlx.train(hill, run := RunFolder(tmp_path / "whole"))
    assert (summary["steps"], summary["stopped_by"], summary["best_step"]) == (
        8,
        "overoptimization",
        4,
    )
    assert Catalog(run).steps() == [4, 8] and Catalog(run).by_score()[0] == 4
    assert rlx.train(hill, run) == summary
    for hill.steps in (4, 20):
        resumed = rlx.train(hill, tmp_path / "broken")
    assert resumed == summary and toys.metrics(tmp_path / "broken") == toys.metrics(run.path)
    hill.stop_on = ()
    assert rlx.train(hill, run)["steps"] == 20


def test_a_stop_between_evaluations_evaluates_and_can_keep_the_start(hill, tmp_path):
    hill.alarms, hill.stop_on = chain(use(alarms.entropy, window=11, low=0.01)), ("entropy",)
    hill.evaluate_every = 0
    summary = rlx.train(hill, tmp_path / "run")
    assert (summary["steps"], summary["final"]["reward"], summary["best_step"]) == (14, 14, 0)


def test_a_stage_that_stopped_early_is_finished(hill, tmp_path):
    hill.stop_on = ("overoptimization",)
    config = recipes.defaults(Settings.job)
    config.stages.first, config.terrain = hill, "stage:first/summary.json"
    assert rlx.train(config, tmp_path / "run")["steps"] == 5
    assert (
        RunFolder(RunFolder(tmp_path / "run").read_stages()["first"]).read_summary()["steps"] == 8
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"stop_on": ("entropi",)}, "no alarm.*'entropy'"),
        ({"stop_on": ("overoptimization",)}, "set config.evaluate_every"),
        ({"gold": "acuracy"}, "no held-out metric.*'accuracy'"),
    ],
)
def test_a_stop_that_could_never_come_is_refused(changes, cause, toy_config, tmp_path):
    toy_config.update(changes)
    with pytest.raises(InputError, match=cause):
        rlx.train(toy_config, tmp_path / "run")


def never(completion):
    return 0.0


def flaky(completion):
    return 1 / (toys.checksum(completion) % 4) * 0


def test_rl_sounds_for_a_minor_channel_and_a_failing_grader(toy_config, tmp_path):
    toy_config.steps, toy_config.evaluation.data = 7, None
    bonus, watched = use(toys.checksum, weight=0.01), use(flaky, weight=0.0)
    toy_config.rewards = weighted(never, bonus=bonus, flaky=watched)
    fired = {a["name"]: a["message"] for a in rlx.train(toy_config, tmp_path / "a")["alarms"]}
    assert (
        fired.keys() == {"minor_channel", "grader_failures"} and "'bonus'" in fired["minor_channel"]
    )
    del toy_config.rewards.flaky
    toy_config.credit = chain(use(credit.gate, channels=("bonus",)), *toy_config.credit.values())
    assert [a["name"] for a in rlx.train(toy_config, tmp_path / "b")["alarms"]] == ["dead_groups"]


def test_the_held_out_kl_is_that_of_transformers(toy_config, toy_model, tmp_path, monkeypatch):
    seen, log_ratios = [], Evaluator._log_ratios
    monkeypatch.setattr(
        Evaluator, "_log_ratios", lambda job, own: seen.append(own) or log_ratios(job, own)
    )
    toy_config.evaluation.measures = chain(measures.reference_kl, measures.against_gold)
    summary = rlx.train(toy_config, tmp_path / "run")
    with torch.no_grad():
        start = toys.torch_logprobs(toys.torch_model(toy_model), seen[-1]).numpy()
    expected = np.where(seen[-1].mask, seen[-1].logprobs - start, 0).sum(-1).mean()
    initial, final = summary["initial"], summary["final"]
    assert abs(initial["reference_kl"]) < 1e-4 < 0.1 < expected
    assert final["reference_kl"] == pytest.approx(expected, abs=1e-4)
    assert final["best_of/1/gold"] == pytest.approx(final["reward"]) and final["starc"] == 0


def misspelt(history):
    return history.last("entropy")


def test_a_broken_alarm_warns_once_and_stops_nothing(hill, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlx"), "propagate", True)
    hill.alarms, hill.stop_on, hill.steps = chain(misspelt), ("misspelt",), 3
    assert rlx.train(hill, tmp_path / "run")["steps"] == 3
    assert caplog.text.count("The alarm misspelt cannot work. TypeError") == 1


def test_a_loosened_alarm_lets_a_stopped_run_go_on(hill, tmp_path):
    hill.stop_on = ("overoptimization",)
    assert rlx.train(hill, tmp_path / "run")["steps"] == 8
    hill.alarms.overoptimization.drop = 0.3
    assert 8 < rlx.train(hill, tmp_path / "run")["steps"] < 20


def test_an_evaluation_with_a_fault_sounds_no_alarm(hill, tmp_path, monkeypatch):
    def evaluate(job, state):
        if (step := float(state["params"])) == 4:
            return base.Report({"reward": step, "true": 0.1}, faults={"grader": "it is down"})
        return base.Report({"reward": step, "true": 1.0})

    monkeypatch.setattr(rlx.config.resolve(hill.job), "evaluate", evaluate)
    hill.stop_on = ("overoptimization",)
    for hill.steps in (4, 5):
        assert "stopped_by" not in rlx.train(hill, tmp_path / "run")
