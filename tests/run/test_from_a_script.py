"""The commands' Python functions, in a fresh process and with no set-up."""

import json
import subprocess
import sys

import pytest

import rlx
from rlx import InputError

WITHOUT_JAX = """
import json, sys
from pathlib import Path
import rlx

def has_word(completion, word):
    return float(word in completion)

rows = [{"completion": "a cat", "word": word} for word in ("cat", "dog")]
scores, run = rlx.score(has_word, rows, workers=1), rlx.read_run(Path("run"))
print(json.dumps([scores, run, rlx.report(Path("run")), "jax" in sys.modules]))
"""


@pytest.fixture
def summary(toy_config, tmp_path):
    toy_config.steps = 2
    return rlx.train(toy_config, tmp_path / "run")


def test_a_script_scores_with_its_own_function_and_reads_a_run_without_jax(summary, tmp_path):
    (tmp_path / "script.py").write_text(WITHOUT_JAX)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path)
    scores, run, page, has_jax = json.loads(printed)
    assert scores == [{"reward": 1}, {"reward": 0}]
    assert (run["summary"], run["config"]["steps"]) == (summary, 2)
    assert [row["step"] for row in run["metrics"]] == [1, 2]
    assert (page, has_jax) == (str(tmp_path / "run/report.html"), False)


def test_a_checkpoint_is_named_by_step_or_after_the_folder(summary, tmp_path):
    run = tmp_path / "run"
    one, other = rlx.export(run, tmp_path / "a", step=2), rlx.export(f"{run}@2", tmp_path / "b")
    assert (one / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()
    for name, options, message in [
        (f"{run}@9", {}, "no checkpoint 9"),
        (run, {"step": 9}, "no checkpoint 9"),
        (run, {"step": "last"}, "a number, best or latest"),
        (run, {"dtype": "int8"}, "float32 or bfloat16"),
        (tmp_path / "a", {}, "not a run folder"),
    ]:
        with pytest.raises(InputError, match=message):
            rlx.export(name, tmp_path / "c", **options)
    with pytest.raises(InputError, match="not a run folder"):
        rlx.read_run(tmp_path / "a")
