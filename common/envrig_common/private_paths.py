"""The files that this user's envrig processes want kept from an `--agent` command.

Each process lists what it serves in a file that it keeps locked, so a list ends with its process.
What envrig writes, such as a store or solutions, is remembered for as long as it exists.
"""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Self

from envrig.errors import SetupError
from envrig.transport.local_token import state_folder

# A command names its output before it has written it.
_SECONDS_TO_APPEAR = 24 * 3600


class PrivatePaths:
    """A list of paths, which is in force until it is closed."""

    def __init__(self, paths: Iterable[str | Path] = ()) -> None:
        self._file: IO[bytes] | None = None
        # A server may run with no home. There `in_force` fails too, and so no agent is started.
        with contextlib.suppress(SetupError, OSError):
            self._file = tempfile.NamedTemporaryFile(buffering=0, dir=_folder("private"))  # noqa: SIM115
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self.add(paths)

    def add(self, paths: Iterable[str | Path]) -> None:
        if self._file:
            self._file.write(b"".join(os.fsencode(os.path.realpath(p)) + b"\0" for p in paths))

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(FileNotFoundError):
                file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


@functools.cache
def of_this_process() -> PrivatePaths:
    paths = PrivatePaths()
    atexit.register(paths.close)
    return paths


def store_files(store: str | Path) -> list[str]:
    """SQLite keeps the latest episodes in files beside the store."""
    return [os.path.realpath(store) + suffix for suffix in ("", "-wal", "-shm")]


def remember(paths: Iterable[str | Path]) -> None:
    """Keeps a link to each path, and deletes old links that lead nowhere."""
    with contextlib.suppress(SetupError, OSError):
        folder, old = _folder("written"), time.time() - _SECONDS_TO_APPEAR
        for link in folder.iterdir():
            with contextlib.suppress(OSError):
                if link.lstat().st_mtime < old and not link.exists():
                    link.unlink()
        for path in map(os.path.realpath, paths):
            with contextlib.suppress(FileExistsError):
                (folder / hashlib.sha256(os.fsencode(path)).hexdigest()).symlink_to(path)


def in_force() -> set[Path]:
    """The paths on all lists. It deletes the lists that killed processes left behind."""
    links = _folder("written").iterdir()
    paths = {link.resolve() for link in links if os.path.isfile(link) or os.path.isdir(link)}
    for file in _folder("private").iterdir():
        with contextlib.suppress(FileNotFoundError), file.open("rb") as listed:
            content = listed.read()
            try:
                fcntl.flock(listed, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                paths.update(Path(os.fsdecode(path)) for path in content.split(b"\0")[:-1])
            else:
                # An empty one may be new, and about to be locked.
                if content:
                    file.unlink()
    return paths


def _folder(name: str) -> Path:
    (folder := state_folder() / name).mkdir(exist_ok=True)
    return folder
