"""The environments behind a proxy."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

from google.protobuf.message import Message

from envrig import EnvironmentInfo, SetupError
from envrig.protocol import wire
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.config import ProxyConfig
from envrig_server.proxy.backends.catalog import Catalog
from envrig_server.proxy.backends.discovery import Directory, ReplicaDiscovery
from envrig_server.proxy.backends.expert_plans import ExpertPlans
from envrig_server.proxy.backends.replica import Replica
from envrig_server.proxy.backends.replicas import Replicas
from envrig_server.proxy.counters import EnvironmentCounters
from envrig_server.service.source import AboutTask


class Backend:
    """One environment, on one server or several. `info` has the name that this proxy gives it."""

    def __init__(
        self, name: str, info: rpc.EnvironmentInfo, catalog: Catalog, replicas: Replicas
    ) -> None:
        self.name = name
        self.expert_plans = ExpertPlans()
        self.counters = EnvironmentCounters()
        self.info = info
        self.tasks: Mapping[str, str] = catalog.tasks[info.name]
        """The split of each task, in the backend's order."""
        self.tagged: Mapping[str, Sequence[str]] = catalog.tagged[info.name]
        """The tasks that have each tag, in the same order."""
        self.held_out = {split.name for split in info.splits if split.held_out}
        self.exact = info.replay == rpc.REPLAY_EXACT
        self.replicas = replicas
        self.own_name = info.name
        """What its server calls it."""
        info.name = name

    async def list_tasks(self, request: rpc.ListTasksRequest) -> rpc.ListTasksResponse:
        request.env = self.own_name
        return (await self.replicas.ask(lambda r: r.connection.call(list_tasks=request))).list_tasks

    def holds_out(self, task: str) -> bool:
        return self.tasks.get(task) in self.held_out

    async def ask(self, request: AboutTask, deadline: float) -> Message:
        request.env, is_solution = self.own_name, isinstance(request, admin.GetSolutionRequest)
        response = admin.GetSolutionResponse if is_solution else admin.VerifyReferenceResponse

        async def ask(replica: Replica) -> Message:
            await replica.connect()
            return await replica.admin.call(request, response)

        return await self.replicas.ask(ask, deadline)


class Backends(dict[str, Backend]):
    """The backend of each environment, by the name that this proxy gives it."""

    def served_name(self, name: str) -> str:
        """This proxy's name for the one environment that calls itself so, unless that is served."""
        renamed = [backend.name for backend in self.values() if backend.own_name == name]
        return renamed[0] if len(renamed) == 1 and name not in self else name

    def of_leg(self, name: str | None, env: str) -> Backend:
        """The backend that a harness means by this name, in an episode of `env`."""
        if not name or (name not in self and name == self[env].own_name):
            return self[env]
        return self[self.served_name(name)]

    def described(self) -> dict[str, EnvironmentInfo]:
        return {name: wire.decode_info(backend.info) for name, backend in self.items()}

    async def all_tasks(self, request: rpc.ListTasksRequest) -> list[pb.Task]:
        """The tasks with these `ids`, or else all. No server is asked."""
        tasks = self[request.env].tasks
        return [pb.Task(id=id_, split=tasks[id_]) for id_ in request.ids or tasks if id_ in tasks]

    def replica_at(self, address: str) -> Replica | None:
        replicas = (replica for backend in self.values() for replica in backend.replicas.members)
        return next((r for r in replicas if r.address == address), None)


@contextlib.asynccontextmanager
async def connect_backends(
    config: ProxyConfig, more: Sequence[Directory] = ()
) -> AsyncIterator[Backends]:
    specs = [*config.own_backends, *config.backends]
    if not (directories := [*more, *(Directory.of(spec, config) for spec in specs)]):
        raise SetupError("a proxy needs a backend: pass --backend HOST:PORT")
    backends = Backends()
    async with contextlib.AsyncExitStack() as resources:
        for directory in directories:
            discovery = ReplicaDiscovery(directory, config)
            resources.push_async_callback(discovery.close)
            await discovery.start()
            resources.callback(asyncio.create_task(discovery.follow()).cancel)
            for info in discovery.infos:
                name = directory.name or info.name
                backend = Backend(name, info, discovery.catalog, discovery.replicas)
                if backends.setdefault(backend.name, backend) is not backend:
                    fix = "name them apart with --backend NAME=ADDR, or join them as ADDR,ADDR"
                    raise SetupError(f"two backends serve {backend.name!r}; {fix}")
        yield backends
