"""The lock by which one proxy at a time owns a store."""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from envrig import SetupError

# `is_owned` holds the lock for an instant, which must not keep a proxy from starting.
_RETRY_SECONDS = (0.01, 0.1)


@contextlib.contextmanager
def owning(store: Path) -> Iterator[None]:
    with contextlib.ExitStack() as resources:
        try:
            store.parent.mkdir(parents=True, exist_ok=True)
            _take(resources.enter_context(_lock_file(store).open("w")))
        except BlockingIOError:
            message = f"another proxy is using the store {store}; pass another --store"
            raise SetupError(message) from None
        except OSError as error:
            raise SetupError(f"cannot open the store {store}: {error.strerror}") from None
        yield


def is_owned(store: Path) -> bool:
    """Whether a proxy is running on this store."""
    try:
        with _lock_file(store).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _take(lock: IO[str]) -> None:
    for pause in _RETRY_SECONDS:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(pause)
    return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lock_file(store: Path) -> Path:
    return Path(f"{store.resolve()}-lock")
