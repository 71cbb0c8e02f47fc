"""Dynamic sampling, the critic and the samples that a step logs."""

import contextlib
import json

import numpy as np
import pytest

import rlx
from rlx import InputError, chain, credit, recipes, use, weighted
from rlx.jobs.base import parse_settings
from tests import toys
from tests.toys import metrics


def lottery(completion, prompt):
    """Only the prompts with an e in them have winners and losers."""
    return float("e" in prompt and sum(completion.encode()) % 2 == 0)


@pytest.fixture
def filtered(toy_config):
    toy_config.rewards, toy_config.group_filter = weighted(lottery), use(credit.mixed_outcomes)
    toy_config.shuffle, toy_config.samples_every, toy_config.evaluation.data = False, 1, None
    return toy_config


def test_refused_groups_are_replaced_by_later_prompts(filtered, tmp_path):
    summary = rlx.train(filtered, tmp_path / "run")
    for row in metrics(tmp_path / "run"):
        lines = (tmp_path / f"run/samples/{row['step']}.jsonl").read_text().splitlines()
        samples = list(map(json.loads, lines))
        assert (len(samples), row["dead_groups"], row["count/missing_groups"]) == (8, 0, 0)
        for sample in samples:
            assert "e" in sample["prompt"]
            assert sample["reward"] == lottery(sample["completion"], sample["prompt"])
            assert (sample["advantage"] > 0) == (sample["reward"] == 1)
            assert "".join(sample["tokens"]).startswith(sample["completion"])
            assert sample["token_advantages"] == pytest.approx(
                [sample["advantage"]] * sample["length"]
            )
        assert row["count/groups"] > 2
        assert row["reward"] < np.mean([sample["reward"] for sample in samples])

    filtered.steps = 1
    rlx.train(filtered, tmp_path / "resumed")
    filtered.steps = 3
    assert rlx.train(filtered, tmp_path / "resumed") == summary
    assert metrics(tmp_path / "resumed") == metrics(tmp_path / "run")


def test_groups_with_equal_rewards_are_counted(filtered, tmp_path):
    filtered.group_filter = None
    rlx.train(filtered, tmp_path / "run")
    for row in metrics(tmp_path / "run"):
        lines = (tmp_path / f"run/samples/{row['step']}.jsonl").read_text().splitlines()
        rewards = np.reshape([json.loads(line)["reward"] for line in lines], (2, 4))
        assert row["dead_groups"] == np.mean(np.ptp(rewards, axis=1) == 0) >= 0.5
    assert min(row["dead_groups"] for row in metrics(tmp_path / "run")) == 0.5


def test_no_two_steps_or_groups_draw_the_same_samples(toy_config, tmp_path):
    toys.write_rows(tmp_path / "rows.jsonl", ["one", "one"])
    toy_config.rewards = weighted(use(rlx.rewards.length_penalty, limit=1))  # Always -1.
    toy_config.samples_every, toy_config.evaluation.data = 1, None
    rlx.train(toy_config, tmp_path / "run")
    files = (tmp_path / "run/samples").glob("[123].jsonl")
    samples = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert not any(sample["advantage"] for sample in samples)
    assert len({sample["completion"] for sample in samples}) > 20


@pytest.mark.slow
@pytest.mark.parametrize("minibatches", [1, 2])
def test_a_batch_that_stays_short_trains_as_if_it_were_smaller(minibatches, filtered, tmp_path):
    filtered.minibatches = minibatches
    filtered.steps, filtered.max_refills, filtered.loss.policy.average = 1, 0, "tokens"
    rlx.train(filtered, tmp_path / "short")
    filtered.batch_size = filtered.minibatches = 1
    rlx.train(filtered, tmp_path / "small")
    (short,), (small,) = metrics(tmp_path / "short"), metrics(tmp_path / "small")
    assert (short["count/missing_groups"], small["count/missing_groups"]) == (1, 0)
    assert short["grad_norm"] == pytest.approx(small["grad_norm"], rel=1e-5)


@pytest.mark.parametrize("rank", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_a_critic_learns_and_resumes_exactly(rank, toy_config, tmp_path):
    toy_config.critic, toy_config.model.lora.rank = recipes.critic(), rank
    toy_config.critic.optimizer.learning_rate, toy_config.evaluation.data = 3e-3, None
    toy_config.rewards = weighted(use(rlx.rewards.length_penalty, limit=1))  # Always -1.
    toy_config.credit, toy_config.steps = chain(credit.gae, credit.whiten), 12
    rlx.train(toy_config, tmp_path / "run")
    rows = metrics(tmp_path / "run")
    assert rows[0]["critic/value/prediction"] == 0
    assert rows[-1]["critic/loss"] < 0.8 * rows[0]["critic/loss"]
    for toy_config.steps in (5, 12):
        rlx.train(toy_config, tmp_path / "resumed")
    assert metrics(tmp_path / "resumed") == rows


def test_an_entropy_bonus_raises_the_entropy(toy_config, tmp_path):
    toy_config.loss, toy_config.steps = weighted(rlx.losses.entropy_bonus), 8
    summary = rlx.train(toy_config, tmp_path / "run")
    assert summary["initial"]["entropy"] + 0.1 < summary["final"]["entropy"] <= np.log(48)


def test_importance_weights_are_set_from_the_command_line(toy_config):
    key = "loss.policy.importance"
    rlx.config.override(toy_config, {key: "rlx.losses:truncated_importance", f"{key}.cap": "0.5"})
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        _, report = job.step(job.init(), 1)
    assert report.metrics["policy/importance"] == 0.5
    assert report.metrics["policy/importance_capped"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"credit": chain(credit.gae)}, "Values need a critic"),
        ({"critic": recipes.critic()}, "does not use config.critic"),
        ({"group_filter": use(toys.write_rows)}, "group_filter cannot be called"),
    ],
)
def test_parts_that_do_not_fit_are_refused(changes, message, toy_config, tmp_path):
    for key, value in changes.items():
        toy_config[key] = value
    with toys.compilations() as compiled, pytest.raises(InputError, match=message):
        rlx.train(toy_config, tmp_path / "run")
    assert not compiled
