"""Finds an environment's source and data, which hold its answers."""

import ast
import contextlib
import functools
import importlib.util
import os
import re
import shutil
import site
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envrig.text.python_code import parse_module
from envrig_common import private_paths
from envrig_common.config import ServerConfig
from envrig_common.plugins import is_python_file
from envrig_server import Environment

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc", "/proc", "/sys", "/dev", "/run", "~/.config")
_PACKAGES = ("envrig", "envrig_common", "envrig_server", "envrig_adapters")
_BETWEEN_PATHS = re.compile(r"""[\s:,="'\[\]]+""")


def named(cls: type[Environment], config: ServerConfig) -> Iterator[Path]:
    """The paths that the settings name, and those that their source files name in turn."""
    for path in _in_settings(cls, config):
        yield path
        yield from _in_source(path)


def _in_settings(cls: type[Environment], config: ServerConfig) -> Iterator[Path]:
    """The class's source, and the paths in the ENV, the options and the declared variables."""
    for base in cls.__mro__:
        # A class that a bridge makes with type() claims to be from the module `abc`.
        if Environment in base.__mro__[1:] and base.__module__ not in sys.stdlib_module_names:
            yield from _source(sys.modules.get(base.__module__))
    variables = (os.environ.get(name, "") for name in cls.environment_variables)
    for value in (*config.options.values(), *variables, config.env.partition(":")[2]):
        yield from _paths_in(value)
    yield from _paths_in(config.env) if ":" in config.env else ()


def _source(module: object) -> Iterator[Path]:
    if file := getattr(module, "__file__", None):
        # An installed package keeps its data beside its code.
        whole = getattr(module, "__package__", "") and _within(Path(file), _installations())
        yield Path(file).parent if whole else Path(file)


def _paths_in(text: str) -> Iterator[Path]:
    """The text as a path, and the files in it, as in `grade.py:grade` or a server's command."""
    for part in filter(None, {text, *_BETWEEN_PATHS.split(text)}):
        path = os.path.expanduser(part)
        # Prose may hold a word that is also a folder's name, or a lone slash.
        may_be_folder = part == text or ("/" in part and part.strip("./"))
        is_folder = os.path.isdir(path) and may_be_folder and path.strip("/")
        if is_folder or (os.path.isfile(path) and not _is_program(path)):
            yield Path(path)


def _in_source(file: Path) -> Iterator[Path]:
    """The paths among a Python file's strings. A verifier may first read one after the agent."""
    if not (is_python_file(file.name) and _is_own(file)):
        return
    try:
        nodes = ast.walk(parse_module(file.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    # The fixed start of a path, as in f"answers/task_{n}.json", names a folder.
    texts |= set(map(os.path.dirname, texts))
    for text in (text for text in texts if text.strip("./") and text.isprintable()):
        for base in {Path.cwd(), file.absolute().parent}:
            if os.path.exists(name := base / os.path.expanduser(text)):
                path = name.resolve()
                if _is_own(path) and not (_is_shared(path) or _is_program(str(path))):
                    yield path


def _is_program(path: str) -> bool:
    programs = shutil.which(os.path.basename(path)), sys.executable
    return any(program and os.path.samefile(program, path) for program in programs)


def watch_reads(config: ServerConfig) -> None:
    """Keeps private whatever this process reads from now on, such as a file that its code names.

    It slows Python a little and cannot be undone, so only a server for an `--agent` does it.
    """
    if config.watches_reads:
        _installations()  # finding them opens files
        sys.addaudithook(_Reads().note)


class _Reads:
    """Lists the environment's own files as Python opens them."""

    def __init__(self) -> None:
        self._began = time.time()
        self._private = private_paths.of_this_process()
        self._sources: set[Path] = set()
        self._consider = functools.lru_cache(maxsize=4096)(self._add)

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            is_read = args[2] & os.O_ACCMODE != os.O_WRONLY
        elif event in ("os.listdir", "os.scandir", "sqlite3.connect"):
            # An import lists a package, of which the environment may use only a part.
            is_read = "importlib" not in sys._getframe(1).f_code.co_filename
        else:
            return
        if is_read and isinstance(args[0], str | bytes | os.PathLike):
            # The call that is being watched reports a bad path by itself.
            with contextlib.suppress(OSError, ValueError):
                self._consider(os.path.abspath(os.fsdecode(args[0])))

    def _add(self, name: str) -> None:
        if name.endswith(".pyc"):
            name = importlib.util.source_from_cache(name)
        if not (_is_own(Path(name)) and _is_own(path := Path(name).resolve())):
            return
        # What is newer than the process is an episode's scratch.
        if self._began < path.stat().st_mtime < time.time() or path in self._sources:
            return
        folder = path if path.is_dir() else path.parent
        if is_python_file(path.name):
            self._sources.add(path)
            self._private.add([path, *_in_source(path)])
        elif not _is_shared(folder):
            # Other tasks' data lies beside this one's.
            self._private.add([folder])
        elif path.is_file():
            self._private.add([path])


def _is_own(path: Path) -> bool:
    """Tells the environment's own files from those that any program, an agent too, may need."""
    cwd, path = Path.cwd(), path.absolute()
    system = [Path(os.path.expanduser(f)) for f in (*_SYSTEM, sys.prefix, sys.base_prefix)]
    # A project may lie within a system folder, as /usr/src/app does.
    if path.is_relative_to(cwd) and cwd != Path("/"):
        system = [folder for folder in system if not cwd.is_relative_to(folder)]
    return not (_within(path, [*system, *_installations()]) or path.name.startswith("."))


def _is_shared(folder: Path) -> bool:
    """Whether it holds a folder that other programs work in too."""
    common = os.getcwd(), os.path.expanduser("~"), os.environ.get("TMPDIR", ""), "/tmp", *sys.path
    return any(Path(each).resolve().is_relative_to(folder) for each in common)


@functools.cache
def _installations() -> list[Path]:
    """Where Python, its libraries and envrig itself are."""
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    own = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    libraries = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)]
    return [Path(folder) for folder in (*own, *libraries)]


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
