"""The server's end of one Exchange."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from envrig import Fault, RequestError
from envrig.protocol import framing
from envrig.protocol.limits import Limits
from envrig.transport.outbox import Outbox
from envrig.v1 import environment_pb2 as rpc
from envrig_server.service import spans
from envrig_server.service.calls import DEFAULT_WAIT_SECONDS, CallTasks, allowed_wait, status_of

GrpcContext = grpc.aio.ServicerContext[Any, Any]

# Reading pauses this often, so that replies can queue up and back-pressure can take effect.
_CALLS_BETWEEN_PAUSES = 128
# A batch of empty calls takes thirty times its size once parsed.
_PARSED_AT_ONCE_BYTES = 1 << 17
# Calls that never wait let the loop run this often, so that a busy server does not look frozen.
_TURN_SECONDS = 0.1
# Waking a task costs a third as much as starting one.
_MOST_IDLE_TASKS = 512
_OPENINGS = {"reset", "fork"}


@dataclass(slots=True)
class _Load:
    """Calls that are at work, and their size."""

    calls: int = 0
    size: int = 0


class Exchange:
    """Serves the calls of one stream.

    It stops reading while the client is not reading replies, so that gRPC's flow control holds the
    client back. Calls beyond the limits are refused and not held back, since those at work may be
    waiting for a call that has not been read yet.
    """

    def __init__(self, handlers: object, running: CallTasks, limits: Limits) -> None:
        self._handlers = handlers
        self._running = running
        self._limits = limits
        self._outbox = Outbox(self._unanswered)
        self._idle: list[asyncio.Future[None]] = []
        self._queue: deque[rpc.Call] = deque()
        self._call_bytes = 0
        """The mean size of the calls in the queue."""
        # Calls that wait for a slot count apart, or they would shut out those that free one.
        self._openings, self._others = _Load(), _Load()
        self._turn_ends = 0.0
        self._reading = True

    async def serve(self, context: GrpcContext) -> None:
        reader = asyncio.create_task(self._read(context))
        try:
            async for batch in self._outbox:
                await context.write(batch)
            await reader
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "not an ExchangeRequest")
        except grpc.aio.BaseError:
            pass  # the client has gone; it repeats on a new stream what it still wants
        finally:
            reader.cancel()

    async def _read(self, context: GrpcContext) -> None:
        ahead: asyncio.Task[Any] | None = None
        try:
            while isinstance(batch := await (ahead or context.read()), bytes):
                # A busy server asks for the next at once, or it falls behind many small batches.
                ahead = asyncio.create_task(context.read()) if self._unanswered() else None
                for part in framing.slices(batch, _PARSED_AT_ONCE_BYTES):
                    calls = rpc.ExchangeRequest.FromString(part).calls
                    self._call_bytes = len(part) // (len(calls) or 1)
                    for first in range(0, len(calls), _CALLS_BETWEEN_PAUSES):
                        self._queue.extend(calls[first : first + _CALLS_BETWEEN_PAUSES])
                        await self._begin_all()
        finally:
            if ahead:
                ahead.cancel()
            self._reading = False
            for idle in self._idle:
                idle.cancel()
            if not self._unanswered():
                self._outbox.close()

    async def _begin_all(self) -> None:
        """One task serves the calls that never wait. Once one does, the rest get a task each."""
        tasks = 1
        while self._queue:
            await self._outbox.has_room()
            self._turn_ends = 0.0
            for _ in range(tasks):
                if not self._idle:
                    self._running.start(self._work())
                elif not (idle := self._idle.pop()).cancelled():
                    idle.set_result(None)
            await asyncio.sleep(0)
            tasks = len(self._queue)

    async def _work(self) -> None:
        queue, outbox, limits = self._queue, self._outbox, self._limits
        new_future = asyncio.get_running_loop().create_future
        while True:
            self._turn_ends = self._turn_ends or time.monotonic() + _TURN_SECONDS
            while queue and outbox.room >= 0 and (now := time.monotonic()) < self._turn_ends:
                call, size = queue.popleft(), self._call_bytes
                kind: str = call.WhichOneof("request") or ""
                load = self._openings if kind in _OPENINGS else self._others
                load.calls += 1
                load.size += size
                try:
                    if (
                        not kind
                        or load.calls > limits.stream_calls
                        or load.size > limits.stream_bytes
                    ):
                        self._admit(kind, load.calls - 1, load.size - size)
                    wait = DEFAULT_WAIT_SECONDS
                    if call.HasField("wait_seconds"):
                        wait = allowed_wait(call.wait_seconds)
                    work = getattr(self._handlers, kind)(getattr(call, kind), now + wait)
                    if spans.tracer:
                        work = spans.traced(work, getattr(call, kind), call.traceparent)
                    response = await work
                except Exception as error:  # noqa: BLE001
                    kind, response = "error", status_of(error)
                load.calls -= 1
                load.size -= size
                if type(response) is not bytes:
                    response = response.SerializeToString()
                outbox.put(framing.reply(call.id, kind, response))
                # An idle task would keep these, and with them a whole batch.
                del call, response
            if not self._reading or len(self._idle) == _MOST_IDLE_TASKS:
                break
            self._idle.append(woken := new_future())
            await woken
        if not (self._reading or self._unanswered()):
            outbox.close()

    def _admit(self, kind: str, calls: int, size: int) -> None:
        """Raises unless a call of this kind may join so many, of such a size."""
        if not kind:
            raise RequestError("UNIMPLEMENTED", "this call is not known here")
        # Close gets twice the limits, since it is how a client at the limit makes room.
        share = 2 if kind == "close" else 1
        for limit, used in ("stream_calls", calls), ("stream_bytes", size):
            if used >= share * (most := getattr(self._limits, limit)):
                raise Fault("capacity", f"the stream is at its limit {limit} ({most})", True)

    def _unanswered(self) -> int:
        return self._openings.calls + self._others.calls
