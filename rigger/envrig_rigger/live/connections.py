"""Connections to the admin addresses that the live rigger was given, as DNS has them now."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Self

from envrig import AsyncClient, Fault
from envrig.transport.admin import AdminConnection
from envrig.transport.connection import Connection
from envrig.transport.credentials import Credentials
from envrig.transport.streams import AioTransport
from envrig_common.discovery import dns_name, resolve
from envrig_rigger.play.runner import require_proxy

_RESOLVE_SECONDS = 2.0
_ANSWER_SECONDS = 5.0


class AdminConnections:
    """Holds a connection to each proxy, and follows the changes of any name in DNS."""

    def __init__(self, specs: Sequence[str], credentials: Credentials) -> None:
        host = next(filter(None, map(dns_name, specs)), None)
        self._specs = specs
        self._in_dns = host is not None
        self._credentials = dataclasses.replace(credentials, server_name=host)
        self._admins: dict[str, AdminConnection] = {}

    def current(self) -> list[AdminConnection]:
        return list(self._admins.values())

    @contextlib.asynccontextmanager
    async def first_to_answer(
        self, warn: Callable[[str], None]
    ) -> AsyncIterator[tuple[AsyncClient, AdminConnection]]:
        """Gives a client of the first proxy that answers, and its admin connection.

        If the proxies are named in DNS, it waits for one to appear, since they come and go.
        """
        while True:
            try:
                admin = await self._answering()
                break
            except Fault as fault:
                if not self._in_dns:
                    raise
                warn(f"waiting for a proxy: {fault.message}")
                await asyncio.sleep(_RESOLVE_SECONDS)
        transport = AioTransport(admin.address, self._credentials)
        async with AsyncClient(Connection(transport)) as client:
            yield client, admin

    async def __aenter__(self) -> Self:
        await self._resolve()
        self._following = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._following.cancel()
        await asyncio.gather(*(admin.close() for admin in self.current()))

    async def _answering(self) -> AdminConnection:
        silence = f"{', '.join(self._specs)} has no address"
        for admin in self.current():
            try:
                await asyncio.wait_for(require_proxy(admin), _ANSWER_SECONDS)
                return admin
            except (Fault, TimeoutError) as error:
                silence = getattr(error, "message", f"{admin.address} does not answer")
        raise Fault("transport", silence, retryable=True)

    async def _follow(self) -> None:
        while self._in_dns:
            await asyncio.sleep(_RESOLVE_SECONDS)
            await self._resolve()

    async def _resolve(self) -> None:
        """A departed proxy's connection is dropped, not closed, since calls may be using it."""
        self._admins = {
            address: self._admins.get(address) or AdminConnection(address, self._credentials)
            for address in await resolve(self._specs)
        }
