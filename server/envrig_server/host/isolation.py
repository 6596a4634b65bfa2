"""Where an episode's code runs: on the event loop or a thread. `processes` has the third way."""

import asyncio
import contextlib
import functools
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from envrig_common.config import ServerConfig
from envrig_server.host.factory import Catalog, EnvironmentFactory
from envrig_server.host.instance import Instance
from envrig_server.host.thread_times import name_this_thread


class InstanceRunner(Protocol):
    """Runs the methods of one episode's `Instance`, wherever the isolation has put it."""

    def call(self, method: str, *args: Any) -> Awaitable[Any]:
        """Calls a method of the instance. After a cancelled call, only `close` may follow."""

    async def was_held_up(self) -> bool:
        """After a time-out: whether another episode had blocked the worker, which is dead now."""
        return False

    async def close(self) -> None:
        """Closes the instance if it still can, and frees its thread or worker."""


class Isolation(Protocol):
    """A way to keep episodes apart: none, a thread each, a pool, or a process each."""

    default_max_episodes: int

    async def start(self) -> Catalog: ...

    async def new_runner(self) -> InstanceRunner: ...

    async def stop(self) -> None: ...


async def invoke_here(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        result = function(*args, **kwargs)
        return await result if hasattr(result, "__await__") else result
    except SystemExit as exit_:
        raise RuntimeError(f"it called sys.exit({exit_.code!r})") from exit_


class _InlineRunner(Instance, InstanceRunner):
    """An instance that runs on the event loop."""

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)


class Inline:
    """Runs everything on the event loop: the fastest way, for code that never blocks."""

    default_max_episodes = 65_536

    def __init__(self, factory: EnvironmentFactory, json_depth: int) -> None:
        self._factory = factory
        self._json_depth = json_depth

    async def start(self) -> Catalog:
        await self._factory.set_up(invoke_here)
        return await self._factory.read_catalog(invoke_here)

    async def new_runner(self, episode: int = 0) -> InstanceRunner:
        """`episode` is the number by which a pool knows the episode."""
        return _InlineRunner(self._factory, invoke_here, self._json_depth)

    async def stop(self) -> None:
        """There is no process to stop."""


class _Thread:
    """Runs sync functions on one thread, since drivers such as a browser's insist on that."""

    def __init__(self, episode: int = 0) -> None:
        self._episode = episode
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        # A daemon, unlike an executor's thread, cannot keep the server alive by hanging.
        threading.Thread(target=self._work, name="envrig-episode", daemon=True).start()

    async def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await invoke_here(function, *args, **kwargs)
        done = self._loop.create_future()
        self._jobs.put((functools.partial(function, *args, **kwargs), done))
        result = await done
        return await result if hasattr(result, "__await__") else result

    def stop(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        name_this_thread(self._episode)
        while job := self._jobs.get():
            self._run(*job)

    def _run(self, function: Callable[[], Any], done: asyncio.Future[Any]) -> None:
        result = failure = None
        try:
            result = function()
        except BaseException as error:  # noqa: BLE001
            # An asyncio future cannot carry these, or would take them for its own.
            is_unfit = isinstance(error, StopIteration) or not isinstance(error, Exception)
            failure = RuntimeError(f"it raised {error!r}") if is_unfit else error
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(_settle, done, result, failure)


def _settle(done: asyncio.Future[Any], result: Any, failure: BaseException | None) -> None:
    if done.cancelled():
        return
    if failure is None:
        done.set_result(result)
    else:
        done.set_exception(failure)


class _ThreadRunner(InstanceRunner):
    """Runs an instance's sync methods on a thread of its own."""

    def __init__(self, factory: EnvironmentFactory, json_depth: int, episode: int) -> None:
        self._thread = _Thread(episode)
        self._instance = Instance(factory, self._thread.invoke, json_depth)
        self._stuck = False

    async def call(self, method: str, *args: Any) -> Any:
        try:
            return await getattr(self._instance, method)(*args)
        except asyncio.CancelledError:
            self._stuck = True
            raise

    async def close(self) -> None:
        try:
            # A stuck thread cannot be killed. The close is queued, and runs if it ever returns.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.1 if self._stuck else None):
                    await self._instance.close()
        finally:
            self._thread.stop()


class Threads(Inline):
    """Gives each episode a thread for its sync methods. Async ones run on the event loop."""

    default_max_episodes = 1024

    async def start(self) -> Catalog:
        thread = _Thread()
        try:
            await self._factory.set_up(thread.invoke)
            return await self._factory.read_catalog(thread.invoke)
        finally:
            thread.stop()

    async def new_runner(self, episode: int = 0) -> InstanceRunner:
        return _ThreadRunner(self._factory, self._json_depth, episode)


def in_this_process(factory: EnvironmentFactory, config: ServerConfig) -> Inline:
    inline = (config.isolation or factory.cls.isolation) == "inline"
    return (Inline if inline else Threads)(factory, config.limits.json_depth)
