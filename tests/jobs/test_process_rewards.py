"""From step labels to a process reward model, and from that to RL."""

import json
import logging

import numpy as np
import pytest
import torch
import transformers

import rlx
from rlx import (
    InputError,
    chain,
    credit,
    data,
    export,
    heads,
    losses,
    recipes,
    rewards,
    score,
    use,
    weighted,
)
from rlx.data.chat import open_chat
from rlx.rewards import learned, process
from rlx.rewards.batch import batch_reward
from rlx.storage import RunFolder
from tests import pairs, toys

ROWS = [
    {"prompt": "one", "steps": ["a b", "", "no"], "label": 2, "final_answer_correct": False},
    {"prompt": "one", "steps": ["abc 12"], "label": -1, "final_answer_correct": True},
    {"prompt": "why", "steps": ["so", "a", "it is"], "label": 0, "final_answer_correct": False},
    {
        "prompt": "two",
        "completions": ["aa ", "2"],
        "labels": [True, True],
        "final_answer_correct": 1,
    },
]
LABELS = [[1, 1, 0], [1], [0], [1, 1]]


def prm_config(model, folder, rows=ROWS):
    file = pairs.write(folder / "steps.jsonl", rows)
    config = pairs.config_for(model, file, recipes.process_reward_model)
    config.backbone.separator, config.evaluation.data = ":", config.data
    return config


def samples(run, name):
    return [json.loads(x) for x in (run / "samples" / f"{name}.jsonl").read_text().splitlines()]


def tokens_and_ends(folder, row, separator=":"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    turn = [{"role": "user", "content": row["prompt"]}]
    tokens = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)
    ends = [len(tokens)]
    for step in row.get("steps") or row["completions"]:
        tokens += tokenizer.encode(step.rstrip() + separator, add_special_tokens=False)
        ends.append(len(tokens))
    return torch.tensor([tokens]), np.array(ends)


def test_scores_loss_and_gradient_are_those_of_a_token_classifier(toy_model, one_device, tmp_path):
    config = prm_config(toy_model, tmp_path)
    config.steps = 0
    rlx.train(config, run := tmp_path / "run")
    folder = export(run, tmp_path / "exported")
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder).eval()
    loss, chances = 0, []
    for row, labels in zip(ROWS, LABELS, strict=True):
        tokens, ends = tokens_and_ends(folder, row)
        targets = torch.full_like(tokens, -100)
        targets[0, ends[1 : len(labels) + 1] - 1] = torch.tensor(labels)
        output = model(tokens, labels=targets)
        loss += output.loss * len(labels) / 7
        chances.append(output.logits.softmax(-1)[0, ends[1:] - 1, 1].tolist())
    loss.backward()
    gradients = [p.grad for p in model.model.parameters()] + [model.score.weight.grad[1]]

    scored = score(str(run), config.data.path)
    for record, result, expected in zip(samples(run, "initial"), scored, chances, strict=True):
        assert record["step_scores"]["model"] == pytest.approx(expected, abs=1e-5)
        assert result["step_scores"] == pytest.approx(expected, abs=1e-5)
        assert result["reward"] == min(result["step_scores"])
    config.steps, config.compute.row_tokens = 1, 32  # In several micro-batches.
    rlx.train(config, tmp_path / "trained")
    (step,) = toys.metrics(tmp_path / "trained")
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert step["grad_norm"] == pytest.approx(
        sum(g.square().sum().item() for g in gradients) ** 0.5, 1e-3
    )


def test_first_errors_are_learned_and_steps_that_do_not_fit_are_missed(
    toy_model, one_device, tmp_path
):
    long = {"prompt": "why", "steps": ["a"] * 40 + ["no"], "label": 40}
    config = prm_config(toy_model, tmp_path, [*ROWS, long])
    config.steps, config.batch_size, config.evaluation.by = 25, 5, "prompt"
    final = rlx.train(config, tmp_path / "run")["final"]
    assert (final["truncated"], final["flawed"], final["sound"]) == (1, 3, 2)
    assert (final["flawed_accuracy"], final["sound_accuracy"]) == (pytest.approx(2 / 3), 1)
    assert final["f1"] == pytest.approx(0.8)
    assert (final["f1/one"], final["f1_blind/one"], final["flawed_accuracy/why"]) == (1, 0.5, 0.5)
    assert (final["best_of_n"], final["random_choice"], final["choices"]) == (1, 0.5, 1)
    guess_flawed, guess_sound = (1 / 4 + 1 / 4 + 1 / 42) / 3, (1 / 2 + 1 / 3) / 2
    assert final["f1_random"] == pytest.approx(2 / (1 / guess_flawed + 1 / guess_sound))
    mixes = np.linspace(0.01, 0.99, 999)
    assert final["f1_blind"] == pytest.approx((2 / (3 / (1 - mixes) + 1 / mixes)).max(), 1e-4)
    config.truncate = False
    with pytest.raises(InputError, match=r"line 5: The conversation has \d+ tokens"):
        rlx.train(config, tmp_path / "whole")


@batch_reward("token")
def saved_tokens(groups):
    SEEN[:] = [groups.rollouts]
    return np.zeros(groups.rollouts.mask.shape)


SEEN = []


@pytest.mark.slow
def test_an_implicit_model_scores_steps_and_tokens_by_its_log_ratio(
    toy_config, toy_model, tmp_path
):
    config = prm_config(toy_model, tmp_path)
    config.head, config.steps = use(heads.log_ratio, beta=0.05), 3
    config.loss = weighted(losses.outcome_cross_entropy)
    rlx.train(config, run := tmp_path / "prm")
    first, _, last = toys.metrics(run)
    assert first["loss"] == pytest.approx(np.log(2), 1e-4) and last["loss"] < 0.6
    models = [toys.torch_model(folder) for folder in (export(run, tmp_path / "hf"), toy_model)]
    for row, record in zip(ROWS, samples(run, "final"), strict=True):
        tokens, ends = tokens_and_ends(toy_model, row)
        new, old = (m(tokens).logits[0, :-1].log_softmax(-1) for m in models)
        totals = (new - old).gather(1, tokens[0, 1:, None]).cumsum(0)[ends - 2, 0]
        expected = (0.05 * totals.diff()).sigmoid().tolist()
        assert record["step_scores"]["model"] == pytest.approx(expected, abs=1e-4)

    toy_config.rewards.implicit = use(process.implicit_reward, model=str(run), weight=1.0)
    toy_config.rewards.seen = use(saved_tokens, weight=0.0)
    toy_config.steps, toy_config.evaluation.data, toy_config.sampling.temperature = 1, None, 0.7
    rlx.train(toy_config, tmp_path / "rl")
    new, old = (toys.torch_logprobs(model, SEEN[0]).sum(-1).mean().item() for model in models)
    found = toys.metrics(tmp_path / "rl")[0]["reward/implicit"]
    assert found == pytest.approx(0.05 * (new - old), abs=1e-4)


@pytest.fixture(scope="module")
def byte_prm(tmp_path_factory):
    """It has another tokenizer than the toy policy."""
    folder = tmp_path_factory.mktemp("byte_prm")
    config = prm_config("untrained:tiny", folder)
    config.prompts.max_tokens, config.mesh.fsdp, config.mesh.data = 64, 2, 4
    rlx.train(config, folder / "run")
    return folder / "run"


@pytest.mark.slow
def test_scores_from_another_tokenizer_land_on_the_sampled_tokens(byte_prm, toy_config, tmp_path):
    toy_config.rewards = weighted(prm=use(process.process_reward, model=str(byte_prm)))
    toy_config.reply.step_end, toy_config.sampling.max_tokens = "[a-h]", 8
    toy_config.credit, toy_config.steps, toy_config.evaluation.data = (
        chain(credit.on_steps),
        1,
        None,
    )
    rlx.train(toy_config, tmp_path / "rl")
    records = samples(tmp_path / "rl", 1)
    assert max(len(record["steps"]) for record in records) > 2
    rows = [{"prompt": record["prompt"], "steps": record["steps"]} for record in records]
    alone = score(str(byte_prm), pairs.write(tmp_path / "alone.jsonl", rows))
    for record, result in zip(records, alone, strict=True):
        scores = record["step_scores"]["prm"]
        assert scores == pytest.approx(result["step_scores"], abs=1e-5)
        of_letter = np.repeat(scores, [len(step) for step in record["steps"]])
        start = 0
        for token, advantage in zip(record["tokens"], record["token_advantages"], strict=True):
            middle = min(start + len(token) // 2, len(of_letter) - 1)
            assert advantage == pytest.approx(of_letter[middle] if len(of_letter) else scores[0])
            start += len(token)


def test_a_whole_completion_is_scored_at_a_given_delimiter(byte_prm, tmp_path):
    rows = [
        {"prompt": "q", "steps": ["a;", "b"]},
        {"prompt": "q", "steps": None, "completion": "a;b"},
    ]
    listed, whole = score(
        str(byte_prm), pairs.write(tmp_path / "x.jsonl", rows), options={"step_end": ";"}
    )
    assert whole["step_scores"] == pytest.approx(listed["step_scores"], abs=1e-5)


def test_a_model_of_the_wrong_kind_is_refused(byte_prm, toy_classifier, toy_config, tmp_path):
    for n, (reward, model, cause) in enumerate(
        [
            (learned.reward_model, byte_prm, "scores steps"),
            (process.process_reward, toy_classifier, "scores whole completions"),
            (process.implicit_reward, byte_prm, "needs heads.log_ratio"),
            (process.step_uncertainty, byte_prm, "states no doubt"),
        ]
    ):
        toy_config.rewards.model = use(reward, model=str(model), weight=0.0)
        with pytest.raises(InputError, match=f"Reward 'model': .*{cause}"):
            rlx.train(toy_config, tmp_path / str(n))


def test_losses_of_the_wrong_kind_are_refused(toy_model, tmp_path):
    config, plain = prm_config(toy_model, tmp_path), pairs.config_for(toy_model, "-")
    config.loss, plain.loss = weighted(losses.bradley_terry), weighted(losses.q_ranking)
    for job, cause in ((config, "compares completions"), (plain, "is a loss on steps")):
        with pytest.raises(InputError, match=cause):
            rlx.train(job, tmp_path / "run")


@rewards.stepwise
def one_too_many(steps):
    return [0.0] * (len(steps) + 1)


@batch_reward("step")
def one_too_few(groups):
    return [[[0.0] * len(sample.steps[1:]) for sample in group] for group in groups.samples]


@pytest.mark.slow
@pytest.mark.parametrize(("reward", "workers"), [(one_too_many, 1), (one_too_few, 0)])
def test_a_wrong_count_of_step_scores_names_the_reward(reward, workers, toy_config, tmp_path):
    toy_config.rewards.miscounts, toy_config.grading.workers = use(reward, weight=0.0), workers
    with pytest.raises(
        InputError, match=r"Reward 'miscounts' gave \d step scores for a reply of 1"
    ):
        rlx.train(toy_config, tmp_path / "run")


def is_even(completion):
    return float(sum(completion.encode()) % 2 == 0)


@pytest.mark.slow
def test_an_online_implicit_model_on_trees_resumes_exactly(toy_config, toy_model, tmp_path):
    toy_config.online.prm = own = recipes.online(str(toy_model))
    own.head, own.loss = use(heads.log_ratio, beta=0.05), weighted(losses.binary)
    own.optimizer.learning_rate = 1e-2
    toy_config.rewards = weighted(is_even, prm=use(process.implicit_reward, model="online:prm"))
    toy_config.credit = chain(use(credit.against_siblings, channels=["is_even"]), credit.kl_penalty)
    toy_config.tree.branches, toy_config.tree.tokens, toy_config.sample_ahead = (2, 2), 2, True
    toy_config.compute.row_tokens, toy_config.compute.pad_rows = 64, True
    toy_config.loss.kl.weight, toy_config.evaluation.data = 0.1, None
    with pytest.raises(InputError, match=r"config.loss.policy needs average='tokens'"):
        rlx.train(toy_config, tmp_path / "run")
    toy_config.loss.policy.average = toy_config.loss.kl.average = "tokens"
    rlx.train(toy_config, tmp_path / "run")
    rows = toys.metrics(tmp_path / "run")
    assert rows[0]["reward/prm"] == 0 != rows[-1]["reward/prm"]
    assert rows[0]["sampler_gap"] < 1e-4 and abs(rows[0]["reference_kl"]) < 1e-4
    assert rows[0]["count/sampled_tokens"] <= 2 * (2 * 2 + 4 * 2) < rows[0]["length"] * 8
    for toy_config.steps in (1, 3):
        rlx.train(toy_config, tmp_path / "resumed")
    assert toys.metrics(tmp_path / "resumed")[1:] == rows[1:]


def has_z_or_none(completion):
    return None if "q" in completion else float("z" in completion)


def labelling(toy_config):
    config = recipes.like(toy_config, recipes.step_labelling(), "data", "sampling", "grading")
    config.rewards, config.reply.step_end = weighted(has_z_or_none), "[+:]"
    config.sampling.max_tokens, config.batch_size = 8, 2
    return config


def written(run):
    return list(data.load(f"{run}/data/*.jsonl"))


def test_step_labels_estimate_the_chance_of_success(toy_config, toy_model, tmp_path):
    config, texts = labelling(toy_config), ["defgh+i", "defgh+z", "z+d:e", "q+z", ""]
    file = pairs.write(tmp_path / "given.jsonl", [{"prompt": "one", "completions": texts}])
    config.data, config.sample, config.continuations = use(data.load, path=file), False, 1000
    summary = rlx.train(config, tmp_path / "run")
    wrong, right, sure, unscored, empty = written(tmp_path / "run")
    assert summary["counts"]["prefixes"] == 4 and wrong["successes"][0] == right["successes"][0]
    assert (wrong["labels"][1], right["labels"][1], sure["labels"]) == (0, 1, [1, 1, 1])
    assert (unscored["labels"], unscored["trials"]) == ([None, None], [0, 0])
    assert (empty["steps"], empty["labels"], empty["final_answer_correct"]) == ([""], [0], False)

    # Two tokens are left after the first step, so every continuation can be listed.
    chat, model = open_chat(toy_model, [0, 1]), toys.torch_model(toy_model)
    start = chat.encode("one") + chat.encode_part("defgh+")
    chances = model(torch.tensor([[*start, t] for t in range(48)])).logits.softmax(-1).detach()
    joint = (chances[0, -2, :, None] * chances[:, -1]).numpy()
    marks = [
        [has_z_or_none(chat.decode([a] if a < 2 else [a, b])) for b in range(48)] for a in range(48)
    ]
    marks = np.array(marks, float)
    exact = np.nansum(joint * marks) / joint[~np.isnan(marks)].sum()
    assert exact > 0.01
    assert wrong["labels"][0] == pytest.approx(exact, abs=4 * (exact / 1000) ** 0.5)

    config.sampling.max_tokens = 7
    with pytest.raises(InputError, match="A completion has 8 tokens"):
        rlx.train(config, tmp_path / "short")


@pytest.mark.slow
def test_labelling_resumes_and_its_file_trains_a_model(
    toy_config, toy_model, tmp_path, monkeypatch, caplog
):
    config = labelling(toy_config)
    config.steps, config.reply.step_end, config.continuations = 3, "[a-m]", 4
    rlx.train(config, tmp_path / "whole")
    kind = rlx.config.resolve(config.job)
    step = kind.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(kind, "step", lambda job, state, n: step(job, state, n) if n < 3 else 1 / 0)
        rlx.train(config, tmp_path / "resumed")
    assert len(written(tmp_path / "resumed")) == 16
    with caplog.at_level(logging.INFO, "rlx"):
        rlx.train(config, tmp_path / "resumed")
    assert "Resum" in caplog.text
    rows = written(tmp_path / "whole")
    assert written(tmp_path / "resumed") == rows

    prm = prm_config(toy_model, tmp_path, rows)
    prm.head, prm.loss, prm.steps = use(heads.beta), weighted(losses.beta_binomial), 10
    summary = rlx.train(prm, RunFolder(tmp_path / "prm"))
    assert summary["final"]["loss"] < 0.8 * summary["initial"]["loss"]
