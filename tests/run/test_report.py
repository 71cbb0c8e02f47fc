"""What a report holds, and where it goes. test_report_browser.py looks at how it shows."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rlx
from rlx import cli
from rlx.errors import InputError
from rlx.run.report import curves, reading, report, samples, spreadsheets
from rlx.storage import RunFolder, as_path
from tests.fake_gcs import BUCKET
from tests.run.report_folders import Written, read_csv, record, rewards, write_run, write_sweep
from tests.storage import fixtures

fake_gcs = fixtures.fake_gcs


def written(*folders):
    return Written(report(folders))


def test_a_real_run_is_reported_and_still_resumes(toy_config, tmp_path):
    summary = rlx.train(toy_config, run := tmp_path / "run")
    page = written(run)
    logged = [row["reward/letter_share"] for row in RunFolder(run).read_metrics()]
    assert page.bands("reward/letter_share")["run"]["mean"] == pytest.approx(logged, rel=1e-4)
    before_and_after = [summary[when]["reward"] for when in ("initial", "final")]
    assert page.bands("eval/reward")["run"]["mean"] == pytest.approx(before_and_after, rel=1e-4)
    assert [file["step"] for file in page.data["samples"]] == ["initial", "1", "final"]
    for sample in page.data["samples"][1]["groups"][0]["samples"]:
        expected = [sample["advantage"]] * sample["length"]
        assert sample["shades"]["advantages"] == pytest.approx(expected, rel=1e-3)
    assert rlx.train(toy_config, run) == summary


def test_the_command_prints_the_path_and_leaves_jax_alone(tmp_path):
    sweep = write_sweep(tmp_path / "sweep", [("a", {}, 0, 0.5)])
    code = "import sys, rlx.cli; print(rlx.cli.main(sys.argv[1:]), 'jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "report", sweep], text=True)
    assert output.splitlines() == [f"{sweep}/report.html", "0 False"]


def test_runs_that_differ_only_in_the_seed_are_one_band(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 120))
    folders = [
        write_run(tmp_path / f"a-{seed}", rewards(*row), {"seed": seed})
        for seed, row in enumerate(values)
    ]
    folders.append(write_run(tmp_path / "other", rewards(1), {"seed": 3, "steps": 120, "lr": 1}))
    folders.append(write_run(tmp_path / "rerun", rewards(1), {"seed": 0, "steps": 120}))
    page = written(*folders, folders[0])
    assert page.names == ["a-*", "other", "rerun"]
    for kind, width in (("fine", 1), ("smooth", 3)):
        band, windows = page.bands("reward", kind)["a-*"], values.reshape(3, -1, width).mean(-1)
        assert band["step"] == np.arange(1, 121).reshape(-1, width).mean(-1).tolist()
        for name, expected in (("mean", np.mean), ("low", np.min), ("high", np.max)):
            assert band[name] == pytest.approx(expected(windows, axis=0), rel=1e-4)


def test_nulls_are_gaps_and_a_short_seed_ends_the_full_band(tmp_path):
    config = {"steps": 5}
    long = write_run(tmp_path / "s0", rewards(1, math.nan, math.inf, 4, 5), config, final={})
    short = write_run(tmp_path / "s1", rewards(3, 2, None), config | {"seed": 1})
    with open(f"{short}/metrics.jsonl", "a") as file:
        file.write('{"step": 4, "rew')
    page = written(long, short)
    band = page.bands("reward")["s*"]
    assert (band["mean"], band["seeds"]) == ([2, 2, None, 4, 5], [2, 1, 0, 1, 1])
    assert band["partial"] == 3
    assert page.rows('id="runs"')[1:] == [f"s1 unfinished 3 of 5 {short}", f"s0 done 5 of 5 {long}"]


def test_before_and_after_are_over_the_same_seeds(tmp_path):
    ends = [(0.2, {"accuracy": 0.5}), (0.4, {"accuracy": 0.9}), (0.9, None)]
    folders = [
        write_run(tmp_path / f"s{seed}", [], {"seed": seed}, None, {"accuracy": before}, final)
        for seed, (before, final) in enumerate(ends)
    ]
    assert written(*folders).rows('id="held-out"') == ["Seeds accuracy", "s* 2 0.300 &rarr; 0.700"]


def test_only_the_keys_that_differ_are_listed(tmp_path):
    shared = {"model": {"name": "m"}, "optimizer": {"b1": 0.9, "learning_rate": 0.1}}
    changed = {**shared, "optimizer": {"b1": 0.9, "learning_rate": 0.2}, "seed": 5}
    configs = {"x/run": shared, "y/run": changed, "z/run": {**shared, "kl": "k3"}}
    page = written(*(write_run(tmp_path / name, [], config) for name, config in configs.items()))
    assert page.rows('id="configs"') == [
        "Key x/run y/run z/run",
        "kl \N{EN DASH} \N{EN DASH} k3",
        "optimizer.learning_rate 0.1 0.2 0.1",
    ]


def test_a_shared_stage_is_drawn_once_and_apart(tmp_path):
    sft = write_run(
        tmp_path / "sft", [{"loss": 3}, {"loss": 2}], {"job": "sft"}, final={"loss": 2.5}
    )
    alone = written(sft)
    assert list(alone.packed) == ["data", "metrics.csv"] and 'id="samples"' not in alone.markup
    stages = {"warm": sft, "lost": str(tmp_path / "deleted")}
    runs = [
        write_run(tmp_path / f"s{n}", [{"loss": n}], {"seed": n}, stages=stages) for n in (0, 1)
    ]
    page = written(*runs)
    assert [section["title"] for section in page.data["sections"]] == ["Overview", "Earlier stages"]
    band = page.bands("loss")["stage warm"]
    assert (band["mean"], band["seeds"]) == ([3, 2], [1, 1])
    assert page.rows('id="held-out"')[1] == "stage warm 1 - &rarr; 2.500"
    assert "stage lost of s0 is left out" in page.markup


def test_a_sweep_beside_a_run(tmp_path):
    base, new = [0.40, 0.52, 0.47, 0.45], [0.61, 0.70, 0.69, 0.62]
    arms = {"base": base, "new": new}
    results = [(arm, {}, *pair) for arm, values in arms.items() for pair in enumerate(values)]
    page = written(write_sweep(tmp_path / "sweep", results), write_run(tmp_path / "run", []))
    assert page.names == ["sweep/base", "sweep/new", "run"]
    assert page.bands("eval/accuracy")["sweep/new"]["low"] == [0.25, 0.61]
    low, high = stats.ttest_rel(new, base).confidence_interval()
    row = page.rows('class="comparison"')[2]
    assert row.startswith("new 4 0.250 0.655 [")
    assert row.endswith(f"+0.195 [{low:+.3f}, {high:+.3f}] supported")


def test_failed_waiting_and_damaged_trials_do_not_stop_the_report(tmp_path):
    outcomes = [0.5, "out of memory", None, 0.7]
    sweep = write_sweep(tmp_path / "sweep", [("a", {}, *pair) for pair in enumerate(outcomes)])
    Path(sweep, "trials/a-seed3/metrics.jsonl").write_text("oops\n")
    Path(sweep, "trials/a-seed0/samples/2.jsonl").write_text("oops\n")
    page = written(sweep)
    rows = page.rows('id="runs"')[1:]
    assert [row.split()[3] for row in rows] == ["failed", "unreadable", "pending", "done"]
    assert rows[0].endswith("out of memory") and "Line 1 of" in rows[1]
    assert "samples/2.jsonl of a, seed 0 is left out" in page.markup
    assert page.bands("reward")["a"]["mean"] == [0.25, 0.5]
    assert written(write_sweep(tmp_path / "new", [("a", {}, 0, None)])).data["sections"] == []


def test_a_large_sweep_keeps_its_best_points_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_SERIES", 3)
    points = [("a", 1, 0.1), ("a", 2, 0.2), ("b", 1, 0.7), ("b", 2, 0.9), ("b", 3, 0.8)]
    results = [(arm, {"optimizer.rate": rate}, 0, value) for arm, rate, value in points]
    page = written(write_sweep(tmp_path / "sweep", results))
    assert page.names == ["a rate=2", "b rate=2", "b rate=3"]
    assert "cover 3 of the 5 settings" in page.markup
    assert len(page.rows("Every grid point")) == len(page.rows('id="runs"')) == 1 + 5


def test_a_long_run_is_thinned_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_BYTES", 100_000)
    monkeypatch.setattr(spreadsheets, "MAX_CELLS", 600)
    monkeypatch.setattr(curves, "MAX_METRICS", 1)
    saved = {step: [record(["x" * 9_000] * 3, [1, 2, 3])] for step in range(1, 10)}
    saved[9] = [record(["x"], [1], group=n // 30) for n in range(90)]
    rows = [{"reward": step, "zeta": step} for step in range(1, 1202)]
    page = written(write_run(tmp_path / "run", rows, samples=saved))
    first, middle, last = page.data["samples"]
    assert [file["step"] for file in (first, middle, last)] == ["1", "5", "9"]
    assert ([len(group["samples"]) for group in last["groups"]], last["saved"]) == ([30, 30], 90)
    long = first["groups"][0]["samples"][0]
    assert (long["shades"], long["tokens_left_out"]) == ({"advantages": [1, 2]}, 1)
    assert long["completion"].endswith("x [7000 more characters left out]")
    assert len(page.bands("reward")["run"]["step"]) <= curves.FINE_POINTS
    steps = [int(row["step"]) for row in read_csv(page.packed["metrics.csv"])]
    assert steps == [*range(5, 1201, 5), 1201]
    for note in ("3 of the 9 saved steps", "one step in 5", "1 of 2 metrics have no chart"):
        assert note in page.markup


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    formulas = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    plain = ['a,"b"\n=c', "1-1", "é\N{SNOWMAN}"]
    saved = [record([text], [-0.5], prompt="=A1") for text in (*formulas, *plain, "\ud800\0")]
    rows = [{"=m": -1.25e-9, "reward": math.nan}]
    page = written(write_run(tmp_path / "@run", rows, samples={1: saved}))
    table = read_csv(page.packed["samples.csv"])
    expected = [*(f"'{text}" for text in formulas), *plain, "\\ud800\\x00"]
    assert [row["completion"] for row in table] == expected
    assert {(r["run"], r["prompt"], r["advantage"]) for r in table} == {("'@run", "'=A1", "-0.5")}
    (row,) = read_csv(page.packed["metrics.csv"])
    assert (row["'=m"], row["reward"], row["step"]) == ("-1.25e-09", "", "1")


@pytest.mark.usefixtures("fake_gcs")
def test_a_bucket_is_reported_into_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write_run(f"gs://{BUCKET}/runs/far", rewards(1, 2))
    assert report([run]) == str(tmp_path / "far-report.html")
    assert Written("far-report.html").bands("reward")["far"]["mean"] == [1, 2]
    assert report(run, out=f"{run}/page.html") == f"{run}/page.html"
    with RunFolder(run).reading() as store:
        assert store.read("page.html") == Path("far-report.html").read_bytes()


def test_so_is_a_read_only_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, access = write_run(tmp_path / "theirs", rewards(1)), os.access
    # Permissions do not bind root, who runs the tests in a container.
    monkeypatch.setattr(os, "access", lambda p, mode: os.fspath(p) != run and access(p, mode))
    assert report([run]) == str(tmp_path / "theirs-report.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing is neither a run folder nor a sweep folder"),
        (["run", "run/metrics.jsonl"], "metrics.jsonl is neither"),
        (["run", "--out", "run/metrics.jsonl"], "ends in .html"),
        (["run", "--out", "run/config.json/page.html"], "page.html cannot be written"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", rewards(1))
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert cli.main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_named_run_with_damaged_metrics_is_refused(tmp_path):
    run = write_run(tmp_path / "run", rewards(1))
    Path(run, "metrics.jsonl").write_text("oops\n")
    with pytest.raises(InputError, match="Line 1 of"):
        report([run])


def test_a_folder_of_runs_stands_for_those_runs(tmp_path):
    for name in ("a", "b"):
        write_run(tmp_path / name, rewards(1))
    (tmp_path / "exported").mkdir()
    (tmp_path / "exported" / "config.json").write_text('{"model_type": "llama"}')
    (tmp_path / "notes.txt").write_text("")
    assert report(tmp_path) == str(tmp_path / "report.html")
    assert reading.read([as_path(tmp_path), as_path(tmp_path / "a")]).names == ["a", "b"]
