"""The environments behind a proxy."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator

from envrig import EnvironmentInfo, Error, SetupError, _wire
from envrig._config import ProxyConfig
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import Shared
from envrig_server.proxy.backend_episode import BackendEpisode
from envrig_server.proxy.holding import Owner
from envrig_server.proxy.plans import Plans
from envrig_server.proxy.replicas import Replica, Replicas, describe, is_outage


class Backend(Shared):
    """One environment, on one server or several. `info` has the name that this proxy gives it."""

    def __init__(self, name: str, info: rpc.EnvironmentInfo, replicas: Replicas) -> None:
        self.name = name
        self.plans = Plans()
        self.info = info
        self.held_out = {split.name for split in info.splits if split.held_out}
        self.exact = info.replay == rpc.REPLAY_EXACT
        self.replicas = replicas
        self._own_name = info.name
        self._trainable: dict[str, str] | None = None
        info.name = name

    async def list_tasks(self, request: rpc.ListTasksRequest) -> rpc.ListTasksResponse:
        request.env = self._own_name
        return (await self.replicas.ask(lambda r: r.connection.call(list_tasks=request))).list_tasks

    async def all_tasks(self, request: rpc.ListTasksRequest) -> list[pb.Task]:
        request.env = self._own_name
        return await self.replicas.ask(lambda r: r.connection.tasks(copy.copy(request)))

    async def trainable(self) -> dict[str, str]:
        """The split of each task that is not held out, in the backend's order."""
        if self._trainable is None:
            tasks = await self.all_tasks(rpc.ListTasksRequest())
            self._trainable = {t.id: t.split for t in tasks if t.split not in self.held_out}
        return self._trainable

    async def verify_reference(self, task: str, seed: int) -> pb.Verdict:
        return await self.replicas.ask(
            lambda r: r.admin.verify_reference(self._own_name, task, seed)
        )

    def episode(self, task: str, seed: int, owner: Owner, leg: int) -> BackendEpisode:
        """One that has yet to open."""
        request = rpc.ResetRequest(env=self._own_name, task=task, seed=seed, lift_step_limit=True)
        return BackendEpisode(self.replicas, request, self.exact, owner, leg)


class Backends(dict[str, Backend]):
    """By the name of the environment."""

    def described(self) -> dict[str, EnvironmentInfo]:
        return {name: _wire.decode_info(backend.info) for name, backend in self.items()}

    async def all_tasks(self, request: rpc.ListTasksRequest) -> list[pb.Task]:
        return await self[request.env].all_tasks(request)

    def replica_at(self, address: str) -> Replica | None:
        replicas = (replica for backend in self.values() for replica in backend.replicas.members)
        return next((r for r in replicas if r.connection.address == address), None)


@contextlib.asynccontextmanager
async def connect_backends(config: ProxyConfig) -> AsyncIterator[Backends]:
    specs = [*config.own_backends, *config.backends]
    if not specs:
        raise SetupError("a proxy needs a backend: pass --backend HOST:PORT")
    backends = Backends()
    async with contextlib.AsyncExitStack() as resources:
        for spec in specs:
            name, _, addresses = spec.rpartition("=")
            members = []
            for address in dict.fromkeys(addresses.split(",")):
                credentials = config.own_backends.get(address, config.backend_credentials)
                members.append(replica := Replica(address, credentials, config.connect_timeout))
                resources.push_async_callback(replica.close)
            replicas = Replicas(members, config.recovery_timeout)
            for info in await _agreed(members, name, config.connect_timeout):
                backend = Backend(name or info.name, info, replicas)
                if backends.setdefault(backend.name, backend) is not backend:
                    fix = "name them apart with --backend NAME=ADDR, or join them as ADDR,ADDR"
                    raise SetupError(f"two backends serve {backend.name!r}; {fix}")
        yield backends


async def _agreed(members: list[Replica], name: str, timeout: float) -> list[rpc.EnvironmentInfo]:
    """What the replicas serve. One that is down may join later."""
    asking = (describe(replica, timeout) for replica in members)
    answers = await asyncio.gather(*asking, return_exceptions=True)
    offers: dict[str, list[rpc.EnvironmentInfo]] = {}
    for replica, answer in zip(members, answers, strict=True):
        address = replica.connection.address
        if isinstance(answer, list):
            offers[address] = _select(answer, name, address)
        elif not isinstance(answer, Error):
            raise answer
        elif is_outage(answer) and any(isinstance(other, list) for other in answers):
            replica.mark_down(answer)
        else:
            cause = getattr(answer, "message", answer)
            raise SetupError(f"cannot use the backend {address}: {cause}")
    (first, infos), *others = offers.items()
    for address, theirs in others:
        if list(map(_essence, theirs)) != list(map(_essence, infos)):
            raise SetupError(
                f"{first} and {address} serve different things, and so are no replicas"
            )
        for info, their in zip(infos, theirs, strict=True):
            info.max_episodes += their.max_episodes
    return infos


def _essence(info: rpc.EnvironmentInfo) -> rpc.EnvironmentInfo:
    info = copy.copy(info)
    info.max_episodes = info.curriculum_version = 0
    return info


def _select(infos: list[rpc.EnvironmentInfo], name: str, address: str) -> list[rpc.EnvironmentInfo]:
    chosen = [info for info in infos if not name or len(infos) == 1 or info.name == name]
    if not chosen:
        served = ", ".join(info.name for info in infos) or "nothing"
        raise SetupError(f"the backend {address} serves {served}, and not {name!r}")
    return chosen
