"""Runs each episode in a warm worker process, which is killed if a call times out."""

import asyncio
import os
import pickle
from dataclasses import dataclass
from typing import Any

from envrig import SetupError
from envrig_common.config import ServerConfig
from envrig_common.process import Process
from envrig_server.host.factory import Catalog
from envrig_server.host.frames import LENGTH, WorkerDied, WorkerError, frame, spawn
from envrig_server.host.isolation import InstanceRunner
from envrig_server.host.setup_limit import SetupLimit

# A worker retires after this many episodes, which bounds what a leaking engine can take.
_EPISODES_PER_WORKER = 256


@dataclass(eq=False)
class _WorkerHandle(InstanceRunner):
    """The server's end of one worker process, which an episode has to itself until it closes."""

    _pool: "Processes"
    process: Process
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter
    episodes: int = 0
    usable: bool = True

    async def call(self, method: str, *args: Any) -> Any:
        request = frame((method, args))
        self.usable = False
        try:
            self._writer.write(request)
            (size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            result = pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, OSError, RuntimeError):
            await self.kill()
            raise WorkerDied.of(self.process.returncode) from None
        self.usable = True
        if isinstance(result, SetupError | WorkerError):
            raise result
        return result

    async def close(self) -> None:
        try:
            if self.usable:
                await self.call("close")
        finally:
            await self._pool.take_back(self)

    async def kill(self) -> None:
        self.usable = False
        self._writer.close()
        await self.process.kill()


class Processes:
    """Workers that run one episode at a time, so that killing one harms no other episode."""

    default_max_episodes = max(8, os.cpu_count() or 1)

    def __init__(self, config: ServerConfig, setup_limit: SetupLimit) -> None:
        self._config = config
        self._setup_limit = setup_limit
        self._workers: set[_WorkerHandle] = set()
        self._idle: list[_WorkerHandle] = []

    async def start(self) -> Catalog:
        worker = await self._new_worker()
        catalog: Catalog = await worker.call("read_catalog")
        self._idle.append(worker)
        return catalog

    async def new_runner(self) -> InstanceRunner:
        while self._idle:
            # The most recently used, whose caches are the warmest.
            worker = self._idle.pop()
            if worker.process.returncode is None:
                return worker
            await self._retire(worker)
        return await self._new_worker()

    async def take_back(self, worker: _WorkerHandle) -> None:
        worker.episodes += 1
        if worker.usable and worker.episodes < _EPISODES_PER_WORKER:
            self._idle.append(worker)
        else:
            await self._retire(worker)

    async def stop(self) -> None:
        await asyncio.gather(*map(self._retire, list(self._workers)))

    async def _new_worker(self) -> _WorkerHandle:
        worker = _WorkerHandle(self, *await spawn("worker"))
        self._workers.add(worker)
        try:
            async with self._setup_limit.applied():
                await worker.call("set_up", self._config)
        except BaseException:
            await self._retire(worker)
            raise
        return worker

    async def _retire(self, worker: _WorkerHandle) -> None:
        self._workers.discard(worker)
        await worker.kill()
