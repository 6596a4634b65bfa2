"""Two ways to carry an Exchange for code on an event loop: grpc.aio, and plain gRPC on threads."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

import grpc

from envrig.transport import forks, poller
from envrig.transport.channel import Dialer
from envrig.transport.credentials import NONE, Credentials
from envrig.transport.outbox import Outbox
from envrig.transport.threads import calling_on_this_loop

_EXCHANGE = "/envrig.v1.EnvironmentService/Exchange"
HEALTH_CHECK = "/grpc.health.v1.Health/Check"


class Transport(Protocol):
    """Carries serialized messages to one address."""

    address: str

    async def exchange(
        self, outbox: Outbox, receive: Callable[[bytes], None], opened: Callable[[], None]
    ) -> None:
        """Runs one stream to its end, calling `opened` once the server has accepted it.

        Waits for the server as long as it takes. Raises grpc.RpcError if the stream breaks.
        """

    async def unary(self, route: str, request: bytes, timeout: float | None = None) -> bytes:
        """Makes one call outside the stream. Raises grpc.RpcError if it fails."""

    async def close(self) -> None: ...


class AioTransport:
    """The faster transport, on grpc.aio. Its channel belongs to the loop that first uses it."""

    def __init__(self, address: str, credentials: Credentials = NONE) -> None:
        self.address = address
        self._dialer = Dialer(address, credentials)
        self._channel: grpc.aio.Channel | None = None

    @property
    def channel(self) -> grpc.aio.Channel:
        if self._channel is None:
            poller.ignore_false_alarms()
            self._channel = self._dialer.aio()
        return self._channel

    async def exchange(
        self, outbox: Outbox, receive: Callable[[bytes], None], opened: Callable[[], None]
    ) -> None:
        await self.channel.channel_ready()
        opened()
        method: grpc.aio.StreamStreamMultiCallable[bytes, bytes]
        method = self.channel.stream_stream(_EXCHANGE)
        stream = method(metadata=self._dialer.metadata)
        writer = asyncio.create_task(_write(stream, outbox))
        try:
            async for batch in stream:
                receive(batch)
        except asyncio.CancelledError:
            # grpc.aio reports a stream that it cancelled itself in the same way.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            writer.cancel()
            stream.cancel()

    async def unary(self, route: str, request: bytes, timeout: float | None = None) -> bytes:
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(route)
        return await method(request, timeout=timeout, metadata=self._dialer.metadata)

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()


async def _write(stream: "grpc.aio.StreamStreamCall[bytes, bytes]", outbox: Outbox) -> None:
    # The reader reports why a stream broke.
    with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
        async for batch in outbox:
            await stream.write(batch)


class ThreadTransport:
    """The sync client's transport, on threads: grpc.aio misbehaves with two loops in a process."""

    def __init__(self, address: str, credentials: Credentials = NONE) -> None:
        self.address = address
        self._dialer = Dialer(address, credentials)
        forks.require_working_grpc(aio=False)
        self._channel: grpc.Channel | None = None

    @property
    def channel(self) -> grpc.Channel:
        # Even a channel that is closed unused starts threads, which a fork soon after would lack.
        # Gymnasium's vectors do just that: they make an environment, close it, and fork.
        if self._channel is None:
            self._channel = self._dialer.blocking()
        return self._channel

    async def exchange(
        self, outbox: Outbox, receive: Callable[[bytes], None], opened: Callable[[], None]
    ) -> None:
        on_loop = calling_on_this_loop()
        batches: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        written = asyncio.Event()
        ended: asyncio.Queue[grpc.RpcError | None] = asyncio.Queue()

        def requests() -> Iterator[bytes]:
            while (batch := batches.get()) is not None:
                yield batch
                # gRPC asks for the next one only when it has written this one to a connection.
                on_loop(written.set)

        def read() -> None:
            try:
                for batch in stream:
                    on_loop(receive, batch)
            except grpc.RpcError as error:
                on_loop(ended.put_nowait, error)
            else:
                on_loop(ended.put_nowait, None)

        async def write() -> None:
            async for batch in outbox:
                written.clear()
                batches.put(batch)
                await written.wait()
                opened()

        method: grpc.StreamStreamMultiCallable[bytes, bytes]
        method = self.channel.stream_stream(_EXCHANGE)
        stream = method(requests(), metadata=self._dialer.metadata, wait_for_ready=True)
        threading.Thread(target=read, name="envrig-reader", daemon=True).start()
        writer = asyncio.create_task(write())
        try:
            if error := await ended.get():
                raise error
        finally:
            writer.cancel()
            batches.put(None)
            stream.cancel()

    async def unary(self, route: str, request: bytes, timeout: float | None = None) -> bytes:
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(route)
        return await asyncio.to_thread(method, request, timeout, self._dialer.metadata)

    async def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
