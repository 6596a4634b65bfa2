"""Makes many calls at once over one Exchange, and repeats them over a new one if it breaks."""

import asyncio
import contextvars
import itertools
from collections.abc import Coroutine
from typing import Any

import grpc

from envrig.errors import Error, Fault, RequestError
from envrig.protocol import framing, statuses
from envrig.transport.channel import no_answer
from envrig.transport.outbox import Outbox
from envrig.transport.streams import HEALTH_CHECK, Transport
from envrig.transport.tracing import traceparent
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

CONNECT_TIMEOUT = 5.0
# Outlasts a replacement that takes 30 s to come up.
RECONNECT_TIMEOUT = 45.0
_PAUSE_BETWEEN_STREAMS = 0.05
_DIAGNOSIS_SECONDS = 0.5


class Connection:
    """A client's stream of calls to one address. Every call must be safe to repeat."""

    def __init__(
        self,
        transport: Transport,
        connect_timeout: float = CONNECT_TIMEOUT,
        reconnect_timeout: float = RECONNECT_TIMEOUT,
    ) -> None:
        self.address = transport.address
        self.closed = False
        self.transport = transport
        self._wait_seconds = connect_timeout
        self._reconnect_timeout = reconnect_timeout
        self._ids = itertools.count(1)
        self._pending: dict[int, tuple[bytes, asyncio.Future[rpc.Reply]]] = {}
        self._outbox = Outbox()
        self._driver: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[object]] = set()

    async def call(self, **fields: Any) -> rpc.Reply:
        """Makes the Call with these fields, and returns its Reply or raises its error."""
        return await self.send(rpc.Call(**fields).SerializeToString())

    def send(self, call: bytes) -> asyncio.Future[rpc.Reply]:
        """As `call`, for a serialized Call that has no id yet."""
        if self.closed:
            raise _closed()
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        call_id = next(self._ids)
        if span := traceparent():
            call += rpc.Call(traceparent=span).SerializeToString()
        entry = framing.call(call_id, call)
        answer: asyncio.Future[rpc.Reply] = self._driver.get_loop().create_future()
        self._pending[call_id] = entry, answer
        self._outbox.put(entry)
        return answer

    async def tasks(self, request: rpc.ListTasksRequest) -> list[pb.Task]:
        """Every page of a listing."""
        tasks: list[pb.Task] = []
        while True:
            page = (await self.call(list_tasks=request)).list_tasks
            tasks.extend(page.tasks)
            if not page.next_page_token:
                return tasks
            request.page_token = page.next_page_token

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs work in the background, until the connection closes at the latest."""
        # Apart from the span, and the episode, of the call that happened to start it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def fail_unanswered(self, error: Error) -> None:
        """Ends every call that is waiting with this error. Later calls are not affected."""
        for _, answer in self._unanswered():
            answer.set_exception(error)

    async def close(self) -> None:
        self.closed = True
        self.fail_unanswered(_closed())
        tasks = [*self._background, *([self._driver] if self._driver else [])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.transport.close()

    async def _drive(self) -> None:
        """Keeps a stream open for as long as there are calls to answer."""
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._wait_seconds
        while self._unanswered():
            try:
                if await self._stream(give_up_at):
                    give_up_at = loop.time() + self._wait_seconds
                await asyncio.sleep(_PAUSE_BETWEEN_STREAMS)
            except TimeoutError:
                cause = await self._why_unreachable()
                message = no_answer(self.address, cause, f" for {self._wait_seconds:g} s")
                self.fail_unanswered(Fault("transport", message, retryable=True))

    async def _why_unreachable(self) -> str:
        """Only a call that does not wait for the server gets gRPC's account of the cause."""
        try:
            await self.transport.unary(HEALTH_CHECK, b"", _DIAGNOSIS_SECONDS)
        except grpc.RpcError as error:
            return error.details() or ""
        return ""

    async def _stream(self, give_up_at: float) -> bool:
        """Runs one stream until it breaks, and says whether it had worked."""
        loop = asyncio.get_running_loop()
        if loop.time() >= give_up_at:
            raise TimeoutError
        self._outbox = Outbox(lambda: len(self._pending))
        for entry, _ in self._unanswered():
            self._outbox.put(entry)
        answered = False
        opened_at: float | None = None

        def opened() -> None:
            nonlocal opened_at
            if opened_at is None and not waiting.expired():
                opened_at = loop.time()
                waiting.reschedule(None)

        def receive(batch: bytes) -> None:
            nonlocal answered
            answered = True
            self._wait_seconds = self._reconnect_timeout
            for reply in rpc.ExchangeResponse.FromString(batch).replies:
                _, answer = self._pending.pop(reply.id, (None, None))
                if answer is None or answer.done():
                    continue
                if reply.HasField("error"):
                    answer.set_exception(statuses.decode_error(reply.error))
                else:
                    answer.set_result(reply)

        try:
            async with asyncio.timeout_at(give_up_at) as waiting:
                await self.transport.exchange(self._outbox, receive, opened)
        except grpc.RpcError as error:
            self._fail_refused(statuses.decode_error(statuses.status_of(error)))
        # A stream that stayed up for long was working too, on a slow call.
        return answered or (opened_at is not None and loop.time() - opened_at > self._wait_seconds)

    def _fail_refused(self, error: Fault | RequestError) -> None:
        """Fails the calls that would only break the next stream in the same way."""
        if isinstance(error, Fault) or not (unanswered := self._unanswered()):
            return
        if error.code == "RESOURCE_EXHAUSTED":
            _, largest = max(unanswered, key=lambda pending: len(pending[0]))
            message = f"the request is over the server's limit message_bytes: {error}"
            largest.set_exception(RequestError(error.code, message))
        elif error.code == "UNIMPLEMENTED":
            message = f"{self.address} does not serve envrig's Exchange: {error}"
            self.fail_unanswered(RequestError(error.code, message))
        else:
            self.fail_unanswered(RequestError(error.code, f"{self.address} refuses: {error}"))

    def _unanswered(self) -> list[tuple[bytes, asyncio.Future[rpc.Reply]]]:
        self._pending = {key: call for key, call in self._pending.items() if not call[1].done()}
        return list(self._pending.values())


def _closed() -> RequestError:
    return RequestError("FAILED_PRECONDITION", "the client is closed")
