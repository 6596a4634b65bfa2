"""Writes a file, or an addition to one, whole or not at all."""

import contextlib
import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, TextIO

from envrig import SetupError

_SQLITE_HEADER = b"SQLite format 3\0"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Yields a text file that takes the place of `path` if the block ends without an error.

    Until then the old file is untouched. A link stays a link, and a file keeps its permissions.
    A pipe, a device or /dev/stdout cannot be replaced, and is written as the text comes.
    """
    require_replaceable(path)
    with writing_errors(path), _open(path, "a") if is_stream(path) else _draft_of(path) as file:
        yield file


def replace_file(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def append_whole(file: BinaryIO, data: bytes) -> None:
    """Adds all of the data or none, to an unbuffered file that has no other writer."""
    with writing_errors(Path(file.name)):
        end, left = file.seek(0, os.SEEK_END), memoryview(data)
        try:
            while left:
                left = left[file.write(left) :]
        except OSError:
            file.truncate(end)
            raise


def require_replaceable(path: Path) -> None:
    """Raises the refusal that `replacing` would, so that a command can fail before its work."""
    with writing_errors(path):
        if is_stream(path):
            return
        target = path.resolve()
        if any(map(_is_database, {target, Path(re.sub("-(wal|shm|lock)$", "", str(target)))})):
            raise SetupError(f"{path} is a store or another database; name another file")
        if target.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, f"there is no folder {target.parent}")
        for needed in (target.parent, target):
            if needed.exists() and not os.access(needed, os.W_OK):
                raise OSError(errno.EACCES, f"{needed} is read-only")


@contextlib.contextmanager
def writing_errors(path: Path) -> Iterator[None]:
    """Turns a failure to write, such as a full disk, into an error that names the file."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader, such as `head`, has had enough, and a command exits quietly.
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor, and so no file to replace or delete."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    # /dev/stdout leads to a regular file if the shell redirected it, but that file is the shell's.
    while path.parent.resolve() != Path("/dev/fd").resolve():
        if not path.is_symlink():
            return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
        path = path.parent / path.readlink()
    return True


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[TextIO]:
    target = path.resolve()
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with _open(draft, "x") as file:
            if target.exists():
                old = target.stat()
                # Only root may give a file away, and some file systems have no permissions.
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                with contextlib.suppress(PermissionError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            # Some file systems report a full disk only here.
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _open(path: Path, mode: Literal["a", "x"]) -> TextIO:
    return path.open(mode, encoding="utf-8", errors="replace")


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
