"""Which servers make up a backend: those found at the start, and those that come and go."""

import asyncio
import dataclasses
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from envrig import Error, SetupError
from envrig.transport.credentials import Credentials
from envrig.v1 import environment_pb2 as rpc
from envrig_common.config import ProxyConfig
from envrig_common.discovery import dns_name, resolve
from envrig_server.proxy.backends.catalog import Catalog
from envrig_server.proxy.backends.replica import Replica
from envrig_server.proxy.backends.replicas import Replicas, wait_for_answer
from envrig_server.proxy.backends.retries import is_outage

Infos = list[rpc.EnvironmentInfo]
_LOOK_SECONDS = 1.0
# An unlisted replica stays connected this long, for calls in flight that belong to no episode.
_FAREWELL_SECONDS = 30.0
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Directory:
    """Where to learn the addresses of one backend's servers."""

    label: str
    find: Callable[[], Awaitable[list[str]]]
    credentials: Credentials
    name: str = ""
    changes: bool = True

    @classmethod
    def of(cls, spec: str, config: ProxyConfig) -> "Directory":
        """From `[NAME=]ADDR[,ADDR]...`."""
        name, _, label = spec.rpartition("=")
        addresses = label.split(",")
        host = next(filter(None, map(dns_name, addresses)), None)
        credentials = config.own_backends.get(label, config.backend_credentials)
        return cls(
            label=label,
            find=functools.partial(resolve, addresses),
            credentials=dataclasses.replace(credentials, server_name=host),
            name=name,
            changes=host is not None,
        )


class ReplicaDiscovery:
    """Keeps a backend's replicas up to date with the addresses that its `Directory` lists."""

    catalog: Catalog
    """It is there once `start` has returned."""

    def __init__(self, directory: Directory, config: ProxyConfig) -> None:
        self.replicas = Replicas(config.recovery_timeout)
        self.infos: Infos = []
        """The environments served. Each one's `max_episodes` is the sum over the replicas."""
        self._directory = directory
        self._timeout = config.connect_timeout
        self._config = config
        self._reading_catalog = asyncio.Lock()
        self._caps: dict[Replica, list[int]] = {}
        self._left_at: dict[Replica, float] = {}
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._refused: set[str] = set()

    async def start(self) -> None:
        """One server must answer. One that is down may join later."""
        members = self.replicas.members
        members.extend(map(self._replica, await self._first_addresses()))
        failures = await asyncio.gather(*map(self._admit, members), return_exceptions=True)
        for replica, failure in zip(members, failures, strict=True):
            if failure is None:
                continue
            if not isinstance(failure, Error) or isinstance(failure, SetupError):
                raise failure
            if not (is_outage(failure) and None in failures):
                cause = getattr(failure, "message", failure)
                raise SetupError(f"cannot use the backend {replica.address}: {cause}")
            replica.mark_down(failure)

    async def follow(self) -> None:
        while self._directory.changes:
            await asyncio.sleep(_LOOK_SECONDS)
            # An empty answer is ignored, since it more likely means that DNS or Ray is down.
            if listed := await self._directory.find():
                await self._reconcile(listed)

    async def close(self) -> None:
        for joining in self._joining.values():
            joining.cancel()
        await asyncio.gather(*self._joining.values(), return_exceptions=True)
        await asyncio.gather(*(replica.close() for replica in self.replicas.members))

    async def _first_addresses(self) -> list[str]:
        give_up_at = time.monotonic() + self._timeout
        while not (addresses := await self._directory.find()):
            if time.monotonic() > give_up_at:
                waited = f"within --connect-timeout ({self._timeout:g} s)"
                raise SetupError(f"{self._directory.label} gave no address {waited}")
            await asyncio.sleep(_LOOK_SECONDS / 4)
        return addresses

    async def _reconcile(self, listed: list[str]) -> None:
        """A server that is no longer listed gets no new episode, and may finish those it has."""
        members, now = self.replicas.members, time.monotonic()
        self._refused.intersection_update(listed)
        self._joining = {a: task for a, task in self._joining.items() if not task.done()}
        known = {*(replica.address for replica in members), *self._joining}
        for address in set(listed) - known:
            self._joining[address] = asyncio.create_task(self._join(address))
        for replica in list(members):
            replica.listed = replica.address in listed
            if replica.listed or replica.episodes or len(members) == 1:
                self._left_at.pop(replica, None)
            elif now - self._left_at.setdefault(replica, now) > _FAREWELL_SECONDS:
                members.remove(replica)
                del self._left_at[replica]
                self._caps.pop(replica, None)
                await replica.close()
        self._sum_caps()

    async def _join(self, address: str) -> None:
        replica = self._replica(address)
        try:
            await self._admit(replica)
            self.replicas.members.append(replica)
            log.info("the backend %s has joined", address)
        except Error as error:
            if address not in self._refused:
                log.warning("the backend %s is not used: %s", address, error)
            self._refused.add(address)
        finally:
            if replica not in self.replicas.members:
                self._caps.pop(replica, None)
                await replica.close()

    def _replica(self, address: str) -> Replica:
        return Replica(address, self._directory.credentials, self._config)

    async def _admit(self, replica: Replica) -> None:
        try:
            await wait_for_answer(replica.connection, self._timeout)
        finally:
            # One that is down now is checked when it comes up.
            replica.watch(self._check)
        await self._check(replica)

    async def _check(self, replica: Replica) -> None:
        """Raises SetupError unless the server matches the catalog. The first one supplies it."""
        infos = await self._describe(replica)
        async with self._reading_catalog:
            if is_first := not self.infos:
                self.catalog = await Catalog.read(replica, infos)
                self.infos = infos
        if not is_first:
            await self.catalog.require_same(replica, infos)
        own = {info.name: info for info in infos}
        self._caps[replica] = [own[env].max_episodes for env in self.catalog.tasks]
        for info, env in zip(self.infos, self.catalog.tasks, strict=True):
            info.fingerprint = own[env].fingerprint
        self._sum_caps()

    async def _describe(self, replica: Replica) -> Infos:
        reply = await replica.admin.call(rpc.DescribeRequest(), rpc.DescribeResponse)
        name, infos = self._directory.name, list(reply.environments)
        if not await replica.admin.inspects():
            for info in infos:
                info.has_expert = info.has_solution = info.has_view = False
                info.state_schema_json = ""
        if chosen := [info for info in infos if not name or len(infos) == 1 or info.name == name]:
            return chosen
        served = ", ".join(info.name for info in infos) or "nothing"
        raise SetupError(f"the backend {replica.address} serves {served}, and not {name!r}")

    def _sum_caps(self) -> None:
        listed = [caps for replica, caps in self._caps.items() if replica.listed]
        for index, info in enumerate(self.infos if listed else []):
            info.max_episodes = min(sum(caps[index] for caps in listed), 2**32 - 1)
