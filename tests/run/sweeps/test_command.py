import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rlx
from rlx import cli, recipes
from rlx.config import dump
from rlx.jobs.base import parse_settings
from rlx.run.sweeps.compare import compare
from rlx.run.sweeps.folder import SweepFolder
from rlx.run.sweeps.plan import make_plan
from tests import toys
from tests.run.sweeps import walk

MANUAL = Path(__file__).parents[3] / "docs/sweeps.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


def statuses(bench):
    return {trial.name: trial.status for trial in SweepFolder(bench.workdir).read_trials()}


def test_the_table_and_its_files_hold_the_paired_comparison(bench):
    out = bench("--readme", "--config.checkpoint_every=4")
    slow, fast = ([walk.height(seed, stride) for seed in range(3)] for stride in (1, 2))
    mean, (low, high) = (
        np.mean(fast) - np.mean(slow),
        stats.ttest_rel(fast, slow).confidence_interval(),
    )
    difference = f"{mean:+.3f} [{low:+.3f}, {high:+.3f}]"
    assert re.search(
        rf"fast +3 +1.000 +{np.mean(fast):.3f} .*{re.escape(difference)} +supported", out
    )
    stored = json.loads(Path(bench.workdir, "comparison.json").read_text())["rows"][1]
    assert list(stored["difference"].values()) == pytest.approx([mean, low, high], abs=1e-4)
    with open(f"{bench.workdir}/comparison.csv", encoding="utf-8-sig") as file:
        assert float(list(csv.DictReader(file))[1]["difference_low"]) == stored["difference"]["low"]
    row = f"| hills | height ↑ | 1.000 | {np.mean(slow):.3f} (slow) | {np.mean(fast):.3f} (fast) "
    assert (
        f"{row}| {difference} | 3 | supported |  |" in bench.file.with_name("README.md").read_text()
    )
    assert [p.name for p in Path(bench.workdir, "trials/fast-seed1/checkpoints").iterdir()] == ["5"]

    assert bench() == out
    assert "contradicted" in bench("--goal=min", "--readme")
    assert "contradicted | run with --goal=min |" in bench.file.with_name("README.md").read_text()
    for metric, step in (("last:altitude", 5), ("mean:altitude", 3)):
        bench(f"--metric={metric}")
        expected = np.mean([walk.height(seed, 2, step) for seed in range(3)])
        assert compare(bench.workdir).rows[1].value.mean == pytest.approx(expected)
    assert "No finite void came from" in bench("--metric=void")
    assert len(bench.steps()) == 30

    code = "import sys, rlx.run.sweeps.table; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_more_seeds_and_values_keep_finished_trials_and_other_changes_are_refused(bench):
    bench.define("Sweep({'a': get_config()}, 'height', grid={'stride': [1]}, seeds=1)")
    bench("--drop-checkpoints")
    assert not list(Path(bench.workdir).rglob("checkpoints"))
    out = bench("--seeds=2", "--grid=stride=1.0,3e0", "--config.keep_checkpoints=1")
    assert out.split("Each arm at its best")[1].count("a stride=3.0") == 1
    assert len(bench.steps()) == len(set(bench.steps())) == 20
    before = Path(bench.workdir, "sweep.json").read_bytes()
    bench("--config.steps=6", "--grid=stride=7", status=2)
    assert "in the arm 'a', steps was 5 and is now 6" in bench.err
    assert Path(bench.workdir, "sweep.json").read_bytes() == before


def test_an_edited_function_is_refused_unless_it_only_ever_failed(bench):
    def define(rise, extra=""):
        job = f"RISE = {rise}\nclass Mine(Walk):\n  def init(self): return self._state(1 / RISE)"
        config = "config = get_config()\nconfig.job = __file__ + ':Mine'"
        bench.define("Sweep({'a': config}, 'height', seeds=1)", f"{job}\n{extra}\n{config}")

    define(0)
    assert "ZeroDivisionError" in bench(status=1)
    define(1)
    out = bench()
    define(1, "def unrelated(): pass  # A comment.")
    assert bench() == out
    define(2)
    bench(status=2)
    assert re.search("the code of .*hills.py:Mine has changed", bench.err)


def test_a_failed_trial_is_recorded_and_can_be_retried(bench):
    (bench.events / "2-0-3").write_text("raise")
    out = bench("--seeds=4", "--readme", status=1)
    assert "fast-seed0 failed: ValueError: a cliff" in out
    assert "inconclusive" in out
    assert "--retry" in bench.err
    assert list(statuses(bench).values()) == ["done", "failed", *["done"] * 6]
    assert not bench.file.with_name("README.md").exists()
    (bench.events / "2-0-3").unlink()
    assert bench("--seeds=4", status=1) == out
    assert "supported" in bench("--seeds=4", "--retry")
    assert len(bench.steps()) == 8 * 5 + 3


@pytest.mark.parametrize(("step", "status"), [(2, "pending"), (5, "done")])
@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_stops_the_sweep_even_in_a_last_step(bench, step, status, name, code):
    (event := bench.events / f"1-0-{step}").write_text(name)
    assert bench("--seeds=1", status=code) == ""
    assert statuses(bench) == {"slow-seed0": status, "fast-seed0": "pending"}
    assert not compare(bench.workdir).complete
    event.unlink()
    bench("--seeds=1")
    assert len(bench.steps()) == 10


def test_an_arm_that_changes_nothing_is_pointed_out_and_one_without_steps_keeps_none(bench):
    arms = "{'a': get_config(), '=b': get_config(), 'start': start}"
    bench.define(f"Sweep({arms}, 'height', seeds=1)", "start = get_config()\nstart.steps = 0")
    out = bench("--config.steps=2", "--config.seed=7")
    assert "=b trained exactly as a did" in out
    assert "start trained" not in out
    assert compare(bench.workdir).rows[2].value.mean == 7
    assert "arm,'=b," in Path(bench.workdir, "comparison.csv").read_text()


def test_data_that_changes_between_seeds_is_pointed_out(bench):
    (terrain := bench.events / "terrain").write_text("flat")
    assert "changed" not in bench("--seeds=1", f"--config.terrain={terrain}")
    terrain.write_text("steep")
    assert "The data of slow changed" in bench("--seeds=2", f"--config.terrain={terrain}")


@pytest.mark.parametrize(
    ("flag", "message", "steps"),
    [
        ("--metric=hieght", "Did you mean 'height'?", 0),
        ("--metric=altitude", "last:NAME", 0),
        ("--metric=last:altitud", "Did you mean 'last:altitude'?", 5),
        ("--config.terrain=absent.txt", "no file absent.txt", 0),
    ],
)
def test_what_only_a_trial_can_show_stops_the_sweep_and_costs_nothing(bench, flag, message, steps):
    bench(flag, status=2)
    assert message in bench.err
    assert len(bench.steps()) == steps
    bench("--seeds=1")
    assert len(bench.steps()) == 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid=strid=1,2", "Did you mean 'stride'?"),
        ("--config.strid=1", "Did you mean 'stride'?"),
        ("--grid=stride=1,far", "'slow', stride=far: config.stride cannot be 'far'"),
        ("--grid=stride=1,", "empty value"),
        ("--grid=stride", "--grid"),
        ("--grid=seed=1,2", "number of seeds"),
        ("--grid=stride=1 --grid=stride=2", "given twice"),
        ("--grid=stride=1 --config.stride=2", "given twice"),
        ("--random=stride=normal:0,1", "log_uniform:LOW,HIGH"),
        ("--random=stride=log_uniform:0,1", "0 < low < high"),
        ("--draws=3", "--random"),
        ("--seeds=0", "from 1 up"),
        ("--config.seed=4294967295", "config.seed cannot be"),
        ("--lease-seconds=nan", "above 0"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(bench, flags, message):
    assert bench(*flags.split(), status=2) == ""
    assert message in bench.err
    assert bench.err.count("\n") == 1
    assert not Path(bench.workdir).exists()


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("{'a': get_config()}", "returned dict, not an rlx.Sweep"),
        ("Sweep({'a': get_config})", "is a function, not a config"),
        ("Sweep({'a': get_config()}, goal='up')", "'max' or 'min'"),
        ("Sweep({'a': get_config()}, grid={'stride': 2})", "a list of values"),
        ("Sweep({'a': get_config()}, grid={'stride': [get_config()]})", "an arm for each"),
        ("Sweep({'a': get_config()}, seed=3)", "'seed'"),
    ],
)
def test_a_bad_description_is_refused(bench, sweep, message):
    bench.define(sweep)
    bench(status=2)
    assert message in bench.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", "{}", "holds no sweep"),
        ("sweep.json", '{"format_version": 2}', "Upgrade rlx"),
        ("sweep.json", '{"format_version": 1}', "rlx did not write"),
        ("sweep.json", "{", "damaged"),
    ],
)
def test_a_folder_that_holds_something_else_is_left_alone(bench, name, content, message):
    Path(bench.workdir).mkdir()
    Path(bench.workdir, name).write_text(content)
    bench(status=2)
    assert message in bench.err
    assert {p.name: p.read_text() for p in Path(bench.workdir).iterdir()} == {name: content}


def test_seeds_and_float_options_compile_nothing(toy_config, tmp_path):
    def run(seeds, rates, epsilons):
        grid = {"optimizer.learning_rate": rates, "credit.standardize.eps": epsilons}
        sweep = rlx.Sweep({"grpo": toy_config}, "reward", grid=grid, seeds=seeds)
        return rlx.sweep(sweep, tmp_path / "sweep")

    run(1, [1e-2], [1e-4])
    with toys.compilations() as compiled:
        comparison = run(2, [3e-2], [1e-4, 1])
    assert (compiled, comparison.complete, len(comparison.points)) == ([], True, 2)


@pytest.mark.slow
def test_the_manual_compares_a_new_estimator_with_grpo(toy_config, tmp_path, monkeypatch, capfd):
    assert EXAMPLES[0].count("\n") < 20
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(EXAMPLES[0])
    (command,) = re.findall("rlx (sweep mine.py .*)", MANUAL.read_text())
    shorter = ["--seeds=3", "--config.steps=3", "--config.evaluation.limit=32"]
    assert cli.main([*command.split(), *shorter, "--config.stages.sft.steps=100"]) == 0
    out = capfd.readouterr().out
    assert re.search(r"\nbaseline +3 .*\nmethod +3 .*(supported|inconclusive|contradicted)", out)
    comparison = compare("runs/mine")
    assert not comparison.rows[1].identical
    assert comparison.rows[0].start == comparison.rows[1].start > 0
    grpo = dump(parse_settings(recipes.rl())[1])
    configs = SweepFolder("runs/mine").read_manifest().configs
    assert (configs["baseline"]["credit"], configs["baseline"]["loss"]) == (
        grpo["credit"],
        grpo["loss"],
    )
    assert list(configs["method"]["credit"]) == ["combine", "sign"]
    assert len(list(Path("runs/mine/stages").iterdir())) == 1

    Path("mine.py").write_text(EXAMPLES[0] + EXAMPLES[1])
    assert (
        len(make_plan(recipes.load_sweep("mine.py"), "mine", {}).manifest.trials) == 2 * 2 * 3 * 8
    )
