"""A program written against a release keeps working. See listing.py for what that covers."""

import ast
import inspect

import pytest

from rlx import InputError, credit, recipes
from rlx.config import reference, resolve
from tests.interface import listing

UPDATE = "Run `python -m tests.interface.listing`."


@pytest.fixture(scope="module")
def today():
    return listing.listing()


def is_kept(line, today):
    if line in today or not line.startswith(listing.STORED):
        return line in today
    try:  # No shipped config names it any more, but stored runs still do.
        return reference(resolve(text := line.removeprefix(listing.STORED))) == text
    except InputError:
        return False


def test_nothing_that_was_released_has_gone(today):
    assert sorted(line for line in listing.released() if not is_kept(line, today)) == []


def test_all_that_is_public_is_recorded(today):
    assert sorted(today - listing.released()) == [], UPDATE


def test_the_reference_lists_the_public_names():
    assert listing.REFERENCE.read_text().partition(listing.HEADING)[2] == listing.table(), UPDATE


def original(scores, rollouts, scale=1.0, floor=0.0): ...


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda scores, rollouts, scale=1.0, floor=0.0, new=None: 0, False),
        (lambda scores, rollouts, scale=1.0: 0, True),
        (lambda scores, rollouts, factor=1.0, floor=0.0: 0, True),
        (lambda scores, rollouts, scale=2.0, floor=0.0: 0, True),
        (lambda scores, rollouts, floor=0.0, scale=1.0: 0, True),
        (lambda scores, rollouts, scale=1.0, floor=0.0, *, new: 0, True),
        (lambda scores, *, rollouts, scale=1.0, floor=0.0: 0, True),
    ],
    ids=["optional", "removed", "renamed", "default", "order", "required", "keyword"],
)
def test_a_changed_argument_is_noticed(changed, breaks):
    gone = set(listing.of_function("f", original)) - set(listing.of_function("f", changed))
    assert bool(gone) == breaks


def test_a_lost_name_or_key_is_noticed(monkeypatch):
    def without_epochs(config=recipes.rl()):  # noqa: B008
        del config["epochs"]
        return config

    monkeypatch.setattr(credit, "__all__", [name for name in credit.__all__ if name != "ranks"])
    monkeypatch.setattr(recipes, "rl", lambda: without_epochs())
    gone = listing.released() - {*listing.names(), *listing.config_keys()}
    assert {"rlx.credit.ranks", "config rl epochs=1"} <= gone
    assert not is_kept("stored rlx.credit:no_such_thing", set())


def test_public_functions_and_classes_say_what_they_do():
    found = {
        n: x for n, x in listing.public().items() if inspect.isfunction(x) or inspect.isclass(x)
    }
    # A dataclass without a docstring is given its signature as one.
    bare = (n for n, x in found.items() if not x.__doc__ or x.__doc__.startswith(f"{x.__name__}("))
    assert list(bare) == []


def test_the_shipped_configs_need_only_public_names():
    """They are what users copy. The testbed's further tasks are theirs to leave behind."""
    public = {*listing.public(), *(module.__name__ for module in listing.modules())}
    private = {
        f"{file.name}: {node.module}.{alias.name}"
        for file in (listing.ROOT / "configs").glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "rlx"
        for alias in node.names
        if f"{node.module}.{alias.name}" not in public
        and not node.module.startswith(("rlx.configs", "rlx.testbed"))
    }
    assert private == set()
