"""One commit for all the writes that are ready together, on a thread of its own."""

import asyncio
import concurrent.futures
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from envrig import Fault
from envrig_server.store import database
from envrig_server.store.retention import Retention
from envrig_server.store.steps import RecordPosition, StepLog, StepRow
from envrig_server.store.watch import FileWatch

Write = Callable[[sqlite3.Connection], object]
# A commit drops up to this many things, and two more for each of its writes.
_MOST_DROPPED = 64
_MOST_BYTES_ON_THE_LOOP = 1 << 20
_LOCK_SECONDS = 60.0
_LOCK_WARNING_SECONDS = 1.0
_SAME_LOCK_SECONDS = 5.0
_RETRY_SECONDS = 0.02
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Batch:
    """The writes of one transaction, and the future that they all wait for."""

    done: asyncio.Future[None]
    steps: list[tuple[RecordPosition, StepRow]] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.steps) + len(self.writes)


class Commits:
    """Writes gather while the last commit is under way, and are done once theirs is, or fail.

    Only commits use `db`, and never two at once. The event loop reads through `reading`.
    """

    def __init__(
        self, db: sqlite3.Connection, reading: sqlite3.Connection, most_bytes: int, watch: FileWatch
    ) -> None:
        self.reading = reading
        self.log = StepLog(db)
        self._page_bytes: int = db.execute("PRAGMA page_size").fetchone()[0]
        self.retention = Retention(db, most_bytes // self._page_bytes)
        self._allowance = self._most_on_the_loop = min(most_bytes // 64, _MOST_BYTES_ON_THE_LOOP)
        self.count, self.seconds = 0, 0.0
        self._db = db
        self._watch = watch
        self._loop = asyncio.get_running_loop()
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "envrig-store")
        self._next: _Batch | None = None
        self._committing = self._closing = False
        self._locked: tuple[float, float] | None = None
        """When the lock that now holds up commits was first met, and when last."""
        self._complaint = ""
        self._latest_size = 0

    @property
    def backlog(self) -> int:
        """How many writes wait for the next commit. If none does, how many the last one had."""
        return len(self._next or ()) or self._latest_size

    def read(self, query: str, *values: object) -> sqlite3.Row | None:
        """The first row of what has been committed."""
        try:
            row: sqlite3.Row | None = self.reading.execute(query, values).fetchone()
        except sqlite3.Error as error:
            raise Fault("capacity", f"the store cannot be read: {self._watch.loss or error}") from None
        return row

    def append(self, position: RecordPosition, step_row: StepRow) -> asyncio.Future[None]:
        """The future is the whole batch's, so it must not be cancelled."""
        batch = self._next or self._begin()
        batch.steps.append((position, step_row))
        return batch.done

    def start(self, write: Write) -> asyncio.Future[None]:
        """As `append`, for any other write."""
        (batch := self._next or self._begin()).writes.append(write)
        return batch.done

    async def submit(self, write: Write) -> None:
        """Cancelling it stops neither that write nor any other."""
        await asyncio.shield(self.start(write))

    async def execute(self, query: str, *values: object) -> None:
        await self.submit(lambda db: db.execute(query, values))

    def close(self) -> None:
        """Commits what is left, unless the store is locked."""
        self._closing = True
        self._thread.shutdown()
        if batch := self._next:
            self._next = None
            self._answer(batch, self._attempt(batch))

    def _begin(self) -> _Batch:
        self._next = _Batch(self._loop.create_future())
        if not self._committing:
            self._committing = True
            self._loop.call_soon(self._flush)
        return self._next

    def _flush(self) -> None:
        batch, self._next = self._next, None
        if batch is None:
            self._committing = False
            return
        self._allowance -= sum([len(record) for _, (record, _) in batch.steps], self._page_bytes)
        if self._allowance > 0 and not batch.writes:
            error = self._attempt(batch, tidy=False)
            if not database.is_locked(error):
                return self._answer(batch, error)
        self._allowance = self._most_on_the_loop
        self._thread.submit(self._commit_on_the_thread, batch)
        return None

    def _commit_on_the_thread(self, batch: _Batch) -> None:
        while database.is_locked(error := self._attempt(batch)) and self._may_wait_for_lock():
            time.sleep(_RETRY_SECONDS)
        self._loop.call_soon_threadsafe(self._answer, batch, error)

    def _attempt(self, batch: _Batch, tidy: bool = True) -> Exception | None:
        began = time.perf_counter()
        try:
            self._commit(batch, tidy)
        except Exception as error:  # noqa: BLE001
            with contextlib.suppress(sqlite3.Error):
                self.log.roll_back()
            return error
        finally:
            self.seconds += time.perf_counter() - began
        return None

    def _commit(self, batch: _Batch, tidy: bool) -> None:
        if self._watch.loss:
            raise OSError(self._watch.loss)
        self._db.execute("BEGIN IMMEDIATE")
        self._locked = None
        if tidy:
            # This comes first, so that the new records can take the pages that it frees.
            self.retention.make_room(_MOST_DROPPED + 2 * len(batch))
            self.retention.save_uses()
        self.log.append(batch.steps)
        for write in batch.writes:
            write(self._db)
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
        self.count, self._latest_size = self.count + 1, len(batch)
        if error:
            self._complain(logging.ERROR, problem := f"the store cannot be written: {error}")
        if batch.done.cancelled():
            pass
        elif error:
            batch.done.set_exception(Fault("capacity", problem))
            batch.done.exception()  # Not every write is waited for.
        else:
            batch.done.set_result(None)
        self._flush()
