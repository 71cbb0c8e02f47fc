import json

import numpy as np
import pytest
import torch

import rlx
from rlx import cli, evaluate
from rlx.errors import InputError, RunError
from tests import toys

SMALL = {"sampling.max_tokens": 4, "sampling.group_size": 4, "grading.workers": 0}


def has_letter(completion, letter):
    return float(letter in completion)


def unscorable(completion):
    return None


def test_the_figures_follow_from_the_saved_samples(toy_config, toy_model, tmp_path, capsys):
    reward, out = f"{__file__}:has_letter", tmp_path / "out"
    command = ["eval", str(toy_model), toy_config.data.path, "--reward", reward, "--out", str(out)]
    assert cli.main([*command, "--samples", "4", "--max-tokens", "12"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((out / "summary.json").read_text())

    samples = [json.loads(line) for line in (out / "samples.jsonl").read_text().splitlines()]
    greedy, sampled = samples[:6], samples[6:]
    correct = np.reshape(["a" in sample["completion"] for sample in sampled], (6, 4))
    assert 0 < summary["accuracy"] < summary["pass@4"]
    assert summary["accuracy"] == pytest.approx(correct.mean()) == summary["pass@1"]
    assert summary["pass@4"] == pytest.approx(correct.any(axis=1).mean())
    assert summary["length"] == pytest.approx(np.mean([sample["length"] for sample in sampled]))
    assert summary["greedy_accuracy"] == pytest.approx(np.mean([s["correct"] for s in greedy]))
    low, high = summary["intervals"]["accuracy"]
    assert low < summary["accuracy"] < high

    model, chat = toys.torch_model(toy_model), rlx.data.chat.open_chat(toy_model, [1])
    for sample in greedy:
        prompt = chat.encode(sample["prompt"])
        tokens = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
        assert sample["completion"] == chat.decode(tokens[0, len(prompt) :].tolist())
    assert cli.main(command) == 2  # It would overwrite those results.


@pytest.mark.parametrize("rank", [None, pytest.param(4, marks=pytest.mark.slow)])
def test_a_run_is_evaluated_with_its_own_weights_and_rewards(rank, toy_config, tmp_path):
    toy_config.model.lora.rank = rank
    trained = rlx.train(toy_config, tmp_path / "run")
    summary = evaluate(tmp_path / "run", toy_config.data.path, out=tmp_path / "out")
    assert trained["initial"]["entropy"] != pytest.approx(summary["entropy"])
    for name in ("reward", "entropy", "length"):
        assert summary[name] == pytest.approx(trained["final"][name])


def test_no_accuracy_is_given_if_the_reward_scores_nothing(toy_config, toy_model, tmp_path):
    with pytest.raises(RunError, match="gave no score to 24 of 24"):
        evaluate(toy_model, toy_config.data.path, reward=unscorable, overrides=SMALL)


def test_a_policy_takes_other_column_names_and_writes_only_if_asked(
    toy_config, toy_model, tmp_path, monkeypatch, capsys
):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    file, columns = toy_config.data.path, {"answer": "letter"}
    summary = evaluate(toy_model, file, reward="exact_match", columns=columns, overrides=SMALL)
    assert summary["prompts"] == 6 and not list(empty.iterdir())

    flags = [f"--config.{key}={value}" for key, value in SMALL.items()]
    flags += ["--reward", "exact_match", "--column", "answer=letter"]
    capsys.readouterr()
    assert cli.main(["eval", str(toy_model), file, *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["length"] == summary["length"]
    assert [str(path) for path in empty.glob("runs/eval-*/samples.jsonl")] == [
        printed["samples_file"]
    ]


def test_a_missing_column_is_refused(toy_config, toy_model, tmp_path):
    with pytest.raises(InputError, match=r"line 1.*'answer'"):
        evaluate(str(toy_model), toy_config.data.path, out=str(tmp_path), overrides=SMALL)


def test_a_run_is_not_evaluated_on_its_own_training_rows(toy_config, tmp_path):
    toy_config.data.held_out, toy_config.samples_every = 0.34, 1
    rlx.train(toy_config, tmp_path / "run")
    evaluate(tmp_path / "run", toy_config.data.path, out=tmp_path / "out")

    def rows(pattern):
        lines = [line for f in tmp_path.glob(pattern) for line in f.read_text().splitlines()]
        return {json.loads(line)["row"] for line in lines}

    trained, evaluated = rows("run/samples/[0-9].jsonl"), rows("out/samples.jsonl")
    assert (len(trained), len(evaluated), len(trained | evaluated)) == (4, 2, 6)
