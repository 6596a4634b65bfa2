"""The store's format, and how a file of it is opened."""

import os
import sqlite3
from pathlib import Path

from envrig import SetupError

VERSION = 2
BUSY_SECONDS = 2.0
_APPLICATION_ID = int.from_bytes(b"erig")

# `verdict`, `fault`, `request` and `record` hold envrig.v1 messages: Verdict, Fault, ResetRequest
# and TrajectoryStep. `request` is null if the Reset failed. `end_number` counts the endings.
# `success` and `fault_kind` repeat what the messages say, so that queries can count them.
# `steps.py`, `leases.py`, `curricula.py`, `notes.py`, `retention.py` and `held_out.py` explain
# their tables. This is format 1, from which a writer brings every store up to date.
_SCHEMA = f"""
PRAGMA page_size = 8192;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE environments (
    name TEXT PRIMARY KEY,
    instructions TEXT NOT NULL
);
CREATE TABLE mcp_key AS SELECT randomblob(32) AS key;
CREATE TABLE harnesses (
    digest TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    content TEXT NOT NULL
);
CREATE TABLE offered_harnesses (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL REFERENCES harnesses
);
CREATE TABLE episodes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    episode_id TEXT NOT NULL,
    env TEXT NOT NULL,
    task TEXT NOT NULL,
    split TEXT NOT NULL,
    held_out INTEGER NOT NULL,
    seed INTEGER NOT NULL,
    harness TEXT NOT NULL,
    harness_digest TEXT NOT NULL,
    "group" TEXT NOT NULL,
    forked_from TEXT NOT NULL,
    forked_at INTEGER NOT NULL,
    request BLOB,
    curriculum_version INTEGER,
    last_row INTEGER NOT NULL DEFAULT 0,
    opened_at REAL NOT NULL,
    ended_at REAL NOT NULL DEFAULT 0,
    ending INTEGER NOT NULL DEFAULT 0,
    end_number INTEGER,
    success INTEGER,
    fault_kind TEXT,
    verdict BLOB,
    fault BLOB
);
CREATE INDEX episodes_by_id ON episodes (episode_id);
CREATE INDEX open_episodes ON episodes ("group") WHERE ending = 0;
CREATE INDEX endings ON episodes (end_number) WHERE end_number IS NOT NULL;
CREATE TABLE steps (
    row INTEGER PRIMARY KEY,
    episode INTEGER NOT NULL REFERENCES episodes,
    previous INTEGER NOT NULL,
    answers TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE TABLE backend_episodes (
    ticket INTEGER PRIMARY KEY,
    address TEXT NOT NULL,
    backend_id TEXT NOT NULL,
    episode_id TEXT NOT NULL,
    leg INTEGER NOT NULL,
    sound INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE curricula (
    number INTEGER PRIMARY KEY,
    env TEXT NOT NULL,
    version INTEGER NOT NULL,
    seeded_by TEXT NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (env, version)
);
CREATE TABLE groups (
    number INTEGER PRIMARY KEY,
    env TEXT NOT NULL,
    name TEXT NOT NULL,
    draw BLOB NOT NULL,
    UNIQUE (env, name)
);
COMMIT;
"""
# A writer adds the rest to any store that lacks it, and a reader makes do with empty stand-ins.
# A store of format 1 may or may not have the last uses, and the labels and notes.
_LAST_USES = """
BEGIN IMMEDIATE;
CREATE TABLE last_uses (
    kind TEXT NOT NULL,
    key NOT NULL,
    used_at REAL NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
INSERT INTO last_uses SELECT *, (julianday() - julianday('1970-01-01')) * 86400 FROM (
    SELECT 'harnesses', digest FROM harnesses
    UNION ALL SELECT 'groups', number FROM groups
    UNION ALL SELECT 'curricula', number FROM curricula
        WHERE (env, version) NOT IN (SELECT env, max(version) FROM curricula GROUP BY env)
);
CREATE INDEX oldest_uses ON last_uses (used_at);
COMMIT;
"""
_NOTES = """
CREATE {temporary} TABLE notes (
    name TEXT PRIMARY KEY,
    written_at REAL NOT NULL,
    content BLOB NOT NULL
);
CREATE {temporary} TABLE decisions (
    number INTEGER PRIMARY KEY,
    env TEXT NOT NULL,
    content BLOB NOT NULL
);
"""
_LABELS_AND_NOTES = f"""
BEGIN IMMEDIATE;
ALTER TABLE episodes ADD COLUMN label TEXT NOT NULL DEFAULT '';
{_NOTES.format(temporary="")}
COMMIT;
"""
# `marks` is a JSON list of names, or null for none.
_FORMAT_2 = """
BEGIN IMMEDIATE;
ALTER TABLE episodes ADD COLUMN fingerprint TEXT NOT NULL DEFAULT '';
ALTER TABLE episodes ADD COLUMN marks TEXT;
ALTER TABLE episodes ADD COLUMN rigged INTEGER NOT NULL DEFAULT 0;
CREATE TABLE held_out_tasks (
    env TEXT NOT NULL,
    task TEXT NOT NULL,
    PRIMARY KEY (env, task)
) WITHOUT ROWID;
PRAGMA user_version = 2;
COMMIT;
"""
_STAND_INS = """
PRAGMA temp_store = MEMORY;
CREATE TEMP VIEW episodes AS
    SELECT *, '' AS fingerprint, NULL AS marks, 0 AS rigged {label} FROM main.episodes;
"""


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
    database = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=BUSY_SECONDS)
    database.row_factory = sqlite3.Row
    try:
        database.execute(first)
        _prepare(database, write)
    except BaseException:
        database.close()
        raise
    return database


def is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _prepare(database: sqlite3.Connection, write: bool) -> None:
    def one(query: str) -> int:
        return int(database.execute(query).fetchone()[0])

    if write and not one("SELECT count(*) FROM sqlite_master"):
        database.executescript(_SCHEMA)
    if one("PRAGMA application_id") != _APPLICATION_ID:
        raise ValueError("it is not an envrig store")
    if (version := one("PRAGMA user_version")) not in range(1, VERSION + 1):
        raise ValueError(f"it has format {version} and this envrig reads {VERSION}; upgrade envrig")
    has_notes = one("SELECT count(*) FROM sqlite_master WHERE name = 'notes'")
    if version == 1 and not write:
        database.executescript(_STAND_INS.format(label="" if has_notes else ", '' AS label"))
    if not has_notes:
        database.executescript(_LABELS_AND_NOTES if write else _NOTES.format(temporary="TEMP"))
    if write:
        database.execute("PRAGMA journal_mode = WAL")
        # A commit survives the process's death. Only a power cut can cost the last few.
        database.execute("PRAGMA synchronous = NORMAL")
        if not one("SELECT count(*) FROM sqlite_master WHERE name = 'last_uses'"):
            database.executescript(_LAST_USES)
        if version == 1:
            database.executescript(_FORMAT_2)
        # The writer runs on the event loop, so `Commits` waits for a lock, and SQLite must not.
        database.execute("PRAGMA busy_timeout = 0")
        try:
            database.executescript("BEGIN IMMEDIATE; COMMIT")
        except sqlite3.Error as error:
            if not is_locked(error):
                raise
