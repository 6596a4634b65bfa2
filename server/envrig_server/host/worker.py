"""A worker process: answers its server's calls over a socket, for one episode at a time."""

import asyncio
import inspect
import pickle
import sys
from collections.abc import Coroutine
from typing import Any

from envrig_common.config import ServerConfig
from envrig_server.host.factory import Catalog, EnvironmentFactory
from envrig_server.host.frames import LENGTH, become_worker, failure, frame
from envrig_server.host.instance import Instance
from envrig_server.host.private_files import watch_reads


class _Worker:
    """Answers the server's calls on the main thread, with one `Instance` for all its episodes."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    async def set_up(self, config: ServerConfig) -> None:
        watch_reads(config)
        self._factory = EnvironmentFactory(config.env, config.options)
        await self._factory.set_up(self._invoke)
        self._instance = Instance(self._factory, self._invoke, config.limits.json_depth)

    async def read_catalog(self) -> Catalog:
        return await self._factory.read_catalog(self._invoke)

    def answer(self, request: bytes) -> bytes:
        try:
            method, args = pickle.loads(request)
            target = self if method in ("set_up", "read_catalog") else self._instance
            return frame(_finish(getattr(target, method)(*args)))
        except (Exception, SystemExit) as error:  # noqa: BLE001
            return frame(failure(error))

    async def _invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Sync code runs on the main thread with no loop around it, just as in a plain script.
        result = function(*args, **kwargs)
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result


def _finish(work: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that awaits only `_invoke`, and so never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a worker's coroutine suspended")


def main(descriptor: int) -> None:
    channel = become_worker(descriptor)
    channel.setblocking(True)
    requests = channel.makefile("rb")
    worker = _Worker()
    while header := requests.read(LENGTH.size):
        channel.sendall(worker.answer(requests.read(*LENGTH.unpack(header))))


if __name__ == "__main__":
    main(int(sys.argv[1]))
