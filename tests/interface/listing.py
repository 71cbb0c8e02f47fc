"""The public interface, as one line for each thing that a program may rely on.

`python -m tests.interface.listing` adds new lines to released.txt, and never takes one away. (Take
away a `requires` line yourself when one of its arguments gains a default.) It also writes the list
of public names in docs/reference.md.
"""

import argparse
import dataclasses
import enum
import functools
import importlib
import inspect
import json
import re
from pathlib import Path

import rlx
from rlx import recipes
from rlx.cli.arguments import parser
from rlx.config import dump, resolve
from rlx.evals import benchmarks
from rlx.evals.comparison import Estimate
from rlx.evals.search import running
from rlx.jobs import descent, rl_state
from rlx.jobs.base import parse_settings
from rlx.run.evaluation.policy import EvalSettings
from rlx.run.loop import Progress
from rlx.run.sweeps.compare import Comparison, Row

ROOT = Path(__file__).parents[2]
RELEASED, REFERENCE = Path(__file__).with_name("released.txt"), ROOT / "docs/reference.md"
HEADING = "## Public names\n"
STORED, REQUIRES = "stored ", " requires ("

# Users are handed these and never build them. Of each, only what the manual names is public.
HANDED_OVER = {"Draft", "Evaluated", "Groups", "History", "Judged", "Judging", "Search", "Writer"}


def modules():
    """A module is public if it has `__all__`."""
    files = (f for f in (ROOT / "rlx").rglob("*.py") if re.search("^__all__", f.read_text(), re.M))
    parts = (file.relative_to(ROOT).with_suffix("").parts for file in files)
    names = sorted(".".join(own).removesuffix(".__init__") for own in parts)
    return [importlib.import_module(name) for name in names]


def public():
    """Each public object by its dotted name."""
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules() for name in m.__all__}


def of_function(name, fn):
    parameters = [p for p in inspect.signature(fn).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    shown_required = (f"{p.name}{'=' * (p.kind is p.KEYWORD_ONLY)}" for p in required)
    yield f"{name}{REQUIRES}{', '.join(shown_required)})"
    for place, p in enumerate(parameters):
        where = f" at {place}" if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) else ""
        if p not in named:
            yield f"{name}({'*' if p.kind is p.VAR_POSITIONAL else '**'})"
        elif p.default is not p.empty:
            yield f"{name}({p.name}={shown(p.default)}){where}"


def shown(value):
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        return getattr(value, "__name__", "...")


@functools.cache
def documented():
    """The words in the manual's code, apart from its list of public names."""
    pages = (page.read_text().partition(HEADING)[0] for page in REFERENCE.parent.glob("*.md"))
    spans = (span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page, re.S))
    return {word for span in spans for word in re.findall(r"\w+", span)}


def of_class(name, kind):
    is_built = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    is_built = is_built or (inspect.isfunction(kind.__init__) and not issubclass(kind, enum.Enum))
    is_protocol, is_handed = getattr(kind, "_is_protocol", False), kind.__name__ in HANDED_OVER
    if is_built and not is_protocol and not is_handed:
        yield from of_function(name, kind)
    for base in (base for base in kind.__mro__ if base.__module__.startswith("rlx")):
        for member in {**vars(base), **inspect.get_annotations(base)}:
            if not member.startswith("_") and (not is_handed or member in documented()):
                yield f"{name}.{member}"
                if inspect.isfunction(method := getattr(kind, member, None)):
                    yield from of_function(f"{name}.{member}", method)


def names():
    for kind in (Comparison, Row, Estimate):  # What `rlx.sweep` returns.
        yield from (f"result {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
    for name, found in public().items():
        yield name
        if inspect.isclass(found):
            yield from of_class(name, found)
        elif inspect.isfunction(inspect.unwrap(found)):
            yield from of_function(name, found)


def flags():
    (commands,) = (a for a in parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, own in commands.choices.items():
        positional = [action.metavar for action in own._actions if not action.option_strings]
        required = [a.option_strings[0] for a in own._actions if a.option_strings and a.required]
        yield " ".join(["$ rlx", command, *positional, *required])
        for action in own._actions:
            for flag in set(action.option_strings) - {"-h", "--help"}:
                yield f"$ rlx {command} {flag} (default {shown(action.default)})"
                yield from (f"$ rlx {command} {flag} {choice}" for choice in action.choices or ())


def leaves(node, key=""):
    if not isinstance(node, dict) or not node:
        yield key, node
    for name, value in node.items() if isinstance(node, dict) else ():
        yield from leaves(value, f"{key}.{name}" if key else name)


def config_keys():
    """With their defaults, since a stored run that predates a key counts on its default."""
    sections = {"eval": dump(EvalSettings()), "online": recipes.online("").to_dict()}
    for name in recipes.__all__:
        if not inspect.signature(make := getattr(recipes, name)).parameters:
            sections[name] = make().to_dict()
    for name, config in sections.items():
        yield from (f"config {name} {key}={shown(value)}" for key, value in leaves(config))


def shipped():
    """Their names, and the functions that runs of them have stored."""
    tables = {"reward": rlx.rewards, "search": running, "benchmark": benchmarks}
    for kind, module in tables.items():
        yield from (f"shipped {kind} {name}" for name in module.SHIPPED)
    found = set()
    for name in recipes.shipped("configs") | recipes.shipped("experiments"):
        yield f"shipped {name}"
        parameters = inspect.signature(getattr(recipes.find(name), "get_config", lambda: 0))
        required = any(p.default is p.empty for p in parameters.parameters.values())
        for config in recipes.load_sweep(name + ":FILE" * required).arms.values():
            for key, value in leaves(dump(parse_settings(config)[1])):
                if key.rpartition(".")[2] in ("fn", "job"):
                    found.add(value)
    public_functions = set(map(id, public().values()))
    for text in found:
        yield STORED + text
        if inspect.isfunction(fn := resolve(text)) and id(fn) not in public_functions:
            lines = of_function(text, fn)  # Its options are config keys. The rest is private.
            yield from (line.partition(" at ")[0] for line in lines if REQUIRES not in line)


def state():
    """The names under which a checkpoint holds its arrays and its progress."""
    for kind in (rl_state.State, rl_state.Ahead, descent.State, Progress):
        yield from (f"checkpoint {kind.__name__}.{f.name}" for f in dataclasses.fields(kind))


def variables():
    texts = (file.read_text() for file in (ROOT / "rlx").rglob("*.py"))
    return {f"variable {name}" for text in texts for name in re.findall(r'"(RLX_\w+)"', text)}


def listing():
    return {*names(), *flags(), *config_keys(), *shipped(), *state(), *variables()}


def released():
    return set(RELEASED.read_text(encoding="utf-8").splitlines())


def table():
    rows = [
        f"| `{module.__name__}` | {', '.join(f'`{name}`' for name in module.__all__)} |"
        for module in modules()
    ]
    return "\n".join(["", "| Module | Names |", "|---|---|", *rows, ""])


if __name__ == "__main__":
    lines = listing() | (released() if RELEASED.exists() else set())
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
    REFERENCE.write_text(REFERENCE.read_text().partition(HEADING)[0] + HEADING + table())
