"""A worker of a pool: runs many episodes, on its event loop or on a thread each."""

import asyncio
import contextlib
import pickle
import socket
import sys
from dataclasses import replace
from typing import Any

import uvloop

from envrig_common.config import ServerConfig
from envrig_common.process import collect_garbage_seldom
from envrig_server.host import frames
from envrig_server.host.factory import Catalog, EnvironmentFactory
from envrig_server.host.isolation import InstanceRunner, in_this_process
from envrig_server.host.private_files import watch_reads


class _PoolWorker:
    """Answers the server's calls. Episode number 0 addresses the worker itself."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._replies = frames.Batches(writer)
        self._runners: dict[int, InstanceRunner] = {}
        self._at_work: dict[int, asyncio.Task[Any] | None] = {}

    async def set_up(self, config: ServerConfig) -> None:
        watch_reads(config)
        self._isolation = in_this_process(EnvironmentFactory(config.env, config.options), config)
        self._catalog = await self._isolation.start()
        # A lone worker keeps its tasks' data, which then need not be picklable.
        self._keeps_tasks = config.workers == 1
        collect_garbage_seldom()

    async def read_catalog(self) -> bytes:
        """Pickled here, so that data that cannot be pickled fails this call and not its batch."""
        if not self._keeps_tasks:
            return pickle.dumps(self._catalog)
        names = {key: replace(task, data=None) for key, task in self._catalog.tasks.items()}
        return pickle.dumps(Catalog(self._catalog.info, names))

    async def ping(self) -> None:
        """An answer shows that the event loop is not blocked."""

    async def answer(self, call_id: int, number: int, method: str, args: tuple[Any, ...]) -> None:
        # This call may block the event loop, and must not hold up the replies that are ready.
        self._replies.flush()
        try:
            if not number:
                result = await getattr(self, method)(*args)
            elif method == "close":
                result = await self._close(number)
            else:
                result = await self._call(number, method, args)
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001
            result = frames.failure(error)
        self._replies.send((call_id, result))

    async def _call(self, number: int, method: str, args: tuple[Any, ...]) -> Any:
        if number not in self._runners:
            self._runners[number] = await self._isolation.new_runner(number)
        if method == "reset" and self._keeps_tasks:
            task, seed = args
            args = self._catalog.own(task), seed
        self._at_work[number] = asyncio.current_task()
        try:
            return await self._runners[number].call(method, *args)
        finally:
            del self._at_work[number]

    async def _close(self, number: int) -> Any:
        if timed_out := self._at_work.get(number):
            timed_out.cancel()
            await asyncio.wait([timed_out])
        if runner := self._runners.pop(number, None):
            await runner.close()


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    worker = _PoolWorker(writer)
    with contextlib.closing(writer):
        async with asyncio.TaskGroup() as calls:
            async for batch in frames.read(reader):
                for call in batch:
                    calls.create_task(worker.answer(*call))


if __name__ == "__main__":
    uvloop.run(_serve(frames.become_worker(int(sys.argv[1]))))
