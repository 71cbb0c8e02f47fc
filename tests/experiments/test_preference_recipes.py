"""The recipes that learn from comparisons or teachers, on the testbed."""

import pytest

import rlx
from rlx import recipes
from rlx.jobs.base import parse_settings
from tests import pairs


@pytest.mark.slow
def test_rlhf_raises_the_gold_score_through_a_learned_reward_alone(stage_dir, tmp_path):
    config = recipes.load("rlhf")
    config.stage_dir = stage_dir
    assert [name for name, reward in config.rewards.items() if reward.weight] == ["learned"]
    summary = rlx.train(config, tmp_path / "run")
    before, after = summary["initial"], summary["final"]
    assert after["reward/learned"] > before["reward/learned"]
    assert after["reward/quality"] > before["reward/quality"] + 0.01


def test_each_round_of_dpo_starts_from_the_last():
    settings = parse_settings(recipes.load("iterated_dpo"))[1]
    starts = {name: stage.model.name for name, stage in settings.stages.items()}
    assert starts["mine_1"] == starts["prefer_1"] == "stage:sft"
    assert starts["mine_2"] == starts["prefer_2"] == "stage:prefer_1"
    assert settings.stages["mine_1"].data != settings.stages["mine_2"].data


def talk(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.mark.parametrize(
    "layout",
    [
        lambda q: {"prompt": q, "chosen": "yes", "rejected": "no"},
        lambda q: {"prompt": q, "chosen": "no", "rejected": "yes", "preference": 0.2},
        lambda q: {"prompt": q, "completions": ["no", "yes", "maybe"], "scores": [0, 2, 1]},
        lambda q: {"chosen": talk(q, "yes"), "rejected": talk(q, "no"), "messages": talk(q, "yes")},
        lambda q: {
            side: f"\n\nHuman: {q}\n\nAssistant: {reply}"
            for side, reply in (("chosen", "yes"), ("rejected", "no"))
        },
    ],
)
def test_rlhf_on_a_file_imitates_only_the_better_reply(layout, tmp_path):
    empty = {"prompt": "q", "chosen": "", "rejected": "no"}
    file = pairs.write(tmp_path / "pairs.jsonl", [*(layout(f"q{n}") for n in range(20)), empty])
    sft = parse_settings(recipes.load(f"rlhf:{file}"))[1].stages["sft"]
    rows = [part[n] for part in (sft.data(), sft.evaluation.data()) for n in range(len(part))]
    assert [set(row) for row in rows] == [{"prompt", "completion"}] * 20
    assert {row["completion"] for row in rows} == {"yes"}
    assert "yes" not in str([row["prompt"] for row in rows])


def test_a_teacher_is_named_on_the_command_line():
    config = recipes.load("distill:quickstart")
    rlx.config.override(config, {"loss.distillation.teachers": "runs/teacher"})
    assert parse_settings(config)[1].teachers == ["runs/teacher"]
