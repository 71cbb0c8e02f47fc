"""Host work beside device work. Each side waits for the other, so nothing here is timed."""

import contextlib
import pathlib
import time

import jax
import numpy as np
import pytest
import torch

import rlx
from rlx import credit, losses, use, weighted
from rlx.data.batches import PromptReader
from rlx.jobs.actor import Actor
from rlx.jobs.base import parse_settings
from rlx.jobs.learner import Learner
from rlx.models.export import named_tensors
from rlx.sampling import sampler
from tests import toys
from tests.jobs.test_rl import lottery, metrics


def meet(folder, mine, theirs):
    pathlib.Path(folder, mine).touch()
    deadline = time.monotonic() + 60
    while not pathlib.Path(folder, theirs).exists():
        assert time.monotonic() < deadline, f"{mine} never overlapped {theirs}."
        time.sleep(0.01)


WAITING = """
import pathlib, time

def waiting(completion, prompt, folder, at):
    if prompt == at:
        pathlib.Path(folder, "reward").touch()
        while not pathlib.Path(folder, "device").exists():
            time.sleep(0.01)
    return len(completion)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ahead", "method", "prompt"), [(False, "predict", "one"), (True, "gradients", "three")]
)
def test_rewards_are_computed_while_the_device_works(
    ahead, method, prompt, toy_config, tmp_path, monkeypatch
):
    """Step 1 has the prompts one and two, and step 2 three and four."""
    work = getattr(Learner, method)
    monkeypatch.setattr(Learner, method, lambda *a: meet(tmp_path, "device", "reward") or work(*a))
    (tmp_path / "reward.py").write_text(WAITING)
    reward = rlx.config.resolve(f"{tmp_path}/reward.py:waiting")
    toy_config.rewards = weighted(use(reward, folder=str(tmp_path), at=prompt))
    toy_config.grading.workers, toy_config.grading.timeout = 1, 90.0
    toy_config.shuffle, toy_config.evaluation.data, toy_config.loss.kl.weight = False, None, 0.1
    toy_config.sample_ahead = ahead
    assert rlx.train(toy_config, tmp_path / "run")["counts"]["unscored"] == 0


def test_the_next_prompts_are_tokenised_while_these_are_sampled(toy_config, tmp_path, monkeypatch):
    events = []

    def spy(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(name) or real(*a, **k))

    for owner, name in ((PromptReader, "take"), (sampler, "Wave"), (jax, "device_get")):
        spy(owner, name)
    toy_config.evaluation.data = None
    rlx.train(toy_config, tmp_path / "run")
    trace = " ".join(events)
    assert (trace.count("Wave take device_get"), trace.count("take")) == (3, 4)


def test_a_bad_row_that_is_only_read_ahead_stops_nothing(toy_config, tmp_path):
    toys.write_rows(tmp_path / "rows.jsonl", ["one", "two", "x" * 30, "four"])
    toy_config.shuffle = False
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        state, _ = job.step(job.init(), 1)
        with pytest.raises(rlx.InputError, match="line 3"):
            job.step(state, 2)


@pytest.mark.slow
@pytest.mark.parametrize("filtered", [False, True])
def test_sampling_ahead_resumes_exactly(filtered, toy_config, tmp_path):
    toy_config.rewards, toy_config.evaluation.data = weighted(lottery), None
    toy_config.group_filter = use(credit.mixed_outcomes) if filtered else None
    toy_config.sample_ahead, toy_config.steps, toy_config.epochs = True, 6, 1 if filtered else 2
    summary = rlx.train(toy_config, tmp_path / "run")
    for toy_config.steps in (0, 1, 4, 6):
        resumed = rlx.train(toy_config, tmp_path / "resumed")
    assert resumed == summary
    assert metrics(tmp_path / "resumed") == metrics(tmp_path / "run")
    both = (toys.load(tmp_path / name)[1] for name in ("run", "resumed"))
    jax.tree.map(np.testing.assert_array_equal, *both)


@pytest.mark.slow
@pytest.mark.parametrize("has_own", [False, True])
def test_samples_drawn_ahead_are_weighed_by_their_importance(
    has_own, toy_config, toy_model, monkeypatch
):
    """Step 2 learns from samples of the first weights: each term gets min(new / old, 2)."""
    calls, gradients = [], Learner.gradients

    def spy(self, params, frozen, batch, *more):
        weights = {name: torch.tensor(x) for name, x in named_tensors(params["params"])}
        grads, found = gradients(self, params, frozen, batch, *more)
        calls.append((weights, batch, {n: np.array(x) for n, x in named_tensors(grads["params"])}))
        return grads, found

    monkeypatch.setattr(Learner, "gradients", spy)
    toy_config.sample_ahead, toy_config.loss.kl.weight = True, 0.1
    toy_config.rewards = weighted(toys.checksum)
    if has_own:  # Not twice.
        toy_config.loss.policy.importance = use(losses.truncated_importance)
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        state, first = job.step(job.init(), 1)
        _, second = job.step(state, 2)
    assert first.metrics["sampler_gap"] < 1e-4 and second.metrics["policy/importance_capped"] > 0

    model, (weights, batch, grads) = toys.torch_model(toy_model), calls[1]
    old = toys.torch_logprobs(model, batch.rollouts).detach()
    model.load_state_dict(weights)
    new, mask = toys.torch_logprobs(model, batch.rollouts), torch.tensor(batch.rollouts.mask)
    advantage = torch.tensor(batch.advantages["total"].values)[..., None]
    each = -advantage * new + 0.1 * ((old - new).exp() - (old - new) - 1)
    each = each * (new - old).exp().clamp(max=2).detach() * mask
    (each.sum(-1) / mask.sum(-1)).mean().backward()
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(grads[name], parameter.grad, atol=2e-5, rtol=1e-3, err_msg=name)


@pytest.mark.slow
def test_the_reference_kl_is_that_of_the_weights_that_sampled(toy_config, tmp_path):
    toy_config.sample_ahead, toy_config.epochs, toy_config.loss.kl.weight = True, 2, 0.1
    toy_config.rewards, toy_config.evaluation.data = weighted(toys.checksum), None
    rlx.train(toy_config, tmp_path / "run")
    first, second, third = (abs(row["reference_kl"]) for row in metrics(tmp_path / "run"))
    assert max(first, second) < 1e-4 < third


def test_refills_are_graded_before_the_batch_ahead(toy_config, tmp_path, monkeypatch):
    positions, start = [], Actor.start_grading

    def noted(actor, prompts, *rest, **options):
        positions.append(prompts.indices[0])
        return start(actor, prompts, *rest, **options)

    monkeypatch.setattr(Actor, "start_grading", noted)
    toy_config.shuffle = False
    toy_config.rewards, toy_config.evaluation.data = weighted(toys.checksum), None
    toy_config.group_filter, toy_config.max_refills = use(refuse_all), 1
    toy_config.sample_ahead, toy_config.steps = True, 2
    rlx.train(toy_config, tmp_path / "run")
    # Step 1 and its refill, then step 2 and its own, of 6 rows.
    assert positions == [0, 4, 2, 8 % 6]


def refuse_all(correctness, scores):
    return np.zeros(len(correctness.values), bool)
