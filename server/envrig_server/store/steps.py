"""The table of steps: one log for all episodes, in which each row points to the step before it.

An index by episode would double the cost of a step, since every step would write a page of it.
Instead an episode's `last_row` is brought up to date when it ends, and before the log has grown by
`_TAIL_ROWS`. So an open episode's last step is in the log's tail, or else at `last_row`.
"""

import functools
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_server.store import parts

StepRow = tuple[bytes, str]
"""A serialized TrajectoryStep, and what else the proxy needs to resume, in a form of its own."""
_TAIL_ROWS = 4096
_TAIL = "FROM steps WHERE row > (SELECT max(row) FROM steps) - ?"
_COLUMNS = 5
_MOST_ROWS_AT_ONCE = 256


@dataclass(slots=True)
class RecordPosition:
    """Where an open episode's record stands."""

    number: int = 0
    last_row: int = 0


class StepLog:
    """Appends to the table, within its caller's transactions."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._last_row: int = db.execute("SELECT ifnull(max(row), 0) FROM steps").fetchone()[0]
        # The first commit saves the positions that the last proxy left in the tail.
        self._saved_row = self._last_row - _TAIL_ROWS
        self._unsaved = {
            number: RecordPosition(number, row) for number, row in latest_rows(db).items()
        }
        self._undo: list[tuple[RecordPosition, int]] = []

    def append(self, step_rows: Iterable[tuple[RecordPosition, StepRow]]) -> None:
        values: list[object] = []
        undo, unsaved = self._undo, self._unsaved
        for row, (position, (record, answers)) in enumerate(step_rows, self._last_row + 1):
            if len(record) >= parts.LEAST_BYTES:
                record = parts.cut_out(self._db, row, record)
            values += row, position.number, position.last_row, answers, record
            undo.append((position, position.last_row))
            unsaved[position.number] = position
            position.last_row = row
        self._last_row += len(values) // _COLUMNS
        # Each statement gives up the GIL, so there are few. Powers of two keep their kinds few too.
        while rows := min(len(values) // _COLUMNS, _MOST_ROWS_AT_ONCE):
            rows = 1 << rows.bit_length() - 1
            self._db.execute(_insert(rows), values[: rows * _COLUMNS])
            del values[: rows * _COLUMNS]

    def commit(self) -> None:
        if saving := self._last_row - self._saved_row >= _TAIL_ROWS:
            latest = {number: position.last_row for number, position in self._unsaved.items()}
            query = """UPDATE episodes SET last_row = value FROM json_each(?)
                WHERE number = CAST(key AS INTEGER) AND +ending = 0"""
            self._db.execute(query, (json.dumps(latest),))
        self._db.execute("COMMIT")
        self._undo.clear()
        if saving:
            self._saved_row = self._last_row
            self._unsaved.clear()

    def roll_back(self) -> None:
        for position, last_row in reversed(self._undo):
            position.last_row = last_row
        self._undo.clear()
        if self._db.in_transaction:
            self._db.execute("ROLLBACK")


@functools.cache
def _insert(rows: int) -> str:
    return "INSERT INTO steps VALUES " + ", ".join(["(?, ?, ?, ?, ?)"] * rows)


def latest_rows(db: sqlite3.Connection) -> dict[int, int]:
    """The last row of each episode that has one in the tail."""
    return dict(db.execute(f"SELECT episode, row {_TAIL} ORDER BY row", (_TAIL_ROWS,)).fetchall())


def latest_row(db: sqlite3.Connection, episode: int) -> int | None:
    """The episode's last row, if that is in the tail."""
    query = f"SELECT row {_TAIL} AND episode = ? ORDER BY row DESC LIMIT 1"
    found = db.execute(query, (_TAIL_ROWS, episode)).fetchone()
    return found[0] if found else None


_CHAIN = """WITH RECURSIVE chain (row) AS (
    SELECT ? UNION ALL SELECT previous FROM steps JOIN chain USING (row) WHERE previous
)"""


def rows_of(db: sqlite3.Connection, last_row: int) -> list[int]:
    """An episode's rows, from that of its Reset on."""
    query = f"{_CHAIN} SELECT row FROM chain ORDER BY row"
    return [row for (row,) in db.execute(query, (last_row,))]


def read(db: sqlite3.Connection, last_row: int) -> list[StepRow]:
    query = f"""{_CHAIN} SELECT row, record, answers, row IN (SELECT row FROM step_parts)
        FROM steps WHERE row IN chain ORDER BY row"""
    return [
        (parts.put_back(db, row, record) if has_parts else record, answers)
        for row, record, answers, has_parts in db.execute(query, (last_row,)).fetchall()
    ]


def put_note(db: sqlite3.Connection, row: int, note: admin.StepNote) -> None:
    # A full store may have dropped the episode meanwhile.
    if found := db.execute("SELECT record FROM steps WHERE row = ?", (row,)).fetchone():
        step = admin.TrajectoryStep.FromString(parts.put_back(db, row, found[0]))
        step.note = note.note
        step.ClearField("reply")
        if note.HasField("reply"):
            step.reply.CopyFrom(note.reply)
        db.execute("DELETE FROM step_parts WHERE row = ?", (row,))
        record = parts.cut_out(db, row, step.SerializeToString())
        db.execute("UPDATE steps SET record = ? WHERE row = ?", (record, row))


def drop(db: sqlite3.Connection, last_row: int) -> None:
    for table in ("step_parts", "steps"):
        db.execute(f"{_CHAIN} DELETE FROM {table} WHERE row IN chain", (last_row,))


def unpack(record: bytes) -> admin.TrajectoryStep:
    """Puts back what the last call had in common with the agent's result."""
    step = admin.TrajectoryStep.FromString(record)
    if step.calls and not step.calls[-1].HasField("result"):
        step.calls[-1].result.CopyFrom(step.result)
    elif step.calls:
        # Before format 3, a part was left blank if the agent got the same.
        answered = step.calls[-1].result.observation.parts
        for part, shown in zip(answered, step.result.observation.parts, strict=False):
            if not part.ListFields():
                part.CopyFrom(shown)
    return step
