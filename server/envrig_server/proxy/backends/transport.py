"""The transport to one replica, which notices a server that is silent or has been replaced."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import grpc

from envrig.transport.credentials import Credentials
from envrig.transport.outbox import Outbox
from envrig.transport.streams import AioTransport

# gRPC gives these by itself, so they do not show that the server is there.
_NO_ANSWER = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}


class ReplicaTransport(AioTransport):
    """A `Transport` whose calls can be cut short, and that asks `may_stream` before each stream.

    A server can be replaced between two calls with no error to show for it, but its stream breaks.
    """

    def __init__(
        self, address: str, credentials: Credentials, may_stream: Callable[[], Awaitable[bool]]
    ) -> None:
        super().__init__(address, credentials)
        self.silent_ticks = 0
        """Its owner counts this up, and any answer from the server sets it back to 0."""
        self._may_stream = may_stream
        self._under_way: set[asyncio.Timeout] = set()

    async def exchange(
        self, outbox: Outbox, receive: Callable[[bytes], None], opened: Callable[[], None]
    ) -> None:
        def hear(batch: bytes) -> None:
            self.silent_ticks = 0
            receive(batch)

        async with self._until_hung_up():
            channel = self.channel
            await channel.channel_ready()
            opened()
            # If the connection has broken since the check, the next may be to another server.
            if await self._may_stream() and channel.get_state() == grpc.ChannelConnectivity.READY:
                await super().exchange(outbox, hear, opened)

    async def unary(self, route: str, request: bytes, timeout: float | None = None) -> bytes:
        try:
            async with self._until_hung_up():
                reply = await super().unary(route, request, timeout)
        except grpc.RpcError as error:
            if error.code() not in _NO_ANSWER:
                self.silent_ticks = 0
            raise
        self.silent_ticks = 0
        return reply

    async def hang_up(self) -> None:
        """Fails all that is under way. Later calls connect anew, in case the network failed."""
        old, self._channel = self._channel, None
        while self._under_way:
            self._under_way.pop().reschedule(0)
        # The time-outs must fire first, or closing the channel would look like a cancellation.
        await asyncio.sleep(0)
        if old:
            await old.close()

    @contextlib.asynccontextmanager
    async def _until_hung_up(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as scope:
                self._under_way.add(scope)
                try:
                    yield
                finally:
                    self._under_way.discard(scope)
        except TimeoutError:
            none = grpc.aio.Metadata()
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, none, none, "", "") from None
