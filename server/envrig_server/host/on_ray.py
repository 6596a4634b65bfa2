"""Environment servers as Ray actors. Ray places them, and starts them again when they die."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from envrig import SetupError
from envrig.errors import from_extra, summarize
from envrig_common.config import ServerConfig
from envrig_common.launching import launch_children
from envrig_server.host.surroundings import Surroundings

_ASK_SECONDS = 0.5
_SLOW_START_SECONDS = 30.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """The Ray cluster to use, how many servers to put on it, and what each may take."""

    address: str
    replicas: int
    cpus: float
    memory_mib: int | None


class ServerActor:
    """The actor. Its server is a child process, with an event loop and signals of its own."""

    def __init__(self, config: ServerConfig, surroundings: Surroundings) -> None:
        import ray

        config = surroundings.enter(config)
        host = ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        self._address: Future[str] = Future()
        serving = _run_server(dataclasses.replace(config, listen=listen), self._address)
        threading.Thread(target=asyncio.run, args=(serving,), daemon=True).start()

    def address(self) -> str:
        return self._address.result()


async def _run_server(config: ServerConfig, address: Future[str]) -> None:
    """Runs the actor's server, and ends the actor when that ends.

    It is no method, since Ray would then run the whole actor on an event loop.
    """
    try:
        async with launch_children([config]) as (child,):
            address.set_result(child.listen)
            await child.process.wait()
    except Exception as error:  # noqa: BLE001
        address.set_exception(error)
    else:
        os._exit(1)


class Actors:
    """The Ray actors that run one environment's servers."""

    def __init__(self, ray: Any, config: ServerConfig, placement: Placement) -> None:
        self.config = config
        self._ray = ray
        actor_class = ray.remote(ServerActor).options(
            num_cpus=placement.cpus,
            memory=placement.memory_mib and placement.memory_mib << 20,
            scheduling_strategy="SPREAD",
            max_restarts=-1,
            max_task_retries=-1,
        )
        around = Surroundings.of(config)
        self._actors = [actor_class.remote(config, around) for _ in range(placement.replicas)]
        self._requests = [actor.address.remote() for actor in self._actors]
        self._answers: dict[int, str | Exception] = {}

    async def addresses(self) -> list[str]:
        """The addresses of the servers that are up now."""
        await asyncio.to_thread(self._ask)
        return [answer for answer in self._answers.values() if isinstance(answer, str)]

    async def wait_until_up(self) -> None:
        """Waits for all the servers, but settles for one if the others are slow to start."""
        clock = asyncio.get_running_loop().time
        complain_at = clock() + _SLOW_START_SECONDS
        while len(up := await self.addresses()) < len(self._actors):
            for answer in self._answers.values():
                if isinstance(answer, Exception):
                    cause = getattr(answer, "cause", None) or answer
                    raise SetupError(f"on Ray: {summarize(cause)[-600:]}")
            if clock() > complain_at:
                message = "%d servers of %s still wait for Ray, or start"
                log.warning(message, len(self._actors) - len(up), self.config.env)
                complain_at += _SLOW_START_SECONDS
                if up:
                    return

    def _ask(self) -> None:
        """An actor that is waiting for a node answers once it has one."""
        requests = self._requests
        ready, _ = self._ray.wait(requests, num_returns=len(requests), timeout=_ASK_SECONDS)
        answers: dict[int, str | Exception] = {}
        for request in ready:
            index = requests.index(request)
            try:
                answers[index] = self._ray.get(request)
            except self._ray.exceptions.RayError as error:
                answers[index] = error
            requests[index] = self._actors[index].address.remote()
        self._answers = answers


@contextlib.asynccontextmanager
async def place(
    configs: Sequence[ServerConfig], placement: Placement
) -> AsyncIterator[list[Actors]]:
    """The actors end with this process, however it ends."""
    with from_extra("ray"):
        import ray
    try:
        # On a thread, where it leaves the signal handlers alone.
        await asyncio.to_thread(ray.init, placement.address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise SetupError(f"cannot join the Ray cluster at {placement.address}: {error}") from None
    try:
        placed = [Actors(ray, config, placement) for config in configs]
        for actors in placed:
            await actors.wait_until_up()
        yield placed
    finally:
        await asyncio.to_thread(ray.shutdown)
