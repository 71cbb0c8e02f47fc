"""Every experiment is checked by shapes, on its own base and on a real one, and some are run."""

import contextlib
import functools
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from rlx.configs.distill import TEACHER

import rlx
from rlx import data, recipes
from rlx.config import Component, dump
from rlx.config.stages import map_texts, stages_in
from rlx.data import chat
from rlx.jobs.base import parse_settings
from rlx.models.encoder import MINILM, open_encoder
from rlx.storage import RunFolder
from tests import pairs

SHIPPED = recipes.shipped("experiments")


def on_bases(*bases):
    return [n for n in SHIPPED if (recipes.find(n).get_config.__defaults__ or [0])[0] in bases]


REAL_BASES = {
    **dict.fromkeys(SHIPPED, "gsm8k:{}/gsm8k"),
    **dict.fromkeys(on_bases("judge"), "judge:{pairs}"),
    **dict.fromkeys(on_bases("tiny_vlm"), "nlvr:{}/nlvr"),
    **dict.fromkeys(["rere", "flower"], "intents:{}/banking77"),
    **dict.fromkeys(
        ["armed", "corver", "set_distance", "medix_r1"],
        "hotpotqa:{}/hotpotqa/hotpotqa_validate.jsonl",
    ),
    **dict.fromkeys(
        ["think2sql", "contrastive_sql", "reward_sql", "sql_orm", "r3_sql"], "spider:{}/spider_de"
    ),
    **dict.fromkeys(["toolrl", "toolrm"], "bfcl:{}/bfcl"),
    **dict.fromkeys(
        on_bases("tiny_lookup", "tiny_world"), "search_agent:{}/hotpotqa/hotpotqa_validate.jsonl"
    ),
    **dict.fromkeys(["verpo", "prune_then_rank"], "mbpp:{}/mbpp/mbpp.jsonl"),
    "stepcodereasoner": "mbpp_traces:{}/mbpp/mbpp.jsonl",
    "multilingual_prm": "prm:{pairs}",
    "restl": "sft:{pairs}",
    **dict.fromkeys(["capo", "mah_dpo"], "dpo:{pairs}"),
    **dict.fromkeys(["rm_ensemble", "uncertainty_rlhf", "brme", "hybrid_reward"], "rlhf:{pairs}"),
    **dict.fromkeys(
        ["discrete_reward", "accuracy_paradox", "overoptimization", "mrmbench"], "rlhf:{pairs}"
    ),
    **dict.fromkeys(
        [
            *("pal", "gpm", "oprm", "bnrm", "ebrm", "sarm", "meta_rm", "hidden_state_rm", "crome"),
            *("rbs", "charm", "skywork_reward", "polar", "dpo_implicit_rm", "activation_rm"),
            *("rewardbench", "rewardbench_2", "rm_regret", "rm_shift"),
        ],
        "reward_model:{pairs}",
    ),
}
TABULAR = ("goodhart_stopping", "starc", "lucid")  # They have no model.
STEPS = {  # These act only on something that two steps do not bring about.
    "asrr": 12,  # A group in which every answer is correct.
    "g_ra": 12,  # An episode that ends without an answer.
}
WHOLE_STAGES = (
    "accuracy_paradox",  # Its arms differ only in how long a stage trains.
    *("lora_judge", "p_check", "rlbff", "skill_rm"),  # Two steps teach no judge to give a verdict.
)
UNSCORED = {  # Held-out samples, by experiment or by arm. All others must score every one.
    "mrmbench": range(1, 21),  # Its method is to leave out about a fifth of the 64.
    # A tiny judge now and then writes what cannot be read: at most a tenth of the 64.
    **dict.fromkeys(("listener_reward", "spark_prm", "thought_grpo"), range(7)),
    "lora_judge/six_shots": [192],  # Its finding: examples break every answer of a tiny judge.
}
ALWAYS_RUN = (
    *("grpo_lead", "thr", "marble"),
    *("stepgrpo", "rere", "flower"),
    *("logprob_reward", "etr"),
    *("rl_plm", "gpm", "capo"),
    *("treerpo", "prune_then_rank"),
    *("igpo", "fgrpr"),
)


@pytest.fixture(scope="module")
def pairs_file(tmp_path_factory):
    """Generated pairs, with every column that some paper reads."""
    reader = {
        "text": "Brief.",
        "items": [{"principle": "Be brief.", "met": True, "quote": "Brief"}],
    }
    rows = [
        {"prompt": f"What is {n} and {n}?", "chosen": f"It is {2 * n}.", "rejected": "Who knows."}
        | {"answer": str(2 * n), "reference": f"{2 * n}.", "text": f"{n} and {n} make {2 * n} here"}
        | {"user": n % 8, "language": "en", "category": "math", "tier": 0, "source": "verifiable"}
        | {"generators": ["a", "b"], "elos": [1200, 1100], "shift": ["none", "far"][n % 2]}
        | {"improved": ["Yes."], "worsened": ["No."], "samples": [*"xyz"], "policies": [0, 0, 1]}
        | {"objective": n % 2, "steps": ["One.", "Two."], "mistake_index": n % 3 - 1}
        | {
            "history": "Likes sums.",
            "taste": "Sums.",
            "summary": f"User {n % 4}",
            "rubric": ["True."],
        }
        | {
            "references": [{"first": "4", "second": "?"}],
            "strong": "4.",
            "weak": "?",
            "better_aspects": "++",
            "worse_aspects": "+-",
        }
        | {"principle": "Be brief.", "reasons": ["It answers."], "feedback": [[reader], [reader]]}
        for n in range(160)
    ]
    return pairs.write(tmp_path_factory.mktemp("pairs") / "pairs.jsonl", rows)


@pytest.fixture(autouse=True)
def skip_without_the_encoder(request, name):
    opens_models = "one_device" in request.fixturenames
    if opens_models and name in ("armed", "restl", "contrastive_sql", "set_distance", "medix_r1"):
        try:
            open_encoder()
        except rlx.InputError as error:
            if "did not serve it" not in str(error):
                raise
            pytest.skip(str(error))


@pytest.fixture(scope="module")
def already_read():
    return {}


@pytest.fixture
def reading_once(already_read, monkeypatch):
    """The real bases share a few data files and two tokenizers, which are slow to read."""
    call, class_of = Component.__call__, chat._tokenizer_class

    def once(read, *arguments, **options):
        if (key := repr((read, arguments, options))) not in already_read:
            already_read[key] = read(*arguments, **options)
        return already_read[key]

    def call_or_recall(component, *arguments, **options):
        if component.fn is data.load:
            return once(data.load, *arguments, **{**component.options, **options})
        return call(component, *arguments, **options)

    def recalling_class(folder):
        read = functools.partial(once, class_of(folder).from_pretrained)
        return SimpleNamespace(from_pretrained=read)

    monkeypatch.setattr(Component, "__call__", call_or_recall)
    monkeypatch.setattr(chat, "_tokenizer_class", recalling_class)


def shorten(job, steps, stages_too=True):
    job.steps = job.steps if job.fixed_seed else min(job.steps, steps)
    for stage in job.stages.values() if stages_too else ():
        shorten(stage, steps)


def check(settings):
    settings.check()  # Runs the credit chain on shapes.
    for stage in settings.stages.values():
        check(stage)


@pytest.mark.parametrize("name", SHIPPED)
def test_its_arms_are_sound_and_differ(name):
    arms = [parse_settings(arm)[1] for arm in recipes.load_sweep(name).arms.values()]
    for settings in arms:
        check(settings)
    assert all(method != arms[0] for method in arms[1:])
    assert parse_settings(recipes.load(name))[1] in arms[1:]


@pytest.mark.parametrize("name", SHIPPED)
def test_it_has_a_row_for_each_method(name):
    sweep, readme = (
        recipes.load_sweep(name),
        Path(recipes.find(name).__file__).with_name("README.md"),
    )
    rows = re.findall(rf"^\| {name} \| (.*)", readme.read_text(), re.MULTILINE)
    assert len(rows) == len(sweep.arms) - 1
    for row, arm in zip(rows, list(sweep.arms)[1:], strict=True):
        assert (
            row.startswith(f"{sweep.metric} ") and f"({arm})" in row and f"| {sweep.seeds} |" in row
        )
        assert "exactly as the baseline" not in row and "run with" not in row


@pytest.mark.slow
@pytest.mark.usefixtures("reading_once")
@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in TABULAR])
def test_it_builds_on_a_real_base(name, request, public_data, pairs_file, smollm, one_device):
    on_base = f"{name}:{REAL_BASES[name].format(public_data, pairs=pairs_file)}"
    config, states = recipes.load(on_base), []
    sees = "nlvr" in on_base
    first = str(request.getfixturevalue("smolvlm") if sees else smollm)
    for arm in recipes.load_sweep(on_base).arms.values():
        check(parse_settings(arm)[1])
    for job in (*config.stages.values(), config):
        # The first model stands in for teachers, and for those that a stage would train.
        job.model.name, job.stages = MINILM if job.model.name == MINILM else first, {}
        if "grading" in job:
            job.grading.workers = 0
        own = dump(parse_settings(job)[1])
        if stages_in(own) or "data" not in own:
            continue
        kind, settings = parse_settings(map_texts(lambda t: t.replace(TEACHER, str(smollm)), own))
        with contextlib.ExitStack() as cleanup:
            built = kind(settings, cleanup)
            reader = built.reader if hasattr(built, "reader") else built.actor.reader
            assert len(built.feed.batches(reader).at(0).tokens) > 0
            states.append(built.abstract_state())
        if "embed_tokens" in (weights := getattr(states[-1], "params", {}).get("params", {})):
            assert weights["embed_tokens"].shape == (49280 if sees else 49152, 576)
    assert states and (getattr(states[-1], "critic", None) is not None) == (
        name in ("ppo", "renorm")
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_two_steps_differ_from_the_baselines(name, request, stage_dir, tmp_path):
    if name not in ALWAYS_RUN and not request.config.getoption("--all-experiments"):
        pytest.skip("it runs with --all-experiments")
    sweep, traces = recipes.load_sweep(name), []
    for arm, config in sweep.arms.items():
        config.stage_dir = stage_dir
        shorten(config, STEPS.get(name, 2), stages_too=name not in WHOLE_STAGES)
        if name not in TABULAR and "evaluation" in config:
            config.evaluation.limit = 8 if "samples" in config.evaluation else None
        summary = rlx.train(config, run := RunFolder(tmp_path / arm))
        assert not summary["counts"].get("skipped_updates")
        expected = UNSCORED.get(name, UNSCORED.get(f"{name}/{arm}", [0]))
        assert summary["final"].get("unscored", 0) in expected
        assert sweep.metric in summary["final"] or ":" in sweep.metric
        norms = {row["step"]: row["grad_norm"] for row in run.read_metrics()}
        traces.append({k: v for k, v in (summary["final"] | norms).items() if v is not None})
    for method in traces[1:]:
        # Only what both arms have: a further stage or metric does not show that a method acts.
        assert any(
            method[k] != pytest.approx(traces[0][k], rel=1e-5)
            for k in method.keys() & traces[0].keys()
        )
