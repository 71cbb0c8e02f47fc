"""Functions as text: `module:name` or `file.py:name`, so that nothing needs a registry."""

import contextlib
import hashlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rlx.errors import InputError, suggest

logger = logging.getLogger("rlx")

_FILE_MODULE = "_rlx_file_"


def load_file(path: str | Path) -> ModuleType:
    """Imports a Python file, once for each content, so its functions keep their identity."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    source = file.read_bytes()
    name = _FILE_MODULE + hashlib.sha256(bytes(file) + source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    # Like a script, the file may import its neighbours; unlike one, they shadow nothing.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        exec(compile(source, file, "exec"), module.__dict__)
    except Exception as error:
        del sys.modules[name]
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} cannot be loaded: {describe(error, file)}") from error
    return module


def describe(error: Exception, file: str | Path) -> str:
    """An exception on one line, with the line of `file` that it came through."""
    where, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == str(file):
            where = f" (line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"


def reference(fn: Callable[..., Any]) -> str:
    """The text that `resolve` turns back into `fn`."""
    name, module = getattr(fn, "__qualname__", "<"), getattr(fn, "__module__", "")
    if "<" in name:
        raise InputError(
            f"{fn!r} has no name that a run could store. Define it with `def` at the top level "
            "of a file, and pass its settings as keyword arguments of `use`."
        )
    if module.startswith(_FILE_MODULE):
        return f"{sys.modules[module].__file__}:{name}"
    return f"{_public_home(module, name, fn)}:{name}"


def _public_home(module: str, name: str, fn: Callable[..., Any]) -> str:
    """The package of rlx that exports `fn`, so that stored runs outlive a move of its file."""
    parts = module.split(".") if module.startswith("rlx.") else []
    for package in (sys.modules[".".join(parts[:end])] for end in range(2, len(parts))):
        if name in getattr(package, "__all__", ()) and getattr(package, name) is fn:
            return package.__name__
    return module


def without_folder(text: str) -> str:
    """A reference to a user's function, as it stays when their project moves."""
    place, _, name = text.rpartition(":")
    return f"{Path(place).name}:{name}" if place.endswith(".py") else text


def is_same(then: str, fn: Callable[..., Any]) -> bool:
    """Whether a stored reference means `fn`, whose project or public home may have moved."""
    if without_folder(then) == without_folder(reference(fn)):
        return True
    with contextlib.suppress(InputError):
        return then.startswith("rlx.") and resolve(then) is fn
    return False


def _find_file(place: str) -> str:
    """A run stores absolute paths, so after a move its file is looked for in the current folder."""
    path, here = Path(place), Path(Path(place).name)
    if path.is_absolute() and not path.exists() and here.is_file():
        logger.warning("There is no file %s, so %s is used.", place, here.resolve())
        return str(here)
    return place


def _import(module: str) -> ModuleType:
    """A run may name a neighbour of its config file, so the current folder is the last resort."""
    top = module.partition(".")[0]
    if Path(f"{top}.py").is_file() and top not in sys.modules and not importlib.util.find_spec(top):
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(module)


def resolve(text: str) -> Callable[..., Any]:
    """The function that `module:name` or `file.py:name` refers to."""
    place, _, name = text.rpartition(":")
    if not place or not name:
        raise InputError(f"{text!r} does not name a function. Write module:name or file.py:name.")
    try:
        found: Any = load_file(_find_file(place)) if place.endswith(".py") else _import(place)
    except (ImportError, TypeError) as error:
        raise InputError(f"{text!r} cannot be imported: {error}.") from error
    for part in name.split("."):
        if place == "__main__" and not hasattr(found, part):
            raise InputError(
                f"{name!r} was defined in the script or notebook that started the run, and "
                f"exists only there. Name it with its file, as in --reward FILE.py:{name}. A "
                'script must then train only under `if __name__ == "__main__":`.'
            )
        if not hasattr(found, part):
            public = [n for n in dir(found) if n[0] != "_" and callable(getattr(found, n))]
            raise InputError(f"{place} has no {name!r}. {suggest(part, public)}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{text!r} is not a function.")
    return found
