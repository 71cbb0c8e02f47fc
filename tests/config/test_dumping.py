"""A stored config stays the same run when a later release gains keys, or a project moves."""

import copy
import dataclasses

import pytest

from rlx import InputError, chain, credit, recipes, use
from rlx.config import Component, dump, load_file, reference, resolve
from rlx.config.dumping import without_defaults
from rlx.jobs.base import parse_settings
from rlx.run.fingerprints import fingerprint
from rlx.storage import RunFolder


def settings_of(**changes):
    config = recipes.rl()
    for key, value in changes.items():
        config[key] = value
    return parse_settings(config)[1]


def stored(tmp_path, config):
    (folder := RunFolder(tmp_path / "run")).write_config(config)
    return folder


def test_a_component_is_stored_by_its_public_name():
    assert credit.ranks.__module__ != "rlx.credit"
    assert reference(credit.ranks) == "rlx.credit:ranks"


@pytest.fixture
def older(tmp_path):
    """Stored before a key, a section's key, a whole section and an option existed."""
    config = copy.deepcopy(dump(settings_of()))
    del config["epochs"], config["sampling"]["group_size"], config["queue"]
    del config["optimizer"]["b2"]
    return stored(tmp_path, config)


def test_keys_that_came_later_count_as_their_defaults(older):
    older.check(settings_of())


def test_keys_that_came_later_cannot_be_changed(older):
    with pytest.raises(InputError, match="epochs was 1 and is now 2"):
        older.check(settings_of(epochs=2))
    with pytest.raises(InputError, match=r"optimizer.b2 was 0.999 and is now 0.5"):
        older.check(settings_of(optimizer=use("rlx.optimizers:adamw", b2=0.5)))


def test_a_section_that_was_off_is_not_taken_for_a_new_one(older):
    with pytest.raises(InputError, match=r"critic\.loss was None"):
        older.check(settings_of(critic=recipes.critic()))


def test_a_project_may_be_copied_or_moved(tmp_path, monkeypatch):
    for name in ("old/mine.py", "new/mine.py", "new/other.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def keep(correctness, scores): ...\n")
    old, new, other = (
        {"group_filter": Component(load_file(tmp_path / name).keep)}
        for name in ("old/mine.py", "new/mine.py", "new/other.py")
    )
    (folder := stored(tmp_path, dump(old))).check(new)
    with pytest.raises(InputError, match=r"group_filter\.fn was"):
        folder.check(other)
    (tmp_path / "old/mine.py").unlink()
    monkeypatch.chdir(tmp_path / "new")
    assert resolve(folder.read_config()["group_filter"]["fn"]) is new["group_filter"].fn


def test_a_function_may_get_another_public_home(tmp_path):
    ranks = {"credit": Component(credit.ranks)}
    config = dump(ranks)
    config["credit"]["fn"] = f"{credit.ranks.__module__}:ranks"
    stored(tmp_path, config).check(ranks)


def test_a_fingerprint_of_code_is_the_same_in_every_python(tmp_path):
    """Python 3.11 and 3.12 print this f-string differently. Runs store the fingerprint."""
    (file := tmp_path / "mine.py").write_text("def f(row):\n    return f\"{row['a']} x\"\n")
    assert fingerprint(f"{file}:f") == "f146935ebef64dce"


def test_what_identifies_a_stage_is_blind_to_new_keys_only():
    settings = settings_of(epochs=2)
    later = dataclasses.make_dataclass(
        "Later", [("novel", int, 3)], bases=(type(settings),), frozen=True
    )(**vars(settings))
    found = without_defaults(settings)
    assert (found["job"], found["epochs"]) == (settings.job, 2)
    assert without_defaults(later) == found
    assert without_defaults(dataclasses.replace(later, novel=4)) == found | {"novel": 4}
    reordered = settings_of(epochs=2, credit=chain(credit.standardize, credit.combine))
    assert without_defaults(reordered) != found
