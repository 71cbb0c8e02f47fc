"""Reward models against transformers' classifiers, and whole steps against TRL's trainers."""

import datasets
import numpy as np
import pytest
import torch
import trl

import rlx
from rlx import export, losses, recipes, score, use, weighted
from tests import pairs, toys
from tests.models.test_families import FAMILIES
from tests.pairs import PAIRS

pytestmark = pytest.mark.usefixtures("one_device")


def our_scores(model, tmp_path, rows=PAIRS):
    file = pairs.write(tmp_path / "to_score.jsonl", rows)
    return np.array([line["rewards"] for line in score(str(model), file)])


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", "gemma2", "gemma3"])
def test_a_classifier_of_each_family_scores_as_in_transformers(name, tmp_path):
    pairs.save_classifier(folder := tmp_path / "model", FAMILIES[name][0], **FAMILIES[name][1])
    ours = our_scores(folder, tmp_path)
    for side in ("left", "right"):
        np.testing.assert_allclose(ours, pairs.torch_scores(folder, side=side), atol=2e-5)


def test_a_pad_token_that_also_ends_the_reply(toy_classifier, tmp_path):
    pairs.save_classifier(folder := tmp_path / "model", pad_token_id=toys.END_OF_TURN)
    ours = our_scores(folder, tmp_path)
    for side in ("left", "right"):
        np.testing.assert_allclose(ours, pairs.torch_scores(folder, side=side), atol=2e-5)
    assert np.ptp(ours, axis=1).min() > 0.01
    # The weights are the same, so the scores differ only by where they are read.
    assert not np.allclose(ours, our_scores(toy_classifier, tmp_path), atol=0.01)
    np.testing.assert_allclose(our_scores(folder, tmp_path, PAIRS[2:3]), ours[2:3], atol=2e-5)


@pytest.mark.parametrize("rank", [None, 2])
def test_a_trained_model_exports_to_transformers(rank, toy_model, tmp_path):
    config = pairs.config_for(toy_model, pairs.write(tmp_path / "pairs.jsonl", PAIRS))
    config.model.lora.rank, config.steps = rank, 6
    rlx.train(config, tmp_path / "run")
    theirs = pairs.torch_scores(export(tmp_path / "run", tmp_path / "out"))
    np.testing.assert_allclose(our_scores(tmp_path / "run", tmp_path), theirs, atol=5e-5)
    np.testing.assert_allclose(our_scores(tmp_path / "out", tmp_path), theirs, atol=5e-5)
    assert (theirs[:, 0] > theirs[:, 1]).all()


def trls_step(kind, rows, tmp_path, models, **options):
    """The loss, the gradient's norm, the logs, and the rows in the order that it took them."""
    arguments = getattr(trl, f"{kind}Config")(
        **{"output_dir": str(tmp_path / "trl"), "use_cpu": True, "bf16": False},
        **{"gradient_checkpointing": False, "report_to": "none"},
        **{"per_device_train_batch_size": len(rows), "train_sampling_strategy": "sequential"},
        **options,
    )
    dataset = [pairs.as_chat(row) | {"n": n} for n, row in enumerate(rows)]
    trainer = getattr(trl, f"{kind}Trainer")(
        **models, args=arguments, train_dataset=datasets.Dataset.from_list(dataset)
    )
    order = [rows[n] for n in trainer.train_dataset["n"]]
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader())))
    loss.backward()
    grads = [p.grad.ravel() for p in trainer.model.parameters() if p.grad is not None]
    logs = {name: values[0] for name, values in trainer._metrics["train"].items()}
    return {"loss": loss.item(), "grad_norm": torch.cat(grads).norm().item()}, logs, order


def test_bradley_terry_with_margins_and_centring_equals_trls(toy_classifier, tmp_path):
    rows = [row | {"margin": 0.5 * n} for n, row in enumerate(PAIRS)]
    models = {"model": str(toy_classifier)}
    theirs, logs, _ = trls_step("Reward", rows, tmp_path, models, center_rewards_coefficient=0.3)
    config = pairs.config_for(toy_classifier, pairs.write(tmp_path / "pairs.jsonl", rows))
    config.loss.centering = use(losses.centering, weight=0.3)
    rlx.train(config, tmp_path / "run")
    (ours,) = toys.metrics(tmp_path / "run")
    theirs |= {f"preference/{name}": logs[name] for name in ("accuracy", "margin")}
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
    ("term", "kind", "options"),
    [
        (use(losses.dpo, beta=0.3), "DPO", {"beta": 0.3}),
        (use(losses.ipo, beta=0.3), "DPO", {"beta": 0.3, "loss_type": ["ipo"]}),
        (
            use(losses.kto, beta=0.3, bad_weight=1.5),
            "KTO",
            {"beta": 0.3, "undesirable_weight": 1.5},
        ),
    ],
    ids=["dpo", "ipo", "kto"],
)
def test_a_preference_loss_equals_trls(term, kind, options, toy_model, tmp_path):
    # Another reference, since at the start every log-ratio is 0. This one makes KTO's z positive.
    reference = toys.save_model(tmp_path / "reference", seed=1, initializer_range=0.5)
    rows = PAIRS
    if kind == "KTO":
        sides = zip(PAIRS, ["chosen", "rejected", "chosen", "chosen"], strict=True)
        rows = [
            {"prompt": r["prompt"], "completion": r[k], "label": k == "chosen"} for r, k in sides
        ]
    models = {"model": str(toy_model), "ref_model": reference}
    theirs, logs, rows = trls_step(kind, rows, tmp_path, models, **options)

    file = pairs.write(tmp_path / "pairs.jsonl", rows)
    config = pairs.config_for(toy_model, file, recipes.preference)
    config.loss, config.reference = weighted(preference=term), str(tmp_path / "reference")
    rlx.train(config, tmp_path / "run")
    (ours,) = toys.metrics(tmp_path / "run")
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=2e-4)
    if kind == "KTO":
        assert 0 < ours["preference/kl"] == pytest.approx(logs["kl"], rel=1e-4)
