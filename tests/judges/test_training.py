"""Models on the mesh as judges, and the jobs that train them."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
import transformers

import rlx
from rlx import InputError, data, evaluate_reward, judges, losses, recipes, score, use, weighted
from rlx.data.order import stream
from rlx.judges import lessons, parsers
from rlx.rewards import judged
from tests import pairs, toys

LETTERS = use(parsers.Labels, labels=("x", "y", "z"))


def samples(run, name):
    return [json.loads(x) for x in (run / "samples" / f"{name}.jsonl").read_text().splitlines()]


def chat_tokens(folder, *turns, **options):
    messages = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, tokenizer.apply_chat_template(messages, return_dict=False, **options)


def test_the_policys_label_chances_are_those_of_transformers(toy_config, toy_model, tmp_path):
    judge = judges.pointwise(
        "policy", template="{prompt}={reply}", parser=LETTERS, direct=True, soft=True
    )
    toy_config.rewards, toy_config.steps = weighted(judge=use(judged.pointwise, judge=judge)), 0
    rlx.train(toy_config, run := tmp_path / "run")
    model, records = (
        toys.torch_model(toy_model),
        [x for x in samples(run, "initial") if x["completion"].isalnum()],
    )
    assert len(records) > 4
    for record in records:
        question = f"{record['prompt']}={record['completion']}"
        tokenizer, tokens = chat_tokens(toy_model, question, add_generation_prompt=True)
        logits = model(torch.tensor([tokens])).logits[
            0, -1, tokenizer.convert_tokens_to_ids([*"xyz"])
        ]
        wanted = logits.softmax(-1) @ torch.tensor([0, 0.5, 1])
        assert record["reward"] == pytest.approx(wanted.item(), abs=1e-4)


def test_a_trained_judge_beats_its_start_and_is_asked_as_it_was_taught(
    toy_model, one_device, tmp_path
):
    file = pairs.write(tmp_path / "pairs.jsonl", pairs.PAIRS)
    parser = use(parsers.Labels, labels=("y", "x"))
    judge = judges.pairwise(
        "policy", template="{first}+{second}", parser=parser, direct=True, soft=True
    )
    config = pairs.config_for(toy_model, file, recipes.sft)
    config.data = recipes.piped(config.data, lessons.pairs, use(lessons.questions, judge=judge))
    config.steps, config.prompts.linked, config.shuffle = 60, 2, True
    config.optimizer.learning_rate = 3e-3
    rlx.train(config, run := tmp_path / "run")
    found = evaluate_reward(str(run), file)
    assert (found["score"], found["consistency"]) == (1, 1)


def test_linked_rows_are_shuffled_together():
    rows = stream([{"n": n} for n in range(12)], seed=3, linked=2)
    order = [rows.index(position) for position in range(12)]
    assert sorted(order) == [*range(12)] != order
    assert all(a % 2 == 0 and b == a + 1 for a, b in zip(order[::2], order[1::2], strict=True))
    with pytest.raises(InputError, match="linked"):
        stream([{"n": n} for n in range(3)], seed=3, linked=2)


def one_more(groups):
    """One row a step, and one that is too long."""
    row = {"prompt": f"b{groups.replies[0][0]}", "letter": "b"}
    return [row, row | {"prompt": "z" * 99}]


def test_a_queue_trains_on_derived_prompts_and_resumes_exactly(toy_config, tmp_path):
    toy_config.queue.derive, toy_config.queue.capacity = use(one_more), 256
    toy_config.steps, toy_config.evaluation.data = 4, None
    counts = rlx.train(toy_config, whole := tmp_path / "whole")["counts"]
    assert (counts["queue/added"], counts["queue/dropped"]) == (4, 4)
    assert ["queue/loss" in row for row in toys.metrics(whole)] == [False, True, False, True]
    for toy_config.steps in (1, 3, 4):
        rlx.train(toy_config, tmp_path / "parts")
    assert toys.metrics(tmp_path / "parts") == toys.metrics(whole)


@pytest.mark.slow
def test_a_scorer_learns_critiques_and_writes_its_own(toy_model, one_device, tmp_path):
    rows = [row | {"critiques": ["fine", "a bad one"]} for row in pairs.PAIRS]
    config = pairs.config_for(toy_model, pairs.write(tmp_path / "pairs.jsonl", rows))
    config.backbone.critique.request, config.backbone.critique.max_tokens = "why", 4
    config.loss = weighted(losses.bradley_terry, use(losses.critique, weight=1.25))
    config.prompts.max_tokens = 64
    rlx.train(config, run := tmp_path / "run")
    model, means = toys.torch_model(toy_model), []
    for row in rows:
        for side, critique in zip(("chosen", "rejected"), row["critiques"], strict=True):
            turns = (row["prompt"], row[side], "why")
            start = len(chat_tokens(toy_model, *turns, add_generation_prompt=True)[1])
            tokens = torch.tensor(chat_tokens(toy_model, *turns, critique)[1])
            logits = model(tokens[None]).logits[0, start - 1 : -1]
            means.append(torch.nn.functional.cross_entropy(logits, tokens[start:]).item())
    (step,) = toys.metrics(run)
    assert step["loss/critique"] == pytest.approx(np.mean(means), rel=1e-4)
    assert step["loss"] == pytest.approx(
        step["loss/bradley_terry"] + 1.25 * np.mean(means), rel=1e-4
    )
    file = pairs.write(tmp_path / "one.jsonl", [{"prompt": "one", "completion": "no"}])
    assert math.isfinite(score(str(run), file)[0]["reward"])


def test_an_assessment_counts_pairs_and_ties(toy_config, tmp_path):
    rows = [
        {"prompt": "one", "completions": ["aa", "ab", "b"], "scores": [2, 1, 0]},
        {"prompt": "two", "chosen": "b", "rejected": "c"},
        {"prompt": "six", "chosen": "b", "rejected": "a"},
    ]
    config = recipes.like(toy_config, recipes.assessment(), "rewards", "grading", "prompts")
    config.data = use(
        data.load, path=pairs.write(tmp_path / "x.jsonl", [r | {"letter": "a"} for r in rows])
    )
    found = rlx.train(config, tmp_path / "run")["final"]
    assert (found["accuracy"], found["best"]) == pytest.approx((3.5 / 5, 1 / 3))


def test_a_direct_judge_is_told_not_to_think(toy_model, one_device, tmp_path):
    shutil.copytree(toy_model, folder := tmp_path / "thinker")
    file = folder / "chat_template.jinja"
    file.write_text(file.read_text() + "{% if enable_thinking is not false %}hm{% endif %}")
    rows = pairs.write(tmp_path / "one.jsonl", [{"prompt": "one", "completion": "no"}])

    def value(model, **more):
        options = {"direct": "true", "soft": "true", "template": "{reply}", **more}
        (found,) = score(
            f"pointwise:{model}", rows, options={f"judge.{k}": x for k, x in options.items()}
        )
        return found["reward"]

    thinking = value(folder, extra='{"chat_template_kwargs": {"enable_thinking": true}}')
    assert value(folder) == value(toy_model) != thinking
