"""The proxy's claims on episodes on its backends, which the store remembers."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from envrig import Error, Fault
from envrig.transport.remote_episode import RemoteEpisode, close_episode, new_episode_id
from envrig_common.config import LEASE_SECONDS
from envrig_server.proxy.backends.replica import Replica
from envrig_server.service import logs
from envrig_server.store.leases import LeaseTable

T = TypeVar("T")
_SECONDS_BETWEEN_CLOSES = (0.1, 0.5, 1, 2, 4, 8, 16, 32)
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LeaseOwner:
    """The agent's episode that a lease serves, and the table that the lease is written to."""

    table: LeaseTable
    episode_id: str


class BackendLease:
    """An episode id on one replica, which the store lists until the episode is known to be closed.

    That list lets a proxy that restarts resume the episode or close it.
    """

    __slots__ = ("_table", "id", "remote", "replica", "row_id")

    def __init__(self, table: LeaseTable, replica: Replica, backend_id: str, row_id: int) -> None:
        self.replica = replica
        self.id = backend_id
        self.row_id = row_id
        self.remote: RemoteEpisode | None = None
        """Set once the episode is known to have opened."""
        self._table = table
        replica.episodes += 1

    @classmethod
    async def take(cls, replica: Replica, owner: LeaseOwner, leg: int) -> Self:
        """Chooses a new id, and stores it before any server hears of it."""
        lease = cls(owner.table, replica, new_episode_id(), 0)
        try:
            lease.row_id = await owner.table.add(replica.address, lease.id, owner.episode_id, leg)
        except BaseException:
            replica.episodes -= 1
            raise
        if log.isEnabledFor(logging.INFO):
            where = logs.fields(backend=replica.address, backend_episode_id=lease.id, leg=leg)
            log.info("opening an episode on a backend", extra=where)
        return lease

    def confirm(self) -> None:
        self._table.confirm(self.row_id)

    def forget(self) -> None:
        """Drops the lease of an episode that is known not to be open."""
        self.replica.episodes -= 1
        self._table.remove(self.row_id)

    async def close(self) -> None:
        if self.replica.usable and await self._send_close():
            self.forget()
        else:
            self.abandon()

    def abandon(self) -> None:
        """Closes it in the background, since its server may be down."""
        self.replica.episodes -= 1
        self.replica.connection.spawn(self._close_when_possible())

    async def _send_close(self) -> bool:
        remote = self.remote
        return await (remote.close() if remote else close_episode(self.replica.connection, self.id))

    async def _close_when_possible(self) -> None:
        """A server that thaws still has the episode, which would hold its slot for a lease."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LEASE_SECONDS):
                    for pause in _SECONDS_BETWEEN_CLOSES:
                        if await self._send_close():
                            break
                        await asyncio.sleep(pause)
                        await self.replica.in_use.wait()
        except asyncio.CancelledError:
            # The row stays for the next proxy, unless the server has left for good.
            if not self.replica.listed:
                self._table.remove(self.row_id)
            raise
        self._table.remove(self.row_id)


class OpenAttempts:
    """The tries at opening one episode. `close` ends any that may have opened unseen."""

    def __init__(self, owner: LeaseOwner, leg: int) -> None:
        self._owner = owner
        self._leg = leg
        # One id for each replica, so that asking again after a lost reply opens no second episode.
        self._unsure: dict[Replica, BackendLease] = {}

    async def make(
        self, replica: Replica, call: Callable[[BackendLease], Awaitable[T]]
    ) -> tuple[BackendLease, T]:
        if replica not in self._unsure:
            self._unsure[replica] = await BackendLease.take(replica, self._owner, self._leg)
        try:
            result = await call(self._unsure[replica])
        except Error as error:
            # A refusal to be tried again may be that of a repeat, whose original went through.
            if not (isinstance(error, Fault) and error.retryable):
                self._unsure.pop(replica).forget()
            raise
        return self._unsure.pop(replica), result

    def close(self) -> None:
        while self._unsure:
            self._unsure.popitem()[1].abandon()
