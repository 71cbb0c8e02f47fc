"""Lists, batch rewards, balanced gradients and imitation, inside a job."""

import contextlib
import json

import jax
import numpy as np
import pytest
from rlx.experiments.verifiers import armed

import rlx
from rlx import (
    InputError,
    chain,
    credit,
    data,
    evaluate,
    losses,
    recipes,
    rewards,
    score,
    use,
    weighted,
)
from rlx.config import Component
from rlx.jobs.balance import BalanceSettings, balanced_gradient
from rlx.jobs.base import parse_settings
from rlx.jobs.learner import Learner
from rlx.models.policy import ComputeSettings
from rlx.optimizers import adamw
from rlx.rewards import intrinsic
from rlx.rewards.batch import batch_reward
from rlx.storage import RunFolder
from tests import toys
from tests.credit.cases import channel

ROLLOUTS = toys.random_rollouts([5, 3], [[3, 4, 1, 2], [4, 2, 2, 4]])


@rewards.stepwise
def step_lengths(steps):
    return [len(step) for step in steps]


@batch_reward()
def noise(groups):
    return groups.rng().random(groups.rollouts.lengths.shape)


def flat(gradient):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradient.grads)])


def metrics(folder):
    rows = RunFolder(folder).read_metrics()
    return [{k: v for k, v in row.items() if not k.startswith(("time/", "eval/"))} for row in rows]


@pytest.mark.slow
def test_balancing_mixes_the_channels_own_gradients_and_keeps_the_kl_outside(toy_model):
    blueprint, params = toys.load(toy_model)
    terms = {"policy": Component(losses.clipped_surrogate, weight=1.0)}
    terms["kl"] = Component(losses.kl, weight=0.3)
    learner = Learner(blueprint, ComputeSettings(), terms, Component(adamw))
    a, b = np.random.default_rng(0).normal(size=(2, 2, 4))
    rollouts = ROLLOUTS.replace(reference_logprobs=ROLLOUTS.logprobs - 4)
    batch = losses.Batch(
        rollouts, {"a": channel(100 * a), "b": channel(-b, -20.0), "c": channel(0 * b)}, 1
    )

    def alone(values, name):
        own = batch.replace(advantages={"total": channel(values)})
        return flat(learner.gradients(params, {}, own, terms={name: terms[name]}))

    parts, kl = np.stack([alone(100 * a, "policy"), alone(b, "policy")]), alone(b, "kl")
    norms = np.linalg.norm(parts, axis=1)
    settings = BalanceSettings(Component(credit.min_norm), every=2, decay=0.7)

    def balance(step, shares):
        return balanced_gradient(settings, learner, params, {}, batch.replace(step=step), shares)

    found, shares = balance(1, np.zeros(3, np.float32))
    np.testing.assert_allclose(shares, [0.5, 0.5, 0], atol=1e-4)
    np.testing.assert_allclose(flat(found), norms.mean() / 2 * (1 / norms) @ parts + kl, atol=2e-2)
    assert found.metrics["cosine/a/b"] == pytest.approx(
        parts[0] @ parts[1] / norms.prod(), abs=1e-4
    )
    old = np.float32([0.1, 0.9, 0])
    found, shares = balance(2, old)
    np.testing.assert_array_equal(shares, old)
    np.testing.assert_allclose(flat(found), old[:2] @ parts + kl, atol=1e-4)
    np.testing.assert_allclose(balance(3, old)[1], [0.22, 0.78, 0], atol=1e-4)


def test_balancing_one_channel_is_refused(toy_config):
    toy_config.balance.solver = use(credit.min_norm)
    with pytest.raises(InputError, match=r"config.balance needs 2 to 12 channels.*ends with total"):
        parse_settings(toy_config)[1].check()


@pytest.mark.slow
def test_imitation_alone_takes_the_steps_of_sft(toy_config, tmp_path):
    toy_config.evaluation.data, toy_config.loss.policy.weight = None, 0.0
    with pytest.raises(InputError, match=r"config\.loss has no term"):
        parse_settings(toy_config)[1].check()
    toy_config.imitation.targets = use(intrinsic.demonstrations, column="letter")
    sft = recipes.sft()
    for key in ("model", "steps", "batch_size", "optimizer", "compute", "prompts"):
        sft[key] = toy_config[key]
    sft.data = use(data.load, path=toy_config.data.path, columns={"completion": "letter"})
    sft.loss.silent, sft.compare_terms = use(losses.entropy_bonus, weight=1e-9), True
    for name, config in (("rl", toy_config), ("sft", sft)):
        rlx.train(config, tmp_path / name)
    for ours, theirs in zip(metrics(tmp_path / "rl"), metrics(tmp_path / "sft"), strict=True):
        for name in ("loss", "grad_norm"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-3)
        assert 0 < abs(theirs["cosine/cross_entropy/silent"]) < 1


@pytest.mark.slow
def test_all_the_state_resumes_exactly_and_the_run_can_be_evaluated(toy_config, tmp_path):
    config = toy_config
    config.rewards = weighted(toys.letter_share, step_lengths, noise, intrinsic.log_likelihood)
    config.rewards.log_likelihood.model = "policy"
    config.reply.step_end, config.sample_ahead = "[a-m]", True
    config.group_filter, config.max_refills = use(credit.mixed_outcomes), 1
    config.credit = chain(
        use(credit.adaptive_length_penalty, accuracy=0.5, start=1.0, rate=0.3),
        use(armed.adaptive_contrast, channel="noise", start=0.5),
        credit.on_steps,
        credit.center,
    )
    config.balance.update(solver=use(credit.min_norm), every=3, decay=0.5)
    config.steps = 4
    whole = rlx.train(config, tmp_path / "whole")
    for config.steps in (2, 4):
        resumed = rlx.train(config, tmp_path / "resumed")
    np.testing.assert_equal(
        (resumed, metrics(tmp_path / "resumed")), (whole, metrics(tmp_path / "whole"))
    )
    assert len({row["reward/noise"] for row in metrics(tmp_path / "whole")}) == 4

    found = evaluate(str(tmp_path / "whole"), config.data.path, out=str(tmp_path / "eval"))
    assert "reward/noise" in found and "reward/log_likelihood" not in found


def test_a_batch_reward_covers_only_its_sources_and_its_model_is_fingerprinted(
    toy_config, tmp_path
):
    toys.save_model(judge := tmp_path / "judge", seed=1)
    toy_config.data = use(data.mixture, sources=weighted(x=toy_config.data, y=toy_config.data))
    toy_config.rewards.judged = use(intrinsic.log_likelihood, model=str(judge), weight=1.0)
    toy_config.reward_sources, toy_config.evaluation.data = {"judged": ["y"]}, None
    toy_config.batch_size = 6
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        prompts = job.collector.batches.at(0)
        graded, before = (
            job.actor.sample_and_grade(job.model.base, prompts, jax.random.key(0)),
            job.inputs(),
        )
        toys.save_model(judge, seed=2)
        assert kind(settings, cleanup).inputs() != before
    covered = np.array([row["source"] == "y" for row in prompts.rows.values()])
    assert 0 < covered.sum() < 6
    assert (graded.scores["judged"].values < 0).all(1).tolist() == covered.tolist()
    assert graded.scores["judged"].valid.all()


def test_a_list_of_scores_is_graded_and_printed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from rlx import rewards\n"
        "@rewards.itemized\n"
        "def numbers(steps):\n"
        "    steps = [step for step in steps if step]\n"
        "    return 1 if steps == ['!'] else [float(s) if s[0] != '?' else None for s in steps]\n"
    )
    texts = ["1\n\n4", "?\n3", "", "?", "!"]
    (file := tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"completion": t}) for t in texts)
    )
    found = score(f"{tmp_path}/mine.py:numbers", str(file), workers=0)
    assert [row["reward"] for row in found] == [2.5, 3, 0, None, None]
    assert [row["items"]["numbers"] for row in found[:2]] == [[1, 4], [None, 3]]
    assert "is itemized, but returned a int" in found[4]["reason"]
    file.write_text('{"completion": "1", "steps": ["2"]}')
    with pytest.raises(InputError, match="Rename the column"):
        score(f"{tmp_path}/mine.py:numbers", str(file), workers=0)


def test_a_forced_start_is_part_of_the_prompt(toy_config):
    toy_config.reply.start = "so:"
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        assert job.model.chat.decode(job.collector.batches.at(0).tokens[0]).endswith("<end>a:so:")
