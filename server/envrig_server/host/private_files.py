"""Finds an environment's source and data, which hold its answers."""

import contextlib
import functools
import importlib.util
import os
import re
import shutil
import site
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import envrig
import envrig_common
import envrig_server
from envrig_common import private_paths
from envrig_common.config import ServerConfig
from envrig_server import Environment

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc", "/proc", "/sys", "/dev", "/run", "~/.config")
_BETWEEN_PATHS = re.compile(r"""[\s:,="'\[\]]+""")


def named(cls: type[Environment], config: ServerConfig) -> Iterator[Path]:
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


def _is_program(path: str) -> bool:
    programs = shutil.which(os.path.basename(path)), sys.executable
    return any(program and os.path.samefile(program, path) for program in programs)


def watch_reads(config: ServerConfig) -> None:
    """Keeps private whatever this process reads from now on, such as a file that its code names.

    It slows Python a little and cannot be undone, so only a server for an `--agent` does it.
    """
    if config.watches_reads:
        sys.addaudithook(_Reads().note)


class _Reads:
    """Tells the environment's own files from those that any program, an agent too, may need."""

    def __init__(self) -> None:
        self._began = time.time()
        self._private = private_paths.of_this_process()
        system = *_SYSTEM, sys.prefix, sys.base_prefix
        self._system = [Path(os.path.expanduser(folder)) for folder in system]
        self._cwd = Path.cwd()
        self._shared = [self._cwd, Path.home().resolve(), Path(tempfile.gettempdir()).resolve()]
        self._consider = functools.lru_cache(maxsize=4096)(self._add)

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            is_read = args[2] & os.O_ACCMODE != os.O_WRONLY
        elif event in ("os.listdir", "os.scandir"):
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
        path = Path(name)
        # A project may lie within a system folder, as /usr/src/app does.
        in_project = path.is_relative_to(self._cwd)
        system = (f for f in self._system if not (in_project and self._cwd.is_relative_to(f)))
        if _within(path, [*system, *_installations()]) or path.name.startswith("."):
            return
        path = path.resolve()
        # What is newer than the process is an episode's scratch.
        if self._began < path.stat().st_mtime < time.time():
            return
        folder = path if path.is_dir() else path.parent
        shared = [*self._shared, *(Path(entry).resolve() for entry in sys.path)]
        # Other tasks' data lies beside this one's.
        if path.suffix != ".py" and not any(each.is_relative_to(folder) for each in shared):
            self._private.add([folder])
        elif path.is_file():
            self._private.add([path])


@functools.cache
def _installations() -> list[Path]:
    """Where Python, its libraries and envrig itself are."""
    own = [package.__path__[0] for package in (envrig, envrig_common, envrig_server)]
    libraries = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)]
    return [Path(folder) for folder in (*own, *libraries)]


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
