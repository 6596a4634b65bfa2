"""Reads a store, also while a proxy is writing it."""

import contextlib
import json
import signal
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from envrig import SetupError
from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import values_pb2 as pb
from envrig_server.store import curricula, database, steps
from envrig_server.store.steps import StepRow

_HARNESSES = "SELECT harnesses.name, digest, content FROM harnesses"
_PAGE_ROWS = 256
_LOOK_AHEAD = 20_000
_SAME_IN_ROW_AND_MESSAGE = (
    *("episode_id", "env", "seed", "harness", "harness_digest", "group", "forked_from"),
    *("opened_at", "ended_at", "ending", "curriculum_version", "label", "fingerprint"),
)


@contextlib.contextmanager
def open_reader(path: Path) -> Iterator["StoreReader"]:
    with contextlib.closing(database.connect(path, write=False)) as connection:
        try:
            yield StoreReader(connection)
        except sqlite3.Error as error:
            raise SetupError(f"cannot read the store {path}: {error}") from None


class StoreReader:
    """The queries on a store. Each sees it as it stands then.

    No transaction stays open between them, since the write-ahead log grows for as long as one does.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Gives a few quick queries the same view of the store."""
        if self.connection.in_transaction:
            yield
            return
        # Ctrl-Z takes effect afterwards, or it would leave the transaction open.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        try:
            with self.connection:
                self.connection.execute("BEGIN")
                yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def episodes(
        self, wanted: admin.ListTrajectoriesRequest, after: int = 0
    ) -> Iterator[tuple[int, admin.Trajectory]]:
        """Each matching episode's number, and its record without the steps.

        Those that open meanwhile are left out, so that a slow caller comes to an end.
        """
        page = """SELECT max(number) FROM (SELECT number FROM episodes
            WHERE number > ? AND number <= ? ORDER BY number LIMIT ?)"""
        query = """SELECT * FROM episodes WHERE number > :after AND number <= :end
            AND :env IN ('', env) AND :task IN ('', task) AND :group IN ('', "group")
            AND :harness IN ('', harness, harness_digest) AND :label IN ('', label)
            ORDER BY number"""
        filters = {
            key: getattr(wanted, key) for key in ("env", "task", "group", "harness", "label")
        }
        (last,) = self.connection.execute("SELECT max(number) FROM episodes").fetchone()
        while True:
            with self.snapshot():
                (end,) = self.connection.execute(page, (after, last, _PAGE_ROWS)).fetchone()
                values = {"after": after, "end": end, **filters}
                rows = self.connection.execute(query, values).fetchall()
            if end is None:
                return
            yield from ((row["number"], head_of(row)) for row in rows)
            after = end

    def last_ending(self) -> int:
        query = "SELECT ifnull(max(end_number), 0) FROM episodes WHERE end_number IS NOT NULL"
        return int(self.connection.execute(query).fetchone()[0])

    def ended(self, env: str, after: int, most: int) -> list[tuple[int, admin.Trajectory]]:
        """As `episodes`, but by the numbers of their endings."""
        query = """SELECT * FROM episodes WHERE end_number > ? AND ? IN ('', env)
            ORDER BY end_number LIMIT ?"""
        rows = self.connection.execute(query, (after, env, most))
        return [(row["end_number"], head_of(row)) for row in rows]

    def unfinished(self, groups: set[str], after: int) -> set[str]:
        """Those of the groups that have an open episode, or one that ended soon after `after`."""
        later = 'SELECT "group" FROM episodes WHERE end_number > ? ORDER BY end_number LIMIT ?'
        coming = {row[0] for row in self.connection.execute(later, (after, _LOOK_AHEAD))}
        still_open = 'SELECT 1 FROM episodes WHERE ending = 0 AND "group" = ?'
        return {
            group
            for group in groups
            if group in coming or self.connection.execute(still_open, (group,)).fetchone()
        }

    def trajectory(self, episode_id: str) -> admin.Trajectory | None:
        return self._whole("episode_id = ? ORDER BY number DESC", episode_id)

    def trajectories(self, episode_ids: Iterable[str]) -> list[admin.Trajectory]:
        with self.snapshot():
            return list(filter(None, map(self.trajectory, episode_ids)))

    def numbered(self, number: int) -> admin.Trajectory | None:
        return self._whole("number = ?", number)

    def steps(self, number: int) -> list[admin.TrajectoryStep]:
        """Empty if a full store has dropped the episode."""
        with self.snapshot():
            step_rows = steps.read(self.connection, self._last_row("number = ?", number))
        return [steps.unpack(record) for record, _ in step_rows]

    def step_rows(self, last_row: int) -> list[StepRow]:
        return steps.read(self.connection, last_row)

    def rows_of(self, episode_id: str) -> list[int]:
        """Those of the steps of the latest episode with this id, if there is one."""
        with self.snapshot():
            last_row = self._last_row("episode_id = ? ORDER BY number DESC", episode_id)
            return steps.rows_of(self.connection, last_row) if last_row else []

    def require_label(self, label: str) -> None:
        query = "SELECT DISTINCT label FROM episodes WHERE label != ''"
        if label not in (known := [name for (name,) in self.connection.execute(query)]):
            fix = suggest(label, known) if known else "`envrig run --label NAME` gives one"
            raise SetupError(f"no episode has the label {label!r}; {fix}")

    def require_mark(self, mark: str) -> None:
        query = "SELECT DISTINCT value FROM episodes, json_each(marks) WHERE marks IS NOT NULL"
        if mark not in (known := [name for (name,) in self.connection.execute(query)]):
            fix = suggest(mark, known) if known else "a Contract's `mark` gives one"
            raise SetupError(f"no episode has the mark {mark!r}; {fix}")

    def environments(self) -> list[str]:
        query = "SELECT name FROM environments ORDER BY rowid"
        return [name for (name,) in self.connection.execute(query)]

    def curriculum(self, env: str) -> admin.Curriculum | None:
        """The environment's curriculum that is in force, if it has one."""
        query = "SELECT content FROM curricula WHERE env = ? ORDER BY version DESC"
        return curricula.unpack(self.connection.execute(query, (env,)).fetchone())

    def instructions(self, env: str) -> str:
        query = "SELECT instructions FROM environments WHERE name = ?"
        row = self.connection.execute(query, (env,)).fetchone()
        return row["instructions"] if row else ""

    def harness(self, digest: str) -> admin.Harness | None:
        row = self.connection.execute(f"{_HARNESSES} WHERE digest = ?", (digest,)).fetchone()
        return None if row is None else _harness(row)

    def offered_harnesses(self) -> list[admin.Harness]:
        rows = self.connection.execute(f"{_HARNESSES} JOIN offered_harnesses USING (digest)")
        return [_harness(row) for row in rows]

    def _last_row(self, condition: str, value: object) -> int:
        query = f"SELECT number, ending, last_row FROM episodes WHERE {condition}"
        number, ending, saved = self.connection.execute(query, (value,)).fetchone() or (0, 1, 0)
        return (not ending and steps.latest_row(self.connection, number)) or int(saved)

    def _whole(self, condition: str, value: object) -> admin.Trajectory | None:
        query = f"SELECT * FROM episodes WHERE {condition}"
        with self.snapshot():
            if (row := self.connection.execute(query, (value,)).fetchone()) is None:
                return None
            trajectory = head_of(row)
            trajectory.steps.extend(self.steps(row["number"]))
        return trajectory


def _harness(row: sqlite3.Row) -> admin.Harness:
    return admin.Harness(name=row["name"], digest=row["digest"], content_json=row["content"])


def head_of(row: sqlite3.Row) -> admin.Trajectory:
    return admin.Trajectory(
        **{key: row[key] for key in _SAME_IN_ROW_AND_MESSAGE},
        task=pb.Task(id=row["task"], split=row["split"]),
        marks=json.loads(row["marks"]) if row["marks"] else (),
        held_out=bool(row["held_out"]),
        rigged=bool(row["rigged"]),
        verdict=None if row["verdict"] is None else pb.Verdict.FromString(row["verdict"]),
        fault=None if row["fault"] is None else pb.Fault.FromString(row["fault"]),
    )
