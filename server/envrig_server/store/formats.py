"""The store's tables, as the numbered changes that lead from an empty file to today's format.

`verdict`, `fault`, `request` and `record` hold envrig.v1 messages: Verdict, Fault, ResetRequest and
TrajectoryStep. `request` is null if the Reset failed. `end_number` counts the endings. `success`
and `fault_kind` repeat what the messages say, so that queries can count them. `marks` is a JSON
list of names, or null for none. The modules that use the other tables explain them.
"""

import contextlib
import functools
import sqlite3

APPLICATION_ID = int.from_bytes(b"erig")

_FORMAT_1 = f"""
PRAGMA application_id = {APPLICATION_ID};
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
"""
# Two releases wrote format 1. The second added `label`, and the three tables that may exist.
_LABEL = "ALTER TABLE episodes ADD COLUMN label TEXT NOT NULL DEFAULT '';"
_FORMAT_2 = """
CREATE TABLE IF NOT EXISTS notes (
    name TEXT PRIMARY KEY,
    written_at REAL NOT NULL,
    content BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY,
    env TEXT NOT NULL,
    content BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS last_uses (
    kind TEXT NOT NULL,
    key NOT NULL,
    used_at REAL NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
INSERT OR IGNORE INTO last_uses SELECT *, (julianday() - julianday('1970-01-01')) * 86400 FROM (
    SELECT 'harnesses', digest FROM harnesses
    UNION ALL SELECT 'groups', number FROM groups
    UNION ALL SELECT 'curricula', number FROM curricula
        WHERE (env, version) NOT IN (SELECT env, max(version) FROM curricula GROUP BY env)
);
CREATE INDEX IF NOT EXISTS oldest_uses ON last_uses (used_at);
ALTER TABLE episodes ADD COLUMN fingerprint TEXT NOT NULL DEFAULT '';
ALTER TABLE episodes ADD COLUMN marks TEXT;
ALTER TABLE episodes ADD COLUMN rigged INTEGER NOT NULL DEFAULT 0;
CREATE TABLE held_out_tasks (
    env TEXT NOT NULL,
    task TEXT NOT NULL,
    PRIMARY KEY (env, task)
) WITHOUT ROWID;
"""
_FORMAT_3 = """
CREATE TABLE parts (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE step_parts (
    row INTEGER NOT NULL,
    start INTEGER NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (row, start)
) WITHOUT ROWID;
CREATE INDEX uses_of_parts ON step_parts (digest);
CREATE TRIGGER drop_unused_part AFTER DELETE ON step_parts
WHEN NOT EXISTS (SELECT 1 FROM step_parts WHERE digest = old.digest)
BEGIN DELETE FROM parts WHERE digest = old.digest; END;
"""
_MIGRATIONS = [_FORMAT_1, _FORMAT_2, _FORMAT_3]
VERSION = len(_MIGRATIONS)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Brings a store of this format, or an empty file of format 0, up to date a step at a time."""
    for number, changes in enumerate(_MIGRATIONS[version:], start=version + 1):
        label = _LABEL if number == 2 and "label" not in _columns(db, "episodes") else ""
        db.executescript(f"BEGIN IMMEDIATE; {label} {changes} PRAGMA user_version = {number}; END")


def stand_in(db: sqlite3.Connection) -> None:
    """Lets an older store be read as it is, through views that add what it lacks."""
    db.execute("PRAGMA temp_store = MEMORY")
    for table, defaults in _todays_tables().items():
        own = _columns(db, table)
        if lacking := [f"{value} AS {name}" for name, value in defaults.items() if name not in own]:
            rest = f", * FROM main.{table}" if own else " WHERE 0"
            db.execute(f"CREATE TEMP VIEW {table} AS SELECT {', '.join(lacking)}{rest}")


@functools.cache
def _todays_tables() -> dict[str, dict[str, str]]:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        migrate(db, 0)
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {table: _columns(db, table) for (table,) in tables}


def _columns(db: sqlite3.Connection, table: str) -> dict[str, str]:
    """Each one's default, in SQL."""
    query = "SELECT name, ifnull(dflt_value, 'NULL') FROM pragma_table_info(?)"
    return dict(map(tuple, db.execute(query, (table,))))
