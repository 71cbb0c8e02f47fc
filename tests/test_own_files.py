"""Training on one's own file, model and rewards, without writing a config."""

import contextlib
import json
import logging
import re
import sys
from pathlib import Path

import pytest

import rlx
from rlx import chain, cli, credit, data, envs, recipes, rewards, use, weighted
from rlx.cli import shorthands
from rlx.config import Component, dump, override, resolve
from rlx.jobs.base import parse_settings
from rlx.run import runtime
from rlx.run.held_out import check_held_out
from tests import toys

SMALL = ["--config.steps=1", "--config.grading.workers=0", "--config.sampling.max_tokens=4"]


@pytest.fixture
def study(tmp_path, monkeypatch, one_device):
    lines = ["Task Text,Wanted", *(f"{n}+1,a" for n in range(20))]
    (tmp_path / "tasks.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "mine.py").write_text(
        "def letters(completion, letter):\n    return completion.count(letter) / 4\n"
    )
    monkeypatch.chdir(tmp_path)


def test_one_command_trains_on_a_csv_with_ones_own_reward(study, toy_model):
    flags = [f"--model={toy_model}", "--template={task text}=", "--column=letter=Wanted"]
    flags += [
        "--reward=mine.py:letters",
        "--reward=ends=finished",
        "--config.rewards.ends.weight=0",
    ]
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags, *SMALL]) == 0
    (step,) = toys.metrics("run")
    assert step["reward"] == step["reward/letters"] > 0 and "reward/ends" in step
    with open("run/samples/final.jsonl") as samples:
        held_out = {json.loads(line)["prompt"] for line in samples}
    assert len(held_out) == 2 and all(prompt.endswith("+1=") for prompt in held_out)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train tasks.csv", "rl:tasks.csv for GRPO"),
        ("train gopo:tasks.csv", "rl:tasks.csv for GRPO"),
        ("train quickstart:tasks.csv", "use rl:FILE"),
        ("train zzzz", "See `rlx list`"),
        ("train tiny --config.data.path=tasks.csv", "rl:FILE does"),
        ("train tiny --config.rewards=mine.py:letters", "pass --reward"),
        ("train tiny --config.rewards.mine=mine.py:letters", "pass --reward"),
        ("train tiny --template={text}", "needs a recipe that reads a file"),
        ("train sft:tasks.csv --reward=math", "needs a recipe that has rewards"),
        ("train tiny --reward=math --reward=math", "Two rewards are called 'math'"),
        ("sweep stepgrpo --reward=math", "undo how the arms differ"),
        ("train rl:tasks.csv --config.data.template={wanted}{id}", "no column 'id'"),
        ("train rl:tasks.csv --config.data.template={task_text}", "In config.evaluation.data"),
        ("train rl:tasks.csv --template={task_text} --config.data.held_out=0.05", "1 held-out row"),
        (
            "train rl:tasks.csv --template={task_text} --config.data.template={task_text}{wanted}",
            "different `template`, so the run would train on 2 held-out row",
        ),
    ],
)
def test_a_first_guess_is_shown_the_way(study, capsys, command, message):
    words = [word.replace("task_text", "task text") for word in command.split()]
    assert cli.main([*words, "--workdir=run"]) == 2
    assert message in capsys.readouterr().err


def test_a_model_and_columns_reach_every_stage():
    config = recipes.load("rlhf:pairs.csv", model="mine/model", columns={"chosen": "good"})
    sft = config.stages.sft
    assert (sft.model.name, config.model.name) == ("mine/model", "stage:sft")
    sources = (config.data, config.evaluation.data, sft.data.source, sft.evaluation.data.source)
    assert all(source.columns.chosen == "good" for source in sources)


def test_a_reward_reaches_the_stages_that_pay_as_the_last_job_does():
    config = recipes.load("rejection_sampling")
    shorthands.pay([config], ["finished"])
    paying = [job for job in (config, *config.stages.values()) if "rewards" in job]
    assert [list(job.rewards) for job in paying] == [["finished"]] * 3


def test_a_teacher_is_not_taken_for_the_starting_model():
    plain, changed = (recipes.load("distill:gsm8k", model=name) for name in (None, "mine/model"))
    assert changed.model.name == "mine/model"
    changed.model.name = plain.model.name
    assert changed == plain


def test_every_arm_of_a_sweep_is_adapted():
    arms = recipes.load_sweep("gopo:rl:qa.csv", model="mine/model", template="{q}").arms.values()
    found = [(arm.model.name, arm.data.template, arm.evaluation.data.template) for arm in arms]
    assert found == [("mine/model", "{q}", "{q}")] * 2


@pytest.mark.slow
def test_a_reward_model_is_named_like_any_reward(study, toy_model, toy_classifier):
    flags = [f"--model={toy_model}", "--template={task text}", f"--reward={toy_classifier}"]
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags, *SMALL]) == 0
    assert rlx.read_run("run")["metrics"][0]["reward/learned"] != 0


def warnings_of(config, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlx"), "propagate", True)
    caplog.clear()
    check_held_out(dump(parse_settings(config)[1]))
    return caplog.text


def test_held_out_data_that_was_left_behind_is_pointed_out(caplog, monkeypatch):
    config = recipes.load("tiny")
    assert not warnings_of(config, caplog, monkeypatch)
    config.data = use(data.load, path="qa.csv")
    assert "those of the generated task rlx.testbed:sums" in warnings_of(
        config, caplog, monkeypatch
    )

    config.data = use(toys.metrics)  # Any function of the user's.
    assert "generated task" in warnings_of(config, caplog, monkeypatch)

    config = recipes.load("rl:qa.csv", template="{q}")
    assert not warnings_of(config, caplog, monkeypatch)
    config.data.template = "Think. {q}"
    assert "with a different `template`" in warnings_of(config, caplog, monkeypatch)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train reward_model:prefs.csv", "--column prompt=NAME, or build it with --template"),
        ("train reward_model:prefs.csv --column=prompt=customer_message", "--column chosen=NAME"),
    ],
)
def test_headings_of_ones_own_are_not_guessed_at(study, toy_model, capsys, command, message):
    write_pairs()
    assert cli.main([*command.split(), f"--model={toy_model}", "--workdir=run"]) == 2
    error = capsys.readouterr().err
    assert message in error and "{good reply}" not in error


def write_pairs():
    lines = ["Customer Message,Good Reply,Bad Reply", *(f"q{n},abc abc {n},z" for n in range(20))]
    Path("prefs.csv").write_text("\n".join(lines))


@pytest.fixture
def said(caplog, monkeypatch):
    runtime.prepare()
    monkeypatch.setattr(logging.getLogger("rlx"), "propagate", True)
    return caplog


@pytest.mark.slow
def test_a_reward_model_remembers_the_headings_it_was_trained_on(study, toy_model, said):
    write_pairs()
    columns = {"chosen": "good_reply", "rejected": "Bad Reply"}
    config = recipes.load(
        "reward_model:prefs.csv",
        model=str(toy_model),
        template="{customer_message}",
        columns=columns,
    )
    config.steps = 1
    final = rlx.train(config, "rm")["final"]
    assert final["pairs"] == 2 and final["accuracy_high"] - final["accuracy_low"] > 0.6
    assert "The held-out part has only 2 row(s)" in said.text

    spelt_out = rlx.score("rm", "prefs.csv", columns=columns, template="{customer message}")
    assert rlx.score("rm", "prefs.csv") == spelt_out
    assert rlx.evaluate_reward("rm", "prefs.csv")["rows"] == 20
    assert rlx.audit("rm", "prefs.csv", limit=2)["rows"] == 2
    usual = [{"prompt": "q0", "chosen": "abc abc 0", "rejected": "z"}]
    assert rlx.score("rm", usual)[0]["rewards"] == pytest.approx(spelt_out[0]["rewards"], abs=1e-5)
    with pytest.raises(rlx.InputError, match=r"needs a `prompt`.*--column prompt=NAME"):
        rlx.audit("rm", [{"ask": "q", "completion": "a"}])


@pytest.mark.slow
def test_a_process_reward_model_is_named_like_any_reward(study, toy_model, said):
    rows = ({"prompt": f"q{n}", "steps": ["a", "b"], "label": 1} for n in range(20))
    Path("steps.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = f"--model={toy_model}"
    assert cli.main(["train", "prm:steps.jsonl", model, "--workdir=prm", "--config.steps=1"]) == 0
    assert "no `f1`: none of the 2 held-out solutions is known to be sound" in said.text

    flags = [model, "--template={task text}", "--reward=./prm", *SMALL]
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags]) == 0
    (step,) = toys.metrics("run")  # Each reply is a single step, which must count too.
    assert 0 < step["reward/prm"] < 1 and step["grad_norm"] > 0

    config = recipes.load("tiny")
    config.credit = own = chain(use(credit.reduce, how="min"), credit.combine)
    shorthands.pay([config], ["./prm"])
    assert config.credit == own


@pytest.mark.slow
def test_a_run_that_has_nothing_to_learn_from_says_so(study, toy_model, said):
    Path("flat.py").write_text("def never(completion, wanted):\n    return wanted == 1\n")
    flags = [f"--model={toy_model}", "--template={task_text}", "--reward=flat.py:never", *SMALL]
    flags.append("--config.compute.row_tokens=4")  # Shorter than any sequence, so it must grow.
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags]) == 0
    assert re.search("every step of this run, no sample had an advantage.*wanted='a'", said.text)

    assert "has changed" not in said.text
    Path("flat.py").write_text("def never(completion, wanted):\n    return -1\n")
    assert cli.main(["train", "rl:tasks.csv", "--workdir=run", *flags]) == 0
    assert "flat.py:never has changed" in said.text and "already finished" in said.text


def over_no_spread(scores, rollouts):
    return {name: c.replace(values=c.values / 0) for name, c in scores.items()}


@pytest.mark.slow
def test_a_transform_that_gives_nan_and_a_tool_that_is_never_called_are_named(
    study, toy_model, said
):
    config = recipes.load("rl:tasks.csv", model=str(toy_model), template="{task_text}")
    config.rewards, config.credit = [rewards.finished], [credit.combine, over_no_spread]
    config.episodes.environment = use(envs.Tools, tools=[add])
    config.steps, config.sampling.max_tokens, config.grading.workers = 1, 4, 0
    config.evaluation.data, config.batch_size, config.sampling.group_size = None, 1, 2
    rlx.train(config, "run")
    assert "not finite: see over_no_spread in config.credit" in said.text
    assert re.search(r"no tool was called.*two numbers.*\d\+1", said.text)


def test_a_tool_without_types_is_blamed_before_any_row():
    def untyped(a, b):
        return a + b

    with pytest.raises(rlx.InputError, match=r"untyped \(.*test_own_files.py:\d+\) needs a type"):
        envs.Tools({"untyped": Component(untyped)})


def test_none_removes_a_member():
    config = recipes.load("tiny")
    override(config, {"rewards.sound_steps": "None", "credit.standardize": None})
    settings = parse_settings(config)[1]
    assert ([*settings.rewards], [*settings.credit]) == (["correct", "filler"], ["combine"])


def test_a_runs_functions_are_found_or_the_way_is_shown(study, monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder not in ("", ".")])
    Path("beside_the_config.py").write_text("def seven(completion):\n    return 7\n")
    assert resolve("beside_the_config:seven")("") == 7
    with pytest.raises(rlx.InputError, match=r"--reward FILE.py:of_a_script"):
        resolve("__main__:of_a_script")


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def test_the_limit_that_a_refusal_names_fits_every_prompt(study, toy_model):
    config = recipes.load("rl:tasks.csv", model=str(toy_model), template="{task_text}")
    config.rewards, config.grading.workers = weighted(rewards.finished), 0
    config.episodes.environment = use(envs.Tools, tools=[add])
    config.evaluation.data = None

    def survey(limit):
        config.prompts.max_tokens = limit
        job, settings = parse_settings(config)
        with contextlib.ExitStack() as cleanup:
            job(settings, cleanup).survey()

    with pytest.raises(rlx.InputError) as refusal:
        survey(16)
    found = re.search(r"has (\d+) tokens.* (\d+) describe its tools.* to (\d+)", str(refusal.value))
    first, of_tools, needed = map(int, found.groups())
    assert first - of_tools == len("<u:0+1>a:") and "drop" not in str(refusal.value)
    survey(needed)
    with pytest.raises(rlx.InputError, match=f"to {needed}, which fits every row, or pass .*drop"):
        survey(needed - 1)
