"""Batches the messages that one side of an Exchange sends."""

import asyncio
import bisect
import itertools
from collections.abc import Awaitable, Callable

# Well under any peer's message limit, so that only a single oversized entry can pass it.
_BATCH_BYTES = 1 << 20
# One huge batch would move from process to process, and leave all but one of them idle.
_BATCH_ENTRIES = 128
_BACKLOG_BYTES = 8 << 20
_CALLS_AT_WORK_FOR_AN_ENTRY = 4
# About as long as a busy process takes to make an entry. Timers are no finer than a millisecond.
_LINGER_SECONDS_FOR_AN_ENTRY = 0.00006
_LEAST_LINGER_SECONDS = 0.001
_FEWEST_EXPECTED = 16


class Outbox:
    """A queue of serialized one-entry batches.

    Protobuf reads concatenated messages as one with their lists joined, so a batch is just the
    bytes that queued while the last write was in flight.

    That alone is not enough. gRPC finishes a write even while the peer is behind with its reads,
    so batches can break up into single calls and never join again, at a fifth of the speed. So
    while many calls are at work, a small batch lingers for more. A lone call never waits. Those
    calls may be slow ones, so it expects no more entries than recent batches have had.
    """

    def __init__(self, calls_at_work: Callable[[], int] = lambda: 0) -> None:
        self.room = _BACKLOG_BYTES
        """How many more bytes may queue before the peer counts as behind."""
        self._calls_at_work = calls_at_work
        self._entries: list[bytes] = []
        self._wanted = 0
        """How many entries the writer waits for."""
        self._expected = _FEWEST_EXPECTED
        self._filled = asyncio.Event()
        self._taken = asyncio.Event()
        self._closed = False

    async def has_room(self) -> None:
        """Waits until the peer has taken most of what is queued."""
        while self.room < 0:
            self._taken.clear()
            await self._taken.wait()

    def put(self, entry: bytes) -> None:
        self.room -= len(entry)
        self._entries.append(entry)
        if len(self._entries) == self._wanted:
            self._filled.set()

    def close(self) -> None:
        """Ends iteration once all that is queued has been taken."""
        self._closed = True
        self._filled.set()

    def __aiter__(self) -> "Outbox":
        return self

    async def __anext__(self) -> bytes:
        entries = self._entries
        while not entries:
            if self._closed:
                raise StopAsyncIteration
            await self._fill_to(1)
        wanted = min(self._calls_at_work() // _CALLS_AT_WORK_FOR_AN_ENTRY, self._expected)
        if len(entries) < wanted and _BACKLOG_BYTES - self.room < _BATCH_BYTES:
            seconds = max(wanted * _LINGER_SECONDS_FOR_AN_ENTRY, _LEAST_LINGER_SECONDS)
            timer = asyncio.get_running_loop().call_later(seconds, self._filled.set)
            await self._fill_to(wanted)
            timer.cancel()
        sizes = list(itertools.accumulate(map(len, entries[:_BATCH_ENTRIES])))
        count = bisect.bisect(sizes, _BATCH_BYTES) or 1
        batch = b"".join(entries[:count])
        del entries[:count]
        self._expected = max(count, self._expected * 7 // 8, _FEWEST_EXPECTED)
        self.room += len(batch)
        self._taken.set()
        return batch

    def _fill_to(self, wanted: int) -> Awaitable[object]:
        self._wanted = wanted
        self._filled.clear()
        return self._filled.wait()
