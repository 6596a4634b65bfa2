"""Moves the write-ahead log into the store, and first looks whether the store is still there.

SQLite would go on committing to files that were deleted, replaced or cut short, where nobody could
find the records, and a checkpoint would hide it.
"""

import contextlib
import logging
import os
import sqlite3
import threading
from pathlib import Path
from typing import NamedTuple

from envrig_server.store import database

_SIGNS_OF_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_IOERR_SHORT_READ,
)
_PAUSE_SECONDS = 0.1
# SQLite rewinds the log only after a checkpoint that no commit interrupts. So the writer runs one
# itself at the store's size, within these bounds. That is quick, since most pages have been moved.
_FEWEST_LOG_PAGES = 512
_MOST_LOG_PAGES = 8192
_LOG_SIZES_BEFORE_WARNING = 4
_CONTENT = """SELECT (SELECT key FROM mcp_key), schema_version, page_count * page_size,
    (SELECT ifnull(max(seq), 0) FROM sqlite_sequence)
    FROM pragma_schema_version, pragma_page_count, pragma_page_size"""
log = logging.getLogger(__name__)


class _Content(NamedTuple):
    """What tells a store from another, and from an earlier copy of itself."""

    key: bytes
    schema_version: int
    size: int
    episodes: int


class FileWatch:
    """A thread that compares the files at a store's path with those that the proxy opened."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self.loss = ""
        """What has become of the store, if it is lost. That is final."""
        pages = most_bytes // database.PAGE_BYTES
        self.log_pages = min(max(pages, _FEWEST_LOG_PAGES), _MOST_LOG_PAGES)
        self._path = path.absolute()
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        self._content = self._read()
        self._least_size = min(self._content.size, path.stat().st_size)
        files = self._path, *(Path(f"{path.resolve()}-{end}") for end in ("wal", "shm"))
        self._files = {file: file.stat() for file in files}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="envrig-checkpoints", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._db.close()

    def _run(self) -> None:
        was_held = False
        while not self._stop.wait(_PAUSE_SECONDS):
            # A passing failure of the disk, or a lock, is no sign of a loss.
            with contextlib.suppress(OSError, sqlite3.Error):
                if cause := self._moved() or self._damaged():
                    self.loss = f"{cause} while the proxy ran; restart the proxy"
                    message = "the store %s is lost, and calls will fault: %s"
                    log.error(message, self._path, self.loss)
                    return
                _, pages, moved = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                is_held = pages - moved > _LOG_SIZES_BEFORE_WARNING * self.log_pages
                if is_held and not was_held:
                    message = "a reader keeps a transaction open on %s, so its log grows meanwhile"
                    log.warning(message, self._path)
                was_held = is_held

    def _moved(self) -> str:
        for file, opened in self._files.items():
            try:
                if os.path.samestat(file.stat(), opened):
                    continue
                cause = f"{file.name} was replaced"
            except (FileNotFoundError, NotADirectoryError):
                cause = f"{file.name} was deleted or moved"
            # This saves the log's records to the file that is open, wherever it is now. It also
            # empties the log, which would otherwise corrupt a store that has taken the old name.
            self.loss = cause
            with contextlib.suppress(sqlite3.Error):
                self._db.execute(f"PRAGMA busy_timeout = {database.BUSY_SECONDS * 1000:.0f}")
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return cause
        return ""

    def _damaged(self) -> str:
        cause = f"{self._path.name} was truncated or overwritten"
        size, earlier = self._path.stat().st_size, self._content
        try:
            now = self._read()
        except sqlite3.Error as error:
            if error.sqlite_errorcode in _SIGNS_OF_DAMAGE or not size:
                return cause
            raise
        # VACUUM shrinks the file without harm, and changes the schema's version.
        shrunk = size < self._least_size and now.schema_version == earlier.schema_version
        if shrunk or now.key != earlier.key or now.episodes < earlier.episodes:
            return cause
        self._content, self._least_size = now, min(size, now.size)
        return ""

    def _read(self) -> _Content:
        # The cache would go on showing what the file once held.
        self._db.execute("PRAGMA shrink_memory")
        return _Content(*self._db.execute(_CONTENT).fetchone())
