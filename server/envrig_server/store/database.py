"""How a store's file is opened."""

import os
import sqlite3
from pathlib import Path

from envrig import SetupError
from envrig_server.store import formats

BUSY_SECONDS = 2.0
PAGE_BYTES = 8192


def connect(path: Path, *, write: bool) -> sqlite3.Connection:
    """Opens a store. A writer creates it if need be; no other kind of file is ever changed."""
    if not write and not path.is_file():
        raise SetupError(f"there is no store at {path}")
    try:
        return _open(path, "mode=rwc", write=True) if write else _open_to_read(path.resolve())
    except (sqlite3.Error, ValueError) as error:
        raise SetupError(f"cannot open the store {path}: {error}") from None


def _open_to_read(path: Path) -> sqlite3.Connection:
    try:
        return _open(path, "mode=ro")
    except sqlite3.Error as error:
        refused = error.sqlite_errorcode & 0xFF in (
            sqlite3.SQLITE_CANTOPEN,
            sqlite3.SQLITE_READONLY,
        )
        if not refused or os.access(path.parent, os.W_OK):
            raise
    # SQLite cannot make the log or its index here. A proxy would have made both, so none is writing
    # and no lock is needed. In exclusive mode, SQLite keeps the log's index in memory.
    if Path(f"{path}-wal").exists():
        return _open(path, "mode=ro&vfs=unix-none", first="PRAGMA locking_mode = EXCLUSIVE")
    return _open(path, "immutable=1")


def _open(path: Path, options: str, first: str = "", write: bool = False) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?{options}"
    database = sqlite3.connect(
        uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    database.row_factory = sqlite3.Row
    try:
        database.execute(first)
        _prepare(database, write)
    except BaseException:
        database.close()
        raise
    return database


def is_locked(error: Exception | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _prepare(database: sqlite3.Connection, write: bool) -> None:
    def one(query: str) -> int:
        return int(database.execute(query).fetchone()[0])

    if write and not one("SELECT count(*) FROM sqlite_master"):
        database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        formats.migrate(database, 0)
    if one("PRAGMA application_id") != formats.APPLICATION_ID:
        raise ValueError("it is not an envrig store")
    if (version := one("PRAGMA user_version")) not in range(1, formats.VERSION + 1):
        latest = formats.VERSION
        raise ValueError(f"it has format {version} and this envrig reads {latest}; upgrade envrig")
    if not write:
        if version < formats.VERSION:
            formats.stand_in(database)
        return
    database.execute("PRAGMA journal_mode = WAL")
    # A commit survives the process's death. Only a power cut can cost the last few.
    database.execute("PRAGMA synchronous = NORMAL")
    formats.migrate(database, version)
    # `Commits` waits for a lock itself, since it may be on the event loop.
    database.execute("PRAGMA busy_timeout = 0")
    try:
        database.executescript("BEGIN IMMEDIATE; COMMIT")
    except sqlite3.Error as error:
        if not is_locked(error):
            raise
