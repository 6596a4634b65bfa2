"""One commit for all the writes that are ready together.

Whatever may wait for the disk or for a lock, or take long, is done on a thread: making room,
checkpoints, and large writes. A small write only reaches the system's cache, which takes less time
than handing it to a thread, so small ones stay on the event loop until they add up.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import sqlite3
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from envrig import Fault
from envrig_server.store import database
from envrig_server.store.retention import Retention
from envrig_server.store.steps import RecordPosition, StepLog, StepRow
from envrig_server.store.watch import FileWatch

Write = Callable[[sqlite3.Connection], object]
_MOST_BYTES_ON_THE_LOOP = 1 << 20
# Making room drops up to this many things, and two more for each write since it was last done.
_MOST_DROPPED = 64
_LOCK_SECONDS = 60.0
_LOCK_WARNING_SECONDS = 1.0
_SAME_LOCK_SECONDS = 5.0
_RETRY_SECONDS = 0.02
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Batch:
    """The writes of one transaction, and the future that they all wait for."""

    done: asyncio.Future[None]
    size: int
    steps: list[tuple[RecordPosition, StepRow]] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)


class Commits:
    """Writes gather until the last commit is over. Each is done once its own is, or else faults.

    Only commits use `db`, and never two at once. The event loop reads through `reading`.
    """

    def __init__(
        self, db: sqlite3.Connection, reading: sqlite3.Connection, most_bytes: int, watch: FileWatch
    ) -> None:
        self.reading = reading
        self.log = StepLog(db)
        self.retention = Retention(db, most_bytes // database.PAGE_BYTES)
        self.count, self.seconds = 0, 0.0
        self._db = db
        self._watch = watch
        self._checkpoint_at = -1
        # A log that a reader has let grow is cut back to this size when it is rewound.
        db.execute(f"PRAGMA journal_size_limit = {watch.log_pages * database.PAGE_BYTES}")
        self._loop = asyncio.get_running_loop()
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "envrig-store")
        self._next: _Batch | None = None
        self._committing = self._closing = False
        self._most_on_the_loop = min(most_bytes // 64, _MOST_BYTES_ON_THE_LOOP)
        # What has been written since the thread's last commit, and by the latest commit of all.
        self._bytes = self._writes = self._latest_writes = 0
        self._locked: tuple[float, float] | None = None
        """When the lock that now holds up commits was first met, and when last."""
        self._complaint = ""

    @property
    def backlog(self) -> int:
        """How many writes wait for the next commit. If none does, how many the last one had."""
        return len(self._next.steps) + len(self._next.writes) if self._next else self._latest_writes

    def read(self, query: str, *values: object) -> sqlite3.Row | None:
        """The first row of a quick query, among what has been committed."""
        try:
            row: sqlite3.Row | None = self.reading.execute(query, values).fetchone()
        except sqlite3.Error as error:
            cause = self._watch.loss or error
            raise Fault("capacity", f"the store cannot be read: {cause}") from None
        return row

    def append(self, position: RecordPosition, step_row: StepRow) -> asyncio.Future[None]:
        """The future is the whole batch's, so it must not be cancelled."""
        batch = self._next or self._begin()
        batch.steps.append((position, step_row))
        batch.size += len(step_row[0])
        return batch.done

    def start(self, write: Write, size: int) -> asyncio.Future[None]:
        """As `append`, for any other write of about this many bytes."""
        batch = self._next or self._begin()
        # A proxy that stops cancels its steps, and then records the endings.
        if batch.done.cancelled():
            batch.done = self._loop.create_future()
        batch.writes.append(write)
        batch.size += size + database.PAGE_BYTES
        return batch.done

    async def submit(self, write: Write, size: int = sys.maxsize) -> None:
        """Cancelling it stops neither that write nor any other."""
        await asyncio.shield(self.start(write, size))

    async def execute(self, query: str, *values: object) -> None:
        await self.submit(lambda db: db.execute(query, values), 0)

    def close(self) -> None:
        """Commits what is left, unless the store is locked."""
        self._closing = True
        self._thread.shutdown()
        self._flush()

    def _begin(self) -> _Batch:
        self._next = _Batch(self._loop.create_future(), database.PAGE_BYTES)
        if not self._committing:
            self._committing = True
            self._loop.call_soon(self._flush)
        return self._next

    def _flush(self) -> None:
        self._latest_writes, batch, self._next = self.backlog, self._next, None
        if batch is None:
            self._committing = False
            return
        self._bytes += batch.size
        self._writes += self._latest_writes
        if self._closing or self._bytes <= self._most_on_the_loop:
            error = self._attempt(batch, most_dropped=0)
            if self._closing or not database.is_locked(error):
                self._answer(batch, error)
                return
        self._thread.submit(self._commit_on_the_thread, batch, _MOST_DROPPED + 2 * self._writes)
        self._bytes = self._writes = 0

    def _commit_on_the_thread(self, batch: _Batch, most_dropped: int) -> None:
        while database.is_locked(error := self._attempt(batch, most_dropped)):
            if not self._may_wait_for_lock():
                break
            time.sleep(_RETRY_SECONDS)
        self._loop.call_soon_threadsafe(self._answer, batch, error)

    def _attempt(self, batch: _Batch, most_dropped: int) -> Exception | None:
        began = time.perf_counter()
        try:
            self._commit(batch, most_dropped)
        except Exception as error:  # noqa: BLE001
            with contextlib.suppress(sqlite3.Error):
                self.log.roll_back()
            return error
        finally:
            self.seconds += time.perf_counter() - began
        return None

    def _commit(self, batch: _Batch, most_dropped: int) -> None:
        if self._watch.loss:
            raise OSError(self._watch.loss)
        self._db.execute("BEGIN IMMEDIATE")
        self._locked = None
        # This comes first, so that the new records can take the pages that it frees.
        self.retention.make_room(most_dropped)
        self.log.append(batch.steps)
        for write in batch.writes:
            write(self._db)
        self.retention.save_uses()
        if (log_pages := self._watch.log_pages if most_dropped else 0) != self._checkpoint_at:
            self._db.execute(f"PRAGMA wal_autocheckpoint = {log_pages}")
            self._checkpoint_at = log_pages
        self.log.commit()
        self._complaint = ""

    def _may_wait_for_lock(self) -> bool:
        """Past the limit no batch waits, so that no call waits for it twice."""
        now = time.monotonic()
        first, latest = self._locked or (now, now)
        # After a pause in the tries, this may well be another lock.
        if now - latest > _SAME_LOCK_SECONDS:
            first = now
        self._locked = first, now
        if _LOCK_WARNING_SECONDS <= (waited := now - first) < _LOCK_SECONDS:
            message = f"another program has locked the store; calls wait up to {_LOCK_SECONDS:g} s"
            self._complain(logging.WARNING, message)
        return waited < _LOCK_SECONDS and not self._closing

    def _complain(self, level: int, message: str) -> None:
        """Logs a problem once for as long as it lasts, since every batch meets it."""
        if message != self._complaint:
            self._complaint = message
            log.log(level, message)

    def _answer(self, batch: _Batch, error: Exception | None) -> None:
        self.count += 1
        if error:
            self._complain(logging.ERROR, problem := f"the store cannot be written: {error}")
        if error and not batch.done.cancelled():
            batch.done.set_exception(Fault("capacity", problem))
            batch.done.exception()  # Not every write is waited for.
        elif not batch.done.cancelled():
            batch.done.set_result(None)
        self._flush()
