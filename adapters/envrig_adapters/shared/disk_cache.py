"""Keeps slow results on disk, for every worker and run."""

import contextlib
import hashlib
import os
import pickle
import zlib
from importlib import metadata
from pathlib import Path
from typing import Any


class DiskEntry:
    """The result for one question. A folder that cannot be written only costs time."""

    def __init__(self, benchmark: str, package: str, question: object) -> None:
        """The result holds for the installed version of `package`, which works it out."""
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        folder = home / "envrig" / benchmark / metadata.version(package)
        self._file = folder / hashlib.sha256(repr(question).encode()).hexdigest()

    def read(self) -> Any:
        """None if there is no result yet."""
        # zlib's checksum shows a file that another worker is still writing, or that is damaged.
        with contextlib.suppress(OSError, zlib.error):
            return pickle.loads(zlib.decompress(self._file.read_bytes()))
        return None

    def write(self, result: Any) -> None:
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(zlib.compress(pickle.dumps(result), level=1))
