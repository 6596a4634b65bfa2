"""A proxy's own access to its store: all that it writes, and what it reads after a restart."""

import asyncio
import contextlib
import json
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from envrig import Fault, RequestError, SetupError
from envrig.protocol import statuses
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.store import database, held_out, ownership, steps
from envrig_server.store.commits import Commits
from envrig_server.store.curricula import CurriculumTables
from envrig_server.store.leases import LeaseTable
from envrig_server.store.notes import NoteWriter
from envrig_server.store.reader import StoreReader, head_of, open_reader
from envrig_server.store.steps import RecordPosition, StepRow
from envrig_server.store.watch import FileWatch

T = TypeVar("T")
R = TypeVar("R")
_AS_IN_ITS_ORIGINAL = """env, task, split, held_out, seed, harness, harness_digest, request,
    curriculum_version, rigged, fingerprint"""
_INSERT = f"""INSERT INTO episodes
    ({_AS_IN_ITS_ORIGINAL}, episode_id, "group", label, forked_from, forked_at, opened_at)"""


@dataclass(frozen=True)
class StoredEpisode:
    """An episode as the store has it."""

    head: admin.Trajectory
    request: rpc.ResetRequest
    """For a fork, its original's."""
    forked_at: int
    position: RecordPosition


@contextlib.contextmanager
def open_writer(path: Path, most_bytes: int) -> Iterator["StoreWriter"]:
    """One proxy at a time owns a store. Any number of readers may look in meanwhile."""
    with contextlib.ExitStack() as resources:
        resources.enter_context(ownership.owning(path))
        db = resources.enter_context(contextlib.closing(database.connect(path, write=True)))
        try:
            watch = resources.enter_context(contextlib.closing(FileWatch(path, most_bytes)))
            reading = resources.enter_context(open_reader(path)).connection
            commits = Commits(db, reading, most_bytes, watch)
            reader = resources.enter_context(open_reader(path))
            thread = resources.enter_context(ThreadPoolExecutor(1, "envrig-reads"))
            writer = StoreWriter(commits, reader, thread)
        except sqlite3.Error as error:
            raise SetupError(f"cannot read the store {path}: {error}") from None
        resources.callback(commits.close)
        yield writer


class StoreWriter:
    """Records episodes and harnesses. A write is done once it is committed, or raises a fault."""

    def __init__(self, commits: Commits, reader: StoreReader, reading_thread: Executor) -> None:
        self.lease_table = LeaseTable(commits)
        self.curricula = CurriculumTables(commits)
        self.notes = NoteWriter(commits)
        self.mcp_key: bytes = commits.reading.execute("SELECT key FROM mcp_key").fetchone()[0]
        self.commits = commits
        self.retention = commits.retention
        self._reader, self._reading_thread = reader, reading_thread
        self._endings = reader.last_ending()
        self._environments: dict[str, rpc.EnvironmentInfo] = {}

    async def read(self, query: Callable[[StoreReader, T], R], argument: T) -> R:
        """Runs a query that may take long. One thread runs them all, so steps keep their share."""
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._reading_thread, query, self._reader, argument)
        except sqlite3.Error as error:
            raise Fault("capacity", f"the store cannot be read: {error}") from None

    async def begin_episode(
        self, head: admin.Trajectory, request: bytes | None, first: StepRow
    ) -> RecordPosition:
        position = RecordPosition()
        version = head.curriculum_version if head.HasField("curriculum_version") else None
        info = self._environments.get(head.env)
        row = (
            *(head.env, head.task.id, head.task.split, head.held_out, head.seed, head.harness),
            *(head.harness_digest, request, version, head.rigged, info.fingerprint if info else ""),
            *(head.episode_id, head.group, head.label, "", 0, time.time()),
        )

        def write(db: sqlite3.Connection) -> None:
            query = f"{_INSERT} VALUES ({', '.join('?' * len(row))})"
            position.number = db.execute(query, row).lastrowid or 0
            self.commits.log.append([(position, first)])
            self.retention.use_harness(head.harness_digest)

        await self.commits.submit(write, len(first[0]))
        return position

    async def begin_fork(self, episode_id: str, original: RecordPosition) -> RecordPosition:
        position = RecordPosition()

        def write(db: sqlite3.Connection) -> None:
            step_rows = [(position, step_row) for step_row in steps.read(db, original.last_row)]
            query = f"""{_INSERT} SELECT {_AS_IN_ITS_ORIGINAL}, ?, '', '', episode_id, ?, ?
                FROM episodes WHERE number = ?"""
            values = episode_id, len(step_rows) - 1, time.time(), original.number
            position.number = db.execute(query, values).lastrowid or 0
            self.commits.log.append(step_rows)
            query = "SELECT harness_digest FROM episodes WHERE number = ?"
            for (digest,) in db.execute(query, (original.number,)):
                self.retention.use_harness(digest)

        await self.commits.submit(write)
        return position

    async def put_notes(self, episode_id: str, notes: Collection[admin.StepNote]) -> None:
        if not (rows := await self.read(StoreReader.rows_of, episode_id)):
            raise RequestError("NOT_FOUND", "the store has no episode with this id")
        for note in notes:
            if not 0 < note.sequence < len(rows):
                raise RequestError("INVALID_ARGUMENT", f"the episode has no step {note.sequence}")

        def write(db: sqlite3.Connection) -> None:
            for note in notes:
                steps.put_note(db, rows[note.sequence], note)

        await self.commits.submit(write)

    async def mark_held_out(self, position: RecordPosition) -> None:
        query = "UPDATE episodes SET held_out = 1 WHERE number = ?"
        await self.commits.execute(query, position.number)

    async def end_episode(
        self,
        position: RecordPosition,
        ending: admin.Ending,
        verdict: pb.Verdict | None,
        fault: Fault | None,
        marks: Collection[str] = (),
    ) -> None:
        query = """UPDATE episodes SET ending = ?, end_number = ?, ended_at = ?, verdict = ?,
            fault = ?, success = ?, fault_kind = ?, marks = ?, last_row = ? WHERE number = ?"""
        self._endings += 1
        outcome = (
            ending,
            self._endings,
            time.time(),
            None if verdict is None else verdict.SerializeToString(),
            None if fault is None else statuses.encode_fault(fault).SerializeToString(),
            None if verdict is None else verdict.success,
            None if fault is None else fault.kind,
            json.dumps(sorted(marks)) if marks else None,
        )
        await self.commits.submit(
            lambda db: db.execute(query, (*outcome, position.last_row, position.number)), 0
        )

    async def keep_environments(
        self, served: Iterable[tuple[rpc.EnvironmentInfo, Mapping[str, str]]]
    ) -> None:
        """Each comes with its tasks' splits. An episode gets its `fingerprint` as it opens."""
        listed = list(served)
        self._environments |= {info.name: info for info, _ in listed}

        def write(db: sqlite3.Connection) -> None:
            for info, splits in listed:
                query = "INSERT OR REPLACE INTO environments VALUES (?, ?)"
                db.execute(query, (info.name, info.instructions))
                held_out.update(db, info, splits)

        await self.commits.submit(write)

    async def keep_harness(self, harness: admin.Harness, *, offer: bool) -> None:
        """With `offer`, a proxy that restarts offers it again under its name."""

        def write(db: sqlite3.Connection) -> None:
            row = harness.digest, harness.name, harness.content_json
            db.execute("INSERT OR IGNORE INTO harnesses VALUES (?, ?, ?)", row)
            self.retention.add("harnesses", harness.digest)
            if offer:
                query = "INSERT OR REPLACE INTO offered_harnesses VALUES (?, ?)"
                db.execute(query, (harness.name, harness.digest))

        await self.commits.submit(write, harness.ByteSize())

    def use_harness(self, digest: str) -> bool:
        """Whether the store has it."""
        if found := self.commits.read("SELECT 1 FROM harnesses WHERE digest = ?", digest):
            self.retention.use_harness(digest)
        return bool(found)

    async def withdraw_harness(self, name: str) -> None:
        await self.commits.execute("DELETE FROM offered_harnesses WHERE name = ?", name)

    def open_episodes(self) -> list[StoredEpisode]:
        latest = steps.latest_rows(db := self.commits.reading)
        rows = db.execute("SELECT * FROM episodes WHERE ending = 0")
        return [_stored(row, latest.get(row["number"])) for row in rows]

    def latest_episode(self, episode_id: str) -> StoredEpisode | None:
        """The last that opened under this id."""
        query = """SELECT * FROM episodes WHERE episode_id = ? AND request IS NOT NULL
            ORDER BY number DESC"""
        row = self.commits.read(query, episode_id)
        return None if row is None else _stored(row)


def _stored(row: sqlite3.Row, latest_row: int | None = None) -> StoredEpisode:
    request = rpc.ResetRequest.FromString(row["request"] or b"")
    position = RecordPosition(row["number"], latest_row or row["last_row"])
    return StoredEpisode(head_of(row), request, row["forked_at"], position)
