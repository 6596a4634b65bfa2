"""Loads a user's code, as from `module:Class` or `file.py:Class`."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from envrig.errors import SetupError, suggest, summarize


def load_class(spec: str) -> type:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise SetupError(f"{spec!r} names no class: write file.py:Class or module:Class")
    module = load_module(where)
    found = getattr(module, name, None)
    if not isinstance(found, type):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise SetupError(f"{where} has no class {name!r}; {suggest(name, classes)}")
    return found


def is_python_file(where: str) -> bool:
    return where.lower().endswith(".py")


def load_module(where: str) -> ModuleType:
    """From `file.py`, or by a module's name."""
    try:
        return _import_file(Path(where)) if is_python_file(where) else _import_module(where)
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"cannot load {where}: {summarize(error)}{origin(error)}") from error


def origin(error: BaseException) -> str:
    """Where an error was raised, as a suffix for a one-line message."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames or frames[-1].filename.startswith("<"):
        return ""
    return f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})"


def _import_module(name: str) -> ModuleType:
    # As `python -m` does; a console script's path lacks the working folder.
    if "" not in sys.path:
        sys.path.append("")
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SetupError(f"there is no file {path}")
    path = path.resolve()
    name = path.stem
    # Its own name keeps its classes picklable; a taken one must not be shadowed.
    while name in sys.modules or _installed_elsewhere(name, path):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _installed_elsewhere(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin != str(path)
