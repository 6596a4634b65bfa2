"""Starts envrig's servers and proxies for a measurement, and drives episodes on them."""

import asyncio
import contextlib
import functools
import os
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.launching import ChildServer, launch_children
from speed.work import Timing, arguments, timed

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Site:
    """A running server or proxy to measure, with a client of it."""

    child: ChildServer
    client: envrig.AsyncClient
    harness: str | None = None

    async def open(self, count: int) -> list[envrig.AsyncEpisode]:
        resets = (
            self.client.reset(task="only", seed=seed, harness=self.harness) for seed in range(count)
        )
        return list(await asyncio.gather(*resets))

    async def time(self, count: int, seconds: float, tool: str = "act") -> Timing:
        episodes = await self.open(count)
        timing = await timed([stepper(episode, tool) for episode in episodes], seconds)
        await asyncio.gather(*(episode.close() for episode in episodes))
        return timing

    def resident_bytes(self) -> int:
        status = Path(f"/proc/{self.child.process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", status)[0])

    def cpu_seconds(self) -> float:
        stat = Path(f"/proc/{self.child.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")


def stepper(episode: envrig.AsyncEpisode, tool: str = "act") -> Callable[[], Awaitable[object]]:
    if tool != "act":
        return functools.partial(episode.step, tool)
    return lambda: episode.step("act", arguments())


@contextlib.asynccontextmanager
async def server(env: str = "speed.idle:Idle", **settings: Any) -> AsyncIterator[Site]:
    config = ServerConfig(env=env, listen=ANY_PORT, **settings)
    async with launch_children([config]) as (child,), envrig.connect_async(child.listen) as client:
        yield Site(child, client)


@contextlib.asynccontextmanager
async def proxy(backend: Site, harness: str | None = "rules") -> AsyncIterator[Site]:
    with tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder:
        config = ProxyConfig(
            backends=[backend.child.listen],
            harnesses=[str(_HERE / f"{harness}.yaml")] if harness else [],
            listen=ANY_PORT,
            admin=ANY_PORT,
            store=f"{folder}/store.db",
        )
        async with (
            launch_children([config]) as (child,),
            envrig.connect_async(child.listen) as client,
        ):
            yield Site(child, client, harness)
