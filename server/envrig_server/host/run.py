"""Puts an environment server together."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator
from typing import Any

from envrig import RequestError, SetupError, Task
from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.config import ServerConfig
from envrig_common.private_paths import PrivatePaths
from envrig_server import Environment
from envrig_server.host import private_files
from envrig_server.host.factory import EnvironmentFactory
from envrig_server.host.frames import WorkerError
from envrig_server.host.fresh import FreshProcesses
from envrig_server.host.isolation import Isolation, in_this_process
from envrig_server.host.pool import Pool
from envrig_server.host.processes import Processes
from envrig_server.host.session import HostContext, HostedSession
from envrig_server.host.setup_limit import SetupLimit
from envrig_server.service import draws, listener
from envrig_server.service.episodes import Episodes
from envrig_server.service.source import AboutTask, Session, SessionSource, page_start

_MAX_PAGE_SIZE = 5000


class Host(SessionSource):
    """An environment server's `SessionSource`: it lists tasks, and opens episodes of them."""

    def __init__(self, host: HostContext, tasks: dict[str, Task], fresh: FreshProcesses) -> None:
        self.environments = {host.info.name: host.info}
        self._host = host
        self._tasks = tasks
        self._fresh = fresh
        self._splits: dict[str, list[Task]] = {"": list(tasks.values())}
        for task in tasks.values():
            self._splits.setdefault(task.split, []).append(task)
        held_out = {split.name for split in host.info.splits if split.held_out}
        self._drawable = [task.id for task in tasks.values() if task.split not in held_out]

    async def list_tasks(self, request: rpc.ListTasksRequest) -> rpc.ListTasksResponse:
        if (tasks := self._splits.get(request.split)) is None:
            fix = suggest(request.split, filter(None, self._splits))
            raise RequestError("NOT_FOUND", f"{request.env} has no split {request.split!r}; {fix}")
        if ids := set(request.ids):
            tasks = [task for task in tasks if task.id in ids]
        start = page_start(request.page_token)
        end = start + min(request.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
        return rpc.ListTasksResponse(
            tasks=[pb.Task(id=t.id, split=t.split, tags=t.tags) for t in tasks[start:end]],
            next_page_token=str(end) if end < len(tasks) else "",
        )

    async def open(
        self, request: rpc.ResetRequest, deadline: float
    ) -> tuple[Session, rpc.ResetResponse]:
        if request.harness:
            message = "this is an environment server, which has no harness; connect to a proxy"
            raise RequestError("NOT_FOUND", message)
        draw = self._draw(request) if draws.is_drawn(request) else None
        chosen = draw or request
        session = self._session(chosen.task, chosen.seed, request.fresh_process)
        opening = await session.open(deadline, request.lift_step_limit)
        if draw:
            opening.draw.CopyFrom(draw)
        return session, opening

    async def ask(self, request: AboutTask, deadline: float) -> Any:
        session = self._session(request.task, request.seed)
        await session.open(deadline, lift_step_limit=True)
        try:
            if isinstance(request, admin.GetSolutionRequest):
                return await session.inspect("solution")
            await session.solve()
            return admin.VerifyReferenceResponse(verdict=await session.verify())
        finally:
            await session.close(admin.ENDING_CLOSED)

    def _draw(self, request: rpc.ResetRequest) -> rpc.Draw:
        if request.curriculum_version:
            message = "this is an environment server, which has no curriculum; connect to a proxy"
            raise RequestError("FAILED_PRECONDITION", message)
        if request.task:
            return rpc.Draw(task=request.task, seed=request.seed)
        return draws.bare(draws.DrawNumbers.of(request), self._drawable, request.env)

    def _session(self, task_id: str, seed: int, fresh: bool = False) -> HostedSession:
        if task_id not in self._tasks:
            example = f"its ids look like {next(iter(self._tasks))!r}"
            message = f"{self._host.info.name} has no task {task_id[:200]!r}; {example}"
            raise RequestError("NOT_FOUND", message)
        new_runner = self._fresh.new_runner if fresh else None
        return HostedSession(self._host, self._tasks[task_id], seed, new_runner)


@contextlib.asynccontextmanager
async def run_server(config: ServerConfig) -> AsyncIterator[listener.Served]:
    """Serves an environment for as long as the context lasts."""
    site = listener.main_site(config).with_default_token(listener.ENVIRONMENT)
    private_files.watch_reads(config)
    factory = EnvironmentFactory(config.env, config.options)
    cls, setup_limit = factory.cls, SetupLimit()
    timeout = config.timeout or cls.timeout
    if _stays_here(cls, config):
        isolation: Isolation = in_this_process(factory, config)
    else:
        isolation = _in_workers(factory, config, setup_limit)
    alone = dataclasses.replace(config, workers=1)
    fresh = FreshProcesses(lambda: _in_workers(factory, alone, setup_limit))
    private = PrivatePaths(private_files.named(cls, config))
    try:
        began = time.monotonic()
        try:
            catalog = await isolation.start()
        except WorkerError as error:
            raise SetupError(f"{config.env} cannot start: {error}") from None
        setup_limit.learn(time.monotonic() - began, timeout)
        info, most = catalog.info, config.max_episodes or catalog.info.max_episodes
        info.max_episodes = most or isolation.default_max_episodes
        host = HostContext(cls, info, isolation, timeout)
        episodes = Episodes(Host(host, catalog.tasks, fresh), config.lease, config.limits)
        sites = [(site, {listener.ENVIRONMENT: episodes, listener.INSPECTION: episodes})]
        listening = listener.listening(episodes, sites, config.limits, config.grace, config.health)
        async with listening as ((address,), drain):
            yield listener.Served(address, address, [info.name], drain)
    finally:
        private.close()
        await asyncio.gather(isolation.stop(), fresh.stop())


def _stays_here(cls: type[Environment], config: ServerConfig) -> bool:
    """Only `inline` code, which promises not to block, and only if nobody asks for a time-out."""
    timed = config.timeout or cls.timeout != Environment.timeout
    return (config.isolation or cls.isolation) == "inline" and config.workers == 1 and not timed


def _in_workers(factory: EnvironmentFactory, config: ServerConfig, setup: SetupLimit) -> Isolation:
    if (config.isolation or factory.cls.isolation) == "process":
        return Processes(config, setup)
    most = in_this_process(factory, config).default_max_episodes
    return Pool(config, most, config.timeout or factory.cls.timeout, setup)
