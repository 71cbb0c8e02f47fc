"""The manual uses only public names, and leaves out no transform and no key."""

import ast
import importlib
import re
import types

import pytest

from rlx import recipes
from rlx.config import dump
from rlx.jobs.base import parse_settings
from rlx.rewards import intrinsic
from tests.credit.test_properties import CASES, ON_TREES
from tests.docs import pages

EXAMPLES = pages.in_manual("python")


def is_public(dotted):
    """Whether it names a module with `__all__`, or something that is reached through one."""
    found = importlib.import_module("rlx")
    for name in dotted.split(".")[1:]:
        if not isinstance(found, types.ModuleType):
            return True
        if name in getattr(found, "__all__", ()):
            found = getattr(found, name)
            continue
        try:
            found = importlib.import_module(f"{found.__name__}.{name}")
        except ModuleNotFoundError:
            return False
    return not isinstance(found, types.ModuleType) or hasattr(found, "__all__")


def private_names(source):
    nodes, imported, used = list(ast.walk(ast.parse(source))), {}, set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imported |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
        elif isinstance(node, ast.Import):
            imported |= {x.asname or x.name: x.name for x in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported and re.fullmatch(r"[\w.]+", rest):
                used.add(f"{imported[first]}.{rest}")
    ours = {name for name in used | set(imported.values()) if name.split(".")[0] == "rlx"}
    return sorted(name for name in ours if not is_public(name))


@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_uses_only_public_names(place):
    assert private_names(EXAMPLES[place].text) == []


def test_a_private_name_is_noticed():
    source = "from rlx import credit\nfrom rlx.jobs import base\ncredit.run, credit.center"
    assert private_names(source) == ["rlx.credit.run", "rlx.jobs.base"]


def test_every_transform_and_intrinsic_reward_has_its_row():
    cases = {case.values[0].fn for case in CASES} | set(ON_TREES)
    names = {fn.__name__ for fn in cases if fn.__module__.startswith("rlx.credit")}
    names |= {name for name in intrinsic.__all__ if hasattr(getattr(intrinsic, name), "level")}
    page = (pages.ROOT / "docs/rewards-and-credit.md").read_text()
    assert names - set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) == set()


@pytest.mark.parametrize(
    "job",
    [
        "rl",
        "sft",
        "rejection_sampling",
        "reward_model",
        "preference",
        "labelling",
        "editing",
        "step_labelling",
        "process_reward_model",
        "assessment",
    ],
)
def test_every_key_is_documented(job):
    # The generated list of public names explains no key.
    text = "".join(page.read_text().partition("## Public names")[0] for page in pages.MANUAL)
    spans = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    config = dump(parse_settings(getattr(recipes, job)())[0].Settings())
    keys = {
        *config,
        *(key for value in config.values() if isinstance(value, dict) for key in value),
    }
    assert keys - spans - {"fn", "job"} == set()
