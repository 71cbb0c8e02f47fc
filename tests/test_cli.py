import json
import subprocess
import sys
from pathlib import Path

import pytest

from rlx import cli, compiling
from tests import toys


@pytest.fixture
def train(toy_config, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from tests.toys import rl_config as get_config\n")
    config = f"{file}:{toy_config.model.name},{toy_config.data.path}"
    return ["train", config, "--workdir", str(tmp_path / "run")]


def refusal(arguments, capfd):
    # A process tries each of XLA's options once, on an empty program. Any test may be its first.
    for option in (compiling._CPU | compiling._CPU_ROWS).items():
        compiling._is_known(*option)
    capfd.readouterr()
    with toys.compilations() as compiled:
        status = cli.main(arguments)
    out, err = capfd.readouterr()
    assert (status, out, compiled, err.count("\n")) == (2, "", [], 1), err
    return err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--config.stpes=3", "Did you mean 'steps'?"),
        ("--config.optimizer.learning_rte=1", "Did you mean 'learning_rate'?"),
        ("--config.steps=many", "config.steps cannot be 'many'"),
        ("--config.steps", "needs a value"),
        ("--config.model.name=./nowhere", "Unknown model './nowhere'"),
        ("--config.data.path=missing.jsonl", "missing.jsonl"),
        ("--config.data.template={promt}", "promt"),
        ("--config.rewards.letter_share=rlx.rewards:math", "'answer'"),
        ("--config.sampling.group_size=1", "group_size of 2 or more"),
        ("--config.sampling.temperature=0", "above 0"),
        ("--config.prompts.max_tokens=10", "line 3: The prompt has 11 tokens"),
        ("--config.minibatches=3", "does not divide"),
        ("--config.mesh.tensor=2", "1 device"),
        ("--config.model.lora.targets=qproj", "Did you mean 'q_proj'?"),
        ("--config.credit.standardize=rlx.rewards:finished", "config.credit.standardize"),
        ("--config.loss.policy=rlx.rewards:finished", "config.loss.policy"),
        ("--steps=3", "unrecognized"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_compiling(
    option, message, train, tmp_path, capfd
):
    assert message in refusal([*train, option], capfd)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("quickstrat", "Did you mean 'quickstart'?"),
        ("throughput", "throughput:FILE"),
        ("quickstart:x", "takes no argument"),
        ("absent.py", "no file absent.py"),
    ],
)
def test_a_config_that_cannot_be_found(config, message, tmp_path, capfd):
    assert message in refusal(["train", config, "--workdir", str(tmp_path)], capfd)


def test_the_summary_is_printed_and_another_run_may_not_use_the_folder(train, capfd, caplog):
    capfd.readouterr()
    assert cli.main([*train, "--config.steps", "2"]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["steps"] == 2
    assert "Step 2 of 2" in err + caplog.text
    assert "seed" in refusal([*train, "--config.seed=1"], capfd)


def fresh_process(arguments, folder):
    """What a command prints, and the packages that it has imported when it ends."""
    code = "import atexit, sys, rlx.cli; atexit.register(lambda: print(*sys.modules)); "
    command = [sys.executable, "-c", code + "sys.exit(rlx.cli.main())", *arguments]
    *printed, modules = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    return "\n".join(printed), {name.partition(".")[0] for name in modules.split()}


SLOW_TO_IMPORT = {"torch", "scipy", "sympy", "pyarrow", "gcsfs", "datasets", "plotly", "wandb"}


def test_help_imports_no_library(tmp_path):
    printed, imported = fresh_process(["--help"], tmp_path)
    assert "selftest" in printed
    assert not imported & {*SLOW_TO_IMPORT, "jax", "numpy", "pydantic", "ml_collections"}


@pytest.mark.slow
def test_a_run_imports_only_what_it_uses(train):
    printed, imported = fresh_process([*train, "--config.steps=0"], Path(__file__).parents[1])
    assert json.loads(printed)["steps"] == 0
    assert not imported & SLOW_TO_IMPORT


def test_list_names_what_ships_without_slow_imports(tmp_path):
    listing, imported = fresh_process(["list"], tmp_path)
    assert not imported & {*SLOW_TO_IMPORT, "jax", "transformers", "orbax", "fsspec"}
    assert {"quickstart", "gsm8k", "throughput", "math"} <= set(listing.split())
