"""What a release stored opens in every later one. If this fails, migrate: never store it anew."""

import json
import shutil
from pathlib import Path

import pytest

import rlx
from rlx.storage import run_folder
from tests import toys
from tests.interface import store

VERSIONS = range(1, run_folder.FORMAT_VERSION + 1)


@pytest.fixture(params=VERSIONS, ids="format_{}".format)
def expected(request, tmp_path, monkeypatch, one_device):
    """The working folder is a copy of the stored project, so all its paths have moved."""
    stored = Path(__file__).parent / f"format_{request.param}"
    shutil.unpack_archive(stored / "stored.zip", project := tmp_path / "project")
    shutil.copy(stored / "project.py", project)
    monkeypatch.chdir(project)
    return json.loads(Path("expected.json").read_text())


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_stored_run_goes_on_as_if_it_had_never_stopped(expected):
    earlier, stages = toys.metrics("run"), files("run/stages")
    config = rlx.recipes.load("project.py")
    config.steps += 1
    summary = rlx.read_run("run")["summary"]
    assert rlx.train(config, "run").keys() >= summary.keys()
    *kept, last = toys.metrics("run")
    assert last.keys() >= earlier[-1].keys()  # No metric has lost its name.
    assert kept == earlier and files("run/stages") == stages
    assert {key: last[key] for key in store.STEP_METRICS} == pytest.approx(
        expected["next_step"], rel=1e-3
    )


def test_stored_models_export(expected, tmp_path):
    found = store.exports(tmp_path)
    for name, outputs in expected["exports"].items():
        assert found[name] == pytest.approx(outputs, abs=1e-5), name


def test_a_stored_sweep_keeps_its_trials_and_its_table(expected):
    trials, table = files("sweep/trials"), Path("sweep/comparison.csv").read_text()
    Path("sweep/comparison.csv").unlink()
    rlx.sweep(rlx.recipes.load_sweep("project.py"), "sweep")
    assert files("sweep/trials") == trials and Path("sweep/comparison.csv").read_text() == table


def test_a_stored_sweep_notices_an_edit_although_its_file_has_moved(expected):
    source = Path("project.py").read_text()
    Path("project.py").write_text(source.replace("/ 4", "/ 5"))
    with pytest.raises(rlx.InputError, match=r"the code of .*has_letter has changed"):
        rlx.sweep(rlx.recipes.load_sweep("project.py"), "sweep")


def test_stored_folders_are_reported(expected):
    page = Path(rlx.report(["run", "sweep"])).read_text()
    assert "reward/has_letter" in page and "ranked" in page
