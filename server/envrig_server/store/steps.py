"""The table of steps: one log for all episodes, in which each row points to the step before it.

An index by episode would double the cost of a step, since every step would write a page of it.
Instead an episode's `last_row` is brought up to date when it ends, and before the log has grown by
`_TAIL_ROWS`. So an open episode's last step is in the log's tail, or else at `last_row`.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc

_TAIL_ROWS = 4096
_TAIL = "FROM steps WHERE row > (SELECT max(row) FROM steps) - ?"
_CHAIN = """WITH RECURSIVE chain (row) AS (
    SELECT ? UNION ALL SELECT previous FROM steps JOIN chain USING (row) WHERE previous
)"""


class StepRow(NamedTuple):
    """One stored call of the agent's. `record` is a serialized TrajectoryStep."""

    record: bytes
    answers: str
    """What else the proxy needs in order to resume the episode, in a form of its own."""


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
        rows, row = [], self._last_row
        for position, (record, answers) in step_rows:
            row += 1
            rows.append((row, position.number, position.last_row, answers, record))
            self._undo.append((position, position.last_row))
            self._unsaved[position.number] = position
            position.last_row = row
        self._last_row = row
        self._db.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", rows)

    def position(self, number: int, saved_row: int) -> RecordPosition:
        """Where an episode's record stands, given the `last_row` in its own row."""
        unsaved = self._unsaved.get(number)
        return RecordPosition(number, unsaved.last_row if unsaved else saved_row)

    def commit(self) -> None:
        saving = self._last_row - self._saved_row >= _TAIL_ROWS
        if saving:
            self._save_positions()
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

    def _save_positions(self) -> None:
        self._db.executemany(
            "UPDATE episodes SET last_row = ? WHERE number = ? AND ending = 0",
            [(position.last_row, number) for number, position in self._unsaved.items()],
        )


def latest_rows(db: sqlite3.Connection) -> dict[int, int]:
    """The last row of each episode that has one in the tail."""
    return dict(db.execute(f"SELECT episode, row {_TAIL} ORDER BY row", (_TAIL_ROWS,)).fetchall())


def latest_row(db: sqlite3.Connection, episode: int) -> int | None:
    """The episode's last row, if that is in the tail."""
    query = f"SELECT row {_TAIL} AND episode = ? ORDER BY row DESC LIMIT 1"
    found = db.execute(query, (_TAIL_ROWS, episode)).fetchone()
    return found[0] if found else None


def read(db: sqlite3.Connection, last_row: int) -> Iterator[StepRow]:
    query = f"{_CHAIN} SELECT record, answers FROM steps WHERE row IN chain ORDER BY row"
    return map(StepRow._make, db.execute(query, (last_row,)))


def rows_of(db: sqlite3.Connection, last_row: int) -> list[int]:
    """An episode's rows, from that of its Reset on."""
    return [
        row for (row,) in db.execute(f"{_CHAIN} SELECT row FROM chain ORDER BY row", (last_row,))
    ]


def put_note(db: sqlite3.Connection, row: int, note: admin.StepNote) -> None:
    # A full store may have dropped the episode meanwhile.
    if found := db.execute("SELECT record FROM steps WHERE row = ?", (row,)).fetchone():
        step = admin.TrajectoryStep.FromString(found[0])
        step.note = note.note
        step.ClearField("reply")
        if note.HasField("reply"):
            step.reply.CopyFrom(note.reply)
        db.execute("UPDATE steps SET record = ? WHERE row = ?", (step.SerializeToString(), row))


def drop(db: sqlite3.Connection, last_row: int) -> None:
    db.execute(f"{_CHAIN} DELETE FROM steps WHERE row IN chain", (last_row,))


def without_parts_of(shown: rpc.StepResponse, answered: bytes) -> bytes:
    """A last call's result, with its pictures left blank if the agent got the same."""
    if not (parts := shown.observation.parts):
        return answered
    result = rpc.StepResponse.FromString(answered)
    if result.observation.parts == parts:
        for part in result.observation.parts:
            part.Clear()
    return result.SerializeToString()


def unpack(record: bytes) -> admin.TrajectoryStep:
    """Puts back what the last call had in common with the agent's result."""
    step = admin.TrajectoryStep.FromString(record)
    if step.calls and not step.calls[-1].HasField("result"):
        step.calls[-1].result.CopyFrom(step.result)
    elif step.calls:
        parts = step.calls[-1].result.observation.parts
        for part, shown in zip(parts, step.result.observation.parts, strict=False):
            if not part.ListFields():
                part.CopyFrom(shown)
    return step
