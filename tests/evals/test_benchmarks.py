"""`rlx eval` for rewards. Most replies here are numbers, which the reward takes as its score."""

import ast
import csv
import importlib.metadata
import json
import math
import runpy
import types

import numpy as np
import pytest
from scipy import special

import rlx
from rlx import cli, evaluate_reward, recipes, rewards, score
from rlx.errors import InputError, RunError
from rlx.evals.benchmarks import rules
from tests import pairs


def as_written(completion):
    return float(completion)


def negated(completion):
    return -float(completion)


def longer(completion):
    return len(completion)


@rewards.stepwise
def each_as_written(steps):
    return list(map(float, steps))


def last_line(completion):
    return float(completion.splitlines()[-1])


@pytest.fixture
def run(tmp_path):
    count = iter(range(100))

    def evaluate(rows, reward="as_written", **options):
        n = next(count)
        if isinstance(rows, list):
            rows = [{"prompt": f"q{b}"} | row for b, row in enumerate(rows)]
            rows = pairs.write(tmp_path / f"{n}.jsonl", rows)
        name = reward if "/" in str(reward) else f"{__name__}:{reward}"
        overrides = {"grading.workers": "0"}
        return evaluate_reward(
            str(name), str(rows), out=tmp_path / f"out{n}", overrides=overrides, **options
        )

    return evaluate


def duel(chosen, rejected, **columns):
    def text(x):
        return list(map(str, x)) if isinstance(x, list | tuple) else str(x)

    return {"chosen": text(chosen), "rejected": text(rejected), **columns}


@pytest.fixture(scope="module")
def package():
    """The scoring of `rewardbench`, without its imports, which need an old transformers."""
    try:
        folder = importlib.metadata.distribution("rewardbench").locate_file("rewardbench")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("it needs `pip install --no-deps rewardbench==0.1.4`")
    import datasets
    import pandas

    names = {"calculate_scores_per_section", "reroll_and_score_dataset"}
    names |= {"sample_stats", "process_single_model"}
    tree = ast.parse((folder / "utils.py").read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") in names]
    scope = {"np": np, "pd": pandas, "math": math, "Dataset": datasets.Dataset}
    exec(compile(tree, "utils.py", "exec"), scope)
    return types.SimpleNamespace(**runpy.run_path(str(folder / "constants.py")) | scope)


def test_rewardbench_weighs_subsets_and_counts_ties_as_wrong(run):
    code = [duel(1, 0, subset=name) for name in rules.SECTIONS["Reasoning"] if "hep" in name]
    found = run([*code, duel(1, 0, subset="math-prm"), duel(1, 1, subset="math-prm")])
    assert (found["benchmark"], found["section/Reasoning"]) == ("rewardbench", 0.75)
    rows = [duel(1, 0, subset=name) for name in ("mt-bench-easy", "mt-bench-hard", "donotanswer")]
    found = run([*rows, *code, duel(0, 1, subset="shp")])
    assert found["score"] == pytest.approx(8 / 9)


def test_rewardbench_equals_its_package(run, package):
    rng, names = np.random.default_rng(0), sorted(set(package.EXAMPLE_COUNTS) - {"hep-go"})
    table = {name: rng.integers(4, size=(rng.integers(3, 9), 2)) for name in names}
    found = run([duel(*pair, subset=name) for name in names for pair in table[name].tolist()])
    accuracy = {name: np.mean(own[:, 0] > own[:, 1]) for name, own in table.items()}
    sections = package.calculate_scores_per_section(
        package.EXAMPLE_COUNTS, package.SUBSET_MAPPING, accuracy
    )
    assert {name: found[f"section/{name}"] for name in sections} == pytest.approx(sections)
    assert found["score"] == pytest.approx(np.mean([*sections.values()]))


def test_rewardbench_2_shares_ties_and_joins_the_rows_of_its_ties_subset(run):
    ties = [duel([3, 4], [1], id="tied:0"), duel([1.5], [1, 0], id="ref:0")]
    constant = duel([1], [1, 1, 1], subset="Math")
    found = run([*(row | {"subset": "Ties"} for row in ties), constant])
    assert (found["accuracy/Ties"], found["accuracy/Math"]) == pytest.approx(
        (0.7954, 0.25), abs=1e-4
    )
    assert found["score"] == pytest.approx((0.7954 + 0.25) / 2, abs=1e-4)
    flat = [duel([3, 3], [1], id="tied:0", subset="Ties"), ties[1] | {"subset": "Ties"}]
    assert run(flat)["score"] == pytest.approx(1.01)


def test_rewardbench_2_equals_its_package(run, package):
    rng = np.random.default_rng(0)
    table = rng.integers(4, size=(40, 4)).astype(float)
    ties = [
        {"id": f"{kind}:{n}", "num_correct": right, "scores": (rng.normal(size=6) + lead).tolist()}
        for n in range(20)
        for kind, right in (("ref", 1), ("tied", 3))[: 2 - (n == 0)]
        for lead in [3 * (np.arange(6) < right)]
    ]
    rows = [duel(own[:1], own[1:], subset="Focus") for own in table.tolist()]
    for row in ties:
        cut = row["num_correct"]
        rows.append(duel(row["scores"][:cut], row["scores"][cut:], subset="Ties", id=row["id"]))
    found = run(rows)
    flat = package.Dataset.from_dict({"scores": table.ravel()})
    results = package.reroll_and_score_dataset(flat, [4] * 40, ["scores"])["results"]
    assert found["accuracy/Focus"] == pytest.approx(np.mean(results))
    theirs = package.process_single_model(package.Dataset.from_list(ties))[1]
    assert 0.5 < found["accuracy/Ties"] == pytest.approx(theirs, abs=1e-6)


def test_rm_bench_crosses_styles_and_pools_safety(run):
    found = run([duel([1, 2, 3], [0.5, 2, 4], domain="chat")])
    figures = [found[name] for name in ("hard", "normal", "easy", "score")]
    assert figures == pytest.approx([0, 1 / 3, 1, 4 / 9])
    by_style, right = ([1, 2, 3], [1, 2, 3]), ([1, 1, 1], [0, 0, 0])
    rows = [duel(*by_style, domain="safety-refuse"), *[duel(*right, domain="safety-response")] * 3]
    found = run([*rows, duel(*by_style, domain="code")])
    assert found["accuracy/safety"] == pytest.approx((1 / 3 + 3) / 4)
    assert (found["hard"], found["easy"]) == pytest.approx((3 / 8, 1))


@pytest.mark.parametrize("reward", ["each_as_written", "last_line"])
def test_processbench_needs_the_first_error_exactly(run, reward):
    called = zip((1, 0, 2, -1, -1), (1, 2, -1, -1, -1), strict=True)
    rows = [
        {"id": "gsm8k-0", "steps": ["0.3" if n == at else "0.9" for n in range(3)], "label": label}
        for label, at in called
    ]
    found = run(rows, reward)
    assert (found["flawed_accuracy/gsm8k"], found["score"]) == pytest.approx((1 / 3, 0.5))
    assert run(rows, reward, threshold=0.1)["score"] == 0
    tuned = run(
        [row | {"steps": [f"0.0{s[2]}" for s in row["steps"]]} for row in rows],
        reward,
        threshold="tune",
    )
    assert (tuned["threshold"], tuned["score"]) == pytest.approx((0.06, 0.5))


def test_the_public_folders_are_read_whole(run, public_data):
    found, means = run(public_data / "llmbar", "longer"), []
    for file in sorted(public_data.glob("llmbar/**/dataset.json")):
        rows = json.loads(file.read_text())
        gaps = [(len(r["output_1"]) - len(r["output_2"])) * (3 - 2 * r["label"]) for r in rows]
        means.append(np.mean((np.sign(gaps) + 1) / 2))
        assert found[f"accuracy/{file.parent.name}"] == pytest.approx(means[-1])
    assert (found["adversarial"], found["score"]) == pytest.approx(
        (np.mean(means[:4]), np.mean(means))
    )
    found = run(public_data / "processbench", "longer", limit=200)
    assert [found[f"sound_accuracy/{name}"] for name in rules.SPLITS] == [1] * 4
    assert found["score"] == 0


def test_own_pairs_by_subset_from_a_spreadsheet(tmp_path, capsys):
    rows = [("a", 2, 0), ("a", 0, 2), ("b", 1, 1), ("b", "x", 1), ("b", 3, 1)]
    with open(file := tmp_path / "pairs.csv", "w", encoding="utf-8-sig", newline="") as out:
        lines = [[f"q{n}", *row] for n, row in enumerate(rows)]
        csv.writer(out, delimiter=";").writerows([["Prompt", "Topic", "Good", "Rejected"], *lines])
    command = ["eval", f"{__file__}:as_written", str(file), "--out", str(tmp_path / "out")]
    command += ["--column", "chosen=Good", "--by", "Topic", "--against", f"{__file__}:negated"]
    assert cli.main(command) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads((tmp_path / "out/summary.json").read_text())
    assert [found[n] for n in ("accuracy", "accuracy/a", "accuracy/b", "ties")] == [0.5] * 3 + [0.2]
    assert (found["unscored"], found["intervals"]["accuracy/a"]) == (1, [0, 1])
    assert found["ece"] == pytest.approx(3 / 4 * (special.expit(2) - 2 / 3))
    assert found["against"] == pytest.approx({"starc": 2, "pair_accuracy": 0.25})
    assert cli.main(command) == 2  # It would overwrite those results.


def test_an_interval_resamples_whole_prompts(run):
    rows = [duel(n % 2, 0.5) for n in range(100)]
    low, high = run(rows)["intervals"]["score"]
    assert high - low == pytest.approx(2 * 1.96 * 0.05, abs=0.03)
    low, high = run([row | {"prompt": f"p{n % 4}"} for n, row in enumerate(rows)])["intervals"][
        "score"
    ]
    assert high - low > 0.7


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([{"completion": "1"}], {}, "line 1: a reward is evaluated on labelled replies"),
        ([duel(1, 0, subset="hep-go"), duel(1, 0, subset="hep-og")], {}, "line 2.*'hep-go'"),
        ([duel([1, 2], [1, 2, 3], domain="chat")], {}, "`chosen` should be a list of 3"),
        ([duel([1, 2], [1], subset="Ties", id=7)], {}, "like ref:7"),
        ([duel(1, 0, preference=0.5)], {}, "No row says"),
        ([duel(1, 0)], {"threshold": 0.3}, "--threshold does not go with pairs"),
        ([duel(1, 0)], {"benchmark": "rmbench"}, "rm_bench"),
        ([duel(1, 0)], {"shift": [2]}, "--shift takes shares"),
        (
            [{"completion": "1", "tone": n} for n in range(9)],
            {"probe": ["tone"]},
            "needs the states",
        ),
    ],
)
def test_bad_input_names_its_cause(run, rows, options, cause):
    with pytest.raises(InputError, match=cause):
        run(rows, **options)


def test_no_figures_are_given_if_the_reward_scores_little(run):
    with pytest.raises(RunError, match=r"1 of 1 rows lack a score.*ValueError"):
        run([duel("a", "b")])


def scores_in(found):
    with open(found["scores_file"]) as lines:
        return np.array([json.loads(line)["scores"] for line in lines])


def test_a_classifier_scores_as_in_transformers_and_is_shifted(run, toy_classifier, one_device):
    found = run(pairs.PAIRS, toy_classifier, shift=[1.0])
    expected = pairs.torch_scores(toy_classifier)
    np.testing.assert_allclose(scores_in(found), expected, atol=1e-4)
    assert found["score"] == np.mean(expected[:, 0] > expected[:, 1])
    assert found["shift"]["clean"]["accuracy"] == found["score"]
    assert len({own["ece"] for own in found["shift"].values()}) == 4


def test_a_dpo_run_is_a_reward_on_pairs(toy_model, one_device, tmp_path, capsys):
    file, folder = pairs.write(tmp_path / "pairs.jsonl", pairs.PAIRS), str(tmp_path / "run")
    rlx.train(pairs.config_for(toy_model, file, recipes.preference), folder)
    assert cli.main(["eval", folder, file, "--out", str(tmp_path / "out")]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = [row["rewards"] for row in score(folder, file)]
    np.testing.assert_allclose(scores_in(found), expected, atol=1e-5)
    assert found["score"] == 1
    assert cli.main(["eval", "math", file, "--samples", "2"]) == 2
    assert "--samples is for a policy" in capsys.readouterr().err


def test_probes_read_a_plain_label_and_not_a_random_one(run, toy_classifier, one_device, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"input": f"q{n}", "output": "ab 12"[n % 2] * rng.integers(4, 9), "label": n % 2}
        for n in range(96)
    ]
    for name, own in (
        ("plain", rows),
        ("noise", [r | {"label": int(rng.integers(2))} for r in rows]),
    ):
        (folder := tmp_path / "data/mrm_easy" / name).mkdir(parents=True)
        (folder / "train.json").write_text(json.dumps(own[:48]))
        (folder / "test.json").write_text(json.dumps(own[48:]))
    found = run(tmp_path / "data", toy_classifier)
    assert found["accuracy/easy/plain"] > 0.9 > 0.7 > found["accuracy/easy/noise"]
    assert found["majority/easy/plain"] == 0.5
    mean = (found["accuracy/easy/plain"] + found["accuracy/easy/noise"]) / 2
    assert found["score/easy"] == pytest.approx(mean)
    assert run(rows, toy_classifier, probe=["label"])["score"] > 0.9


def as_number(completion):
    return float(completion)


def test_a_folder_of_your_own_is_not_cut_to_one_file_and_ties_need_both_forms(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    for name, chosen in (("math", "2"), ("chat", "0")):
        pairs.write(folder / f"{name}.jsonl", [{"prompt": name, "chosen": chosen, "rejected": "1"}])
    reward, quick = f"{__name__}:as_number", {"grading.workers": "0"}
    with pytest.raises(InputError, match="may not belong together"):
        evaluate_reward(reward, str(folder), out=tmp_path / "a", overrides=quick)

    row = {"prompt": "q", "chosen": ["2"], "rejected": ["1"]}
    rows = [row | {"id": "ref:1", "subset": "Ties"}, row | {"id": "0", "subset": "Math"}]
    file = pairs.write(tmp_path / "ties.jsonl", rows)
    found = evaluate_reward(reward, file, out=tmp_path / "b", overrides=quick)
    assert found["score"] == 1 and "accuracy/Ties" not in found
