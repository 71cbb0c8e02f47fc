"""Reward models and teachers in RL and in labelling."""

import json

import numpy as np
import pytest
import torch
import transformers

import rlx
from rlx import InputError, data, heads, losses, recipes, score, use, weighted
from rlx.jobs.base import parse_settings
from rlx.rewards import learned
from tests import pairs, toys
from tests.pairs import PAIRS


def lines(file):
    return list(map(json.loads, file.read_text().splitlines()))


def is_even(completion):
    return float(sum(completion.encode()) % 2 == 0)


@pytest.mark.slow
def test_a_reward_model_reads_with_its_own_tokenizer_and_template(toy_config, tmp_path):
    rows = [row | {"letter": "a"} for row in PAIRS]
    scorer = pairs.config_for("untrained:tiny", pairs.write(tmp_path / "pairs.jsonl", rows))
    scorer.backbone.template, scorer.head = "{letter}? {prompt}", use(heads.ensemble)
    toy_config.stages.rm, toy_config.steps = scorer, 1
    toy_config.rewards = weighted(
        mean=use(learned.reward_model, model="stage:rm"),
        wary=use(learned.reward_model, model="stage:rm", pessimism=2.0, weight=0.0),
        doubt=use(learned.uncertainty, model="stage:rm", weight=0.0),
    )
    summary = rlx.train(toy_config, tmp_path / "run")
    assert "accuracy" not in summary["final"]  # A learned reward verifies nothing.

    samples, (run,) = (
        lines(tmp_path / "run/samples/1.jsonl"),
        (tmp_path / "run/stages").glob("rm-*/"),
    )
    rows = [
        {k: sample[k] for k in ("prompt", "completion")} | {"letter": "a"} for sample in samples
    ]
    alone = [
        line["reward"] for line in score(str(run), pairs.write(tmp_path / "again.jsonl", rows))
    ]
    mean, wary, doubt = (
        np.array([s["rewards"][k] for s in samples]) for k in ("mean", "wary", "doubt")
    )
    np.testing.assert_allclose(mean, alone, atol=1e-5)
    np.testing.assert_allclose(wary, mean - 2 * np.sqrt(doubt), atol=1e-5)
    assert np.ptp(mean) > 0.01 and doubt.max() > 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "lora"])
def test_a_reward_model_learns_online_and_resumes_exactly(
    mode, toy_config, toy_classifier, tmp_path
):
    toy_config.online.judge = own = recipes.online(str(toy_classifier))
    own.optimizer.learning_rate, own.lora.rank = 1e-2, 2 if mode == "lora" else None
    toy_config.rewards = weighted(
        truth=use(is_even, weight=0.0),
        live=use(learned.reward_model, model="online:judge"),
        start=use(learned.reward_model, model=str(toy_classifier), weight=0.0),
    )
    toy_config.steps, toy_config.compute.row_tokens, toy_config.compute.pad_rows = 4, 64, True
    summary = rlx.train(toy_config, tmp_path / "run")
    rows = toys.metrics(tmp_path / "run")
    assert rows[0]["reward/live"] == pytest.approx(rows[0]["reward/start"], abs=1e-5)
    assert abs(rows[-1]["reward/live"] - rows[-1]["reward/start"]) > 0.01
    assert sum("online/judge/loss" in row for row in rows) >= 3
    for toy_config.steps in (2, 4):
        resumed = rlx.train(toy_config, tmp_path / "resumed")
    assert resumed["final"] == summary["final"]
    assert [r for r in toys.metrics(tmp_path / "resumed") if r["step"] > 2] == rows[2:]


def test_misnamed_models_are_refused(toy_config, toy_model, toy_classifier, tmp_path):
    for name, message in ((toy_model, "is no reward model"), ("online:x", "config.online lacks")):
        toy_config.rewards.learned = use(learned.reward_model, model=str(name), weight=1.0)
        with pytest.raises(InputError, match=message):
            rlx.train(toy_config, tmp_path / "run")
    toy_config.online.y = recipes.online(str(toy_classifier))
    with pytest.raises(InputError, match="No reward reads online:y"):
        parse_settings(toy_config)[1].check()


def test_labelling_scores_given_completions_of_any_number(toy_config, toy_classifier, tmp_path):
    rows = [*PAIRS[:3], {"prompt": "and four", "completion": "a"}]
    config = recipes.like(toy_config, recipes.labelling(), "grading")
    config.data, config.steps = use(data.load, path=pairs.write(tmp_path / "in.jsonl", rows)), 2
    config.rewards = weighted(
        use(learned.reward_model, model=str(toy_classifier), weight=2.0), is_even
    )
    rlx.train(config, tmp_path / "run")
    found = [row for file in sorted((tmp_path / "run/data").iterdir()) for row in lines(file)]
    for before, after, scores in zip(rows, found, pairs.torch_scores(toy_classifier), strict=True):
        texts = [text for name, text in before.items() if name != "prompt"]
        assert before.items() <= after.items()
        wanted = [2 * x + is_even(text) for x, text in zip(scores, texts, strict=False)]
        assert after["scores"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_distillation_is_the_teachers_divergence_on_the_students_samples(toy_config, tmp_path):
    teachers = [toys.save_model(tmp_path / f"teacher{n}", seed=n) for n in (1, 2)]
    names = tuple(str(tmp_path / f"teacher{n}") for n in (1, 2))
    toy_config.loss = weighted(use(losses.distillation, teachers=names))
    toy_config.rewards.far = use(learned.teacher_divergence, teachers=names, weight=0.0)
    toy_config.steps, toy_config.evaluation.data = 6, None
    rlx.train(toy_config, tmp_path / "run")

    student = toys.torch_model(toy_config.model.name)
    tokenizer, each = transformers.AutoTokenizer.from_pretrained(names[0]), []
    for sample in lines(tmp_path / "run/samples/1.jsonl"):
        prompt = tokenizer.encode(f"u:{sample['prompt']}<end>a:")
        reply = tokenizer.convert_tokens_to_ids([t.replace(" ", "Ġ") for t in sample["tokens"]])
        tokens = torch.tensor([prompt + reply])
        s, *t = (
            m(tokens).logits[0, len(prompt) - 1 : -1].softmax(-1) for m in (student, *teachers)
        )
        each.append((s * (2 * s / sum(t)).log()).sum(-1).detach().numpy())
        assert sample["rewards"]["far"] == pytest.approx(each[-1].mean(), rel=1e-3)
    rows = toys.metrics(tmp_path / "run")
    assert rows[0]["loss"] == pytest.approx(np.concatenate(each).mean(), rel=1e-4)
    assert rows[-1]["loss"] < 0.7 * rows[0]["loss"]


@pytest.mark.slow
def test_a_guide_writes_the_last_samples_of_each_group(toy_config, tmp_path):
    toy_config.steps, toy_config.evaluation.data = 1, None
    toys.save_model(tmp_path / "other", seed=1)
    found = []
    for n, toy_config.guide.model in enumerate(["reference", str(tmp_path / "other")]):
        rlx.train(toy_config, tmp_path / f"run{n}")
        found.append([s["tokens"] for s in lines(tmp_path / f"run{n}/samples/1.jsonl")])
    assert [a == b for a, b in zip(*found, strict=True)] == [True, True, True, False] * 2
