"""The reward-model and preference jobs: batching, backbones, caches, resuming and bad input."""

import contextlib
import json

import jax
import numpy as np
import pytest
import torch
import transformers

import rlx
from rlx import InputError, export, heads, losses, recipes, score, use, verdicts, weighted
from rlx.data import datasets
from rlx.jobs.base import parse_settings
from rlx.jobs.scorers.scorer import Scorer
from tests import pairs, toys
from tests.models.test_encoder import toy as toy_encoder  # noqa: F401 (a fixture)
from tests.pairs import PAIRS

LISTS = [
    {
        "prompt": "one",
        "completions": ["a big apple", "no", "maybe so", "a"],
        "scores": [3, 0, 1, 1],
    },
    {"prompt": "two", "completions": ["it is 2", "aa"], "scores": [0, 2], "weight": 2},
    {"prompt": "why", "completions": ["as a rule", "so", "who knows"], "scores": [2, None, 1]},
    {"prompt": "and", "completions": ["4 or more", "a", "b"], "scores": [0, 2, 1]},
]


@pytest.fixture
def config(toy_model, tmp_path, one_device):
    return pairs.config_for(toy_model, pairs.write(tmp_path / "pairs.jsonl", PAIRS))


def first_gradient(config):
    kind, settings = parse_settings(config)
    with contextlib.ExitStack() as cleanup:
        job = kind(settings, cleanup)
        examples = job.batches.at(0).examples
        count = len(job.scorer.backbone.micro_batches(examples, 4))
        found = job.learner.gradients(job.init().params, examples, {}, jax.random.key(0), 1)
    return count, np.concatenate([np.ravel(x) for x in jax.tree.leaves(found.grads)]), found.metrics


@verdicts.scoring(whole_batch=True)
def spread(verdict, labels):
    exists = verdict.seen.exists
    centred = verdict.rewards - verdict.rewards.mean(where=exists)
    return losses.reward_models.mean_over(centred**2, exists, labels)


@pytest.mark.slow
def test_the_gradient_depends_neither_on_micro_batches_nor_on_the_mesh(toy_model, tmp_path):
    config = pairs.config_for(toy_model, pairs.write(tmp_path / "lists.jsonl", LISTS))
    config.head, config.prompts.max_tokens = use(heads.ensemble, members=2), 24
    config.loss = weighted(losses.bradley_terry, losses.listwise, losses.regression)
    devices = jax.devices()

    def on(count, row_tokens, tensor=1):
        config.compute.row_tokens, config.mesh.tensor = row_tokens, tensor
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax, "devices", lambda *_, **__: devices[:count])
            return first_gradient(config)

    found = [on(1, 128), on(1, 64), on(8, 24, tensor=2)]  # 24 splits the groups.
    assert [count for count, _, _ in found] == [1, 2, 2]
    config.loss.spread = use(spread, weight=5.0)
    coupled = [on(1, 128), on(1, 64)]
    assert not np.allclose(coupled[0][1], found[0][1], atol=1e-3)
    for (_, wanted, metrics), *others in (found, coupled):
        for _, gradient, logs in others:
            np.testing.assert_allclose(gradient, wanted, atol=2e-5)
            assert logs == pytest.approx(metrics, rel=1e-4, abs=1e-6)


def test_a_prompt_is_computed_once(config, tmp_path):
    rlx.train(config, tmp_path / "run")
    # <bos>u:PROMPT<end>a: and REPLY<end>, in which every character is a token.
    once = sum(6 + len(r["prompt"]) + len(r["chosen"]) + len(r["rejected"]) + 2 for r in PAIRS)
    (row,) = rlx.storage.RunFolder(tmp_path / "run").read_metrics()
    assert row["count/tokens"] == once
    assert 128 * (1 - row["time/padding_share"]) == pytest.approx(once + 8)  # And 8 read-outs.


@pytest.mark.slow
@pytest.mark.parametrize("job", ["frozen", "dpo"])
def test_fixed_features_are_computed_once_and_resume_exactly(job, config, tmp_path, monkeypatch):
    if job == "dpo":
        config = pairs.config_for(config.model.name, config.data.path, recipes.preference)
    config.backbone.frozen, config.shuffle, config.batch_size, config.steps = (
        job != "dpo",
        True,
        3,
        8,
    )
    computed, read_fixed = [], Scorer.read_fixed

    def counting(self, examples, size):
        computed.extend(example.prompt for example in examples if example.completions)
        return read_fixed(self, examples, size)

    monkeypatch.setattr(Scorer, "read_fixed", counting)
    rlx.train(config, tmp_path / "run")
    assert len(computed) == len(PAIRS)
    rows = toys.metrics(tmp_path / "run")
    assert rows[-1]["loss"] < 0.8 * rows[0]["loss"]
    for config.steps in (3, 8):
        rlx.train(config, tmp_path / "resumed")
    assert toys.metrics(tmp_path / "resumed") == rows


def test_a_preference_run_is_both_a_policy_and_a_reward(config, toy_model, tmp_path):
    config = pairs.config_for(toy_model, file := config.data.path, recipes.preference)
    config.steps, config.evaluation.data = 3, config.data
    summary = rlx.train(config, tmp_path / "run")
    assert (summary["initial"]["accuracy"], summary["final"]["accuracy"]) == (0.5, 1)
    assert summary["initial"]["loss"] == pytest.approx(np.log(2))
    tokenizer = transformers.AutoTokenizer.from_pretrained(toy_model)

    def logprob(folder):
        prompt, reply = (tokenizer.encode(t)[1:] for t in ("<bos>u:one<end>a:", "no<end>"))
        logits = toys.torch_model(folder)(torch.tensor([prompt + reply])).logits[0]
        return logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(reply)), reply].sum().item()

    ratio = logprob(export(tmp_path / "run", tmp_path / "out")) - logprob(toy_model)
    assert score(str(tmp_path / "run"), file)[0]["rewards"][1] == pytest.approx(ratio, rel=1e-3)

    later = pairs.config_for(tmp_path / "run", file, recipes.preference)
    rlx.train(later, tmp_path / "later")
    config.steps += 1
    rlx.train(config, tmp_path / "run")
    with pytest.raises(InputError, match="no longer holds the weights that were the reference"):
        score(str(tmp_path / "later"), file)


def test_a_reward_model_is_no_policy(config, toy_classifier, tmp_path):
    config.backbone.frozen = True
    rlx.train(config, tmp_path / "run")
    for model in (tmp_path / "run", toy_classifier):
        for job in (recipes.sft, recipes.preference):
            with pytest.raises(InputError, match="is a reward model, and cannot be a policy"):
                rlx.train(pairs.config_for(model, config.data.path, job), tmp_path / "policy")


def test_an_overlong_completion_changes_no_other_score(config, tmp_path):
    config.backbone.frozen, config.head = True, use(heads.preference_embedding, gated=True)
    rlx.train(config, tmp_path / "run")
    groups = (["a", "no", "x" * 1100], ["x" * 1100, "a", "no"], ["a"])
    file = pairs.write(tmp_path / "rows.jsonl", [{"prompt": "1", "completions": g} for g in groups])
    last, first, alone = score(str(tmp_path / "run"), file)
    assert first["reward"] is None and abs(last["reward"]) > 1e-3
    assert first["rewards"][1:] == pytest.approx(last["rewards"][:2], abs=1e-5)
    assert alone["reward"] is None and "only compares" in alone["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "lora", "frozen"])
def test_an_encoder_is_a_backbone(mode, toy_encoder, config, tmp_path):  # noqa: F811
    rows = [{"prompt": p, "chosen": "a cat sat", "rejected": "dogs"} for p in ("a", "a dog sat")]
    config = pairs.config_for(toy_encoder, file := pairs.write(tmp_path / "cats.jsonl", rows))
    config.backbone.frozen, config.model.lora.rank = mode == "frozen", 2 if mode == "lora" else None
    config.steps, config.batch_size, config.prompts.max_tokens = 5, 2, 24
    config.evaluation.data = config.data
    summary = rlx.train(config, tmp_path / "run")
    assert summary["final"]["loss"] < summary["initial"]["loss"]
    rewards = np.array([line["rewards"] for line in score(str(tmp_path / "run"), file)])
    assert (rewards @ [1, -1]).mean() == pytest.approx(summary["final"]["margin"], abs=1e-5)
    if mode == "frozen":
        kind, settings = parse_settings(config)
        scorer = kind(settings, contextlib.ExitStack()).scorer
        ours = scorer.read_fixed([scorer.example(rows[1], ["dogs"])], 1)["hidden"][0, 0]
        ids = transformers.BertTokenizer.from_pretrained(toy_encoder)("a dog sat", "dogs").input_ids
        states = transformers.BertModel.from_pretrained(toy_encoder)(torch.tensor([ids]))[0]
        np.testing.assert_allclose(ours, states[0].mean(0).detach(), atol=1e-5)


def test_pairs_that_truncation_spoils_are_dropped_and_counted(config, tmp_path):
    spoilt = [
        {"prompt": "x" * 40, "chosen": "a", "rejected": "b"},
        {"prompt": "x", "chosen": "y" * 40 + "a", "rejected": "y" * 40 + "b"},
        {"prompt": "x", "chosen": "same", "rejected": "same"},
    ]
    rlx.train(config, tmp_path / "clean")
    config.data.path = pairs.write(tmp_path / "spoilt.jsonl", [*PAIRS[:2], *spoilt, *PAIRS[2:]])
    config.evaluation.data = config.data
    summary = rlx.train(config, tmp_path / "run")
    (clean,), (row,) = toys.metrics(tmp_path / "clean"), toys.metrics(tmp_path / "run")
    assert (row["loss"], row["grad_norm"]) == (clean["loss"], clean["grad_norm"])
    for counts in (summary["counts"], summary["final"]):
        assert (counts["emptied_pairs"], counts["identical_pairs"]) == (1, 2)
    assert summary["final"]["pairs"] == 4

    config.truncate = False
    with pytest.raises(InputError, match=r"spoilt.jsonl.*3.*max_tokens"):
        rlx.train(config, tmp_path / "uncut")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"completions": ["a", "b"], "labels": [1, 2]}, "one of true, 1, false, 0, not 2"),
        ({"chosen": "a", "rejected": "b", "preference": 2}, "from 0 to 1"),
        ({"chosen": "a", "rejected": "b", "margin": "wide"}, "`margin` should be a finite"),
        ({"completions": ["a", "b"], "scores": [1]}, "a list of 2"),
        ({"completions": ["a", "b"], "comparisons": [[0, 2]]}, "places 0 to 1"),
        ({"completion": "a", "label": True}, "The loss needs `chosen`"),
        ({"chosen": "a", "rejected": None}, "null"),
        ({"chosen": "a", "rejected": "b", "label": 0}, "takes no `label`"),
    ],
)
def test_a_bad_label_is_refused_with_its_row(row, message, config, tmp_path):
    config.data.path = pairs.write(tmp_path / "bad.jsonl", [*PAIRS, {"prompt": "x"} | row])
    with pytest.raises(InputError, match=rf"bad.jsonl, line 5.*{message}"):
        rlx.train(config, tmp_path / "run")
    assert not (tmp_path / "run/metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": weighted(losses.kl)}, "no loss on comparisons"),
        ({"loss": weighted(losses.ordinal_pairs)}, "needs a head that gives a distribution"),
        ({"head": use(heads.ordinal, words=("1", "10"))}, "'10', which is 2 tokens"),
        ({"head": use(heads.user_mixture, users=2)}, "line 1.*user"),
        ({"reference": "untrained:tiny"}, "neither the head nor the loss reads it"),
        ({"loss": weighted(losses.kto), "batch_size": 1}, "raise config.batch_size"),
    ],
)
def test_parts_that_do_not_fit_are_refused(changes, message, config, tmp_path):
    for key, value in changes.items():
        config[key] = value
    with pytest.raises(InputError, match=message):
        rlx.train(config, tmp_path / "run")


def test_scoring_reports_a_bad_or_overlong_row_in_its_place(toy_classifier, tmp_path, one_device):
    rows = [{"prompt": "one", "completion": text} for text in ("no", None, "x" * 1100, "no")]
    found = score(str(toy_classifier), pairs.write(tmp_path / "rows.jsonl", rows))
    wanted = {"reward": pytest.approx(pairs.torch_scores(toy_classifier)[0, 1])}
    assert found[0] == found[3] == wanted
    assert found[1]["reward"] is None and "line 2" in found[1]["reason"]
    assert found[2] == {"reward": None, "reason": "it is too long for the model"}


def test_the_human_comparisons_are_split_by_prompt(public_data):
    config = recipes.load(f"pandalm:{public_data}/pandalm/testset-v1.json")
    settings = parse_settings(config)[1]
    train, held_out = (
        [rows[n]["prompt"] for n in range(len(rows))]
        for rows in (settings.data(), settings.evaluation.data())
    )
    assert len({*train, *held_out}) == len(train) + len(held_out)
    assert abs(len(train) - config.steps * config.batch_size) < config.batch_size

    file = public_data / "qa_feedback/dev_feedback.json"
    first = datasets.qa_feedback(str(file), "{question}", held_out=0.0)[0]
    votes = json.loads(file.read_text())[0]["preference"]
    assert [p for _, _, p in first["comparisons"]] == [{0: 0.5, 1: 1, 2: 0}[v] for v in votes]
