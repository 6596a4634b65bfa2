"""Runs environment servers and proxies as child processes, which never outlive their parent."""

import asyncio
import contextlib
import dataclasses
import json
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from envrig.errors import SetupError
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.process import Process

_STOP_SECONDS = 15.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChildServer:
    """A running server. An environment server's `admin` is its one address."""

    process: Process
    listen: str
    admin: str
    envs: list[str]
    http: str | None
    dashboard: str | None


@contextlib.asynccontextmanager
async def launch_children(
    configs: Sequence[ServerConfig | ProxyConfig],
) -> AsyncIterator[list[ChildServer]]:
    """Starts them side by side, waits until all are ready, and stops them at the end."""
    processes: list[Process] = []
    try:
        for config in configs:
            processes.append(_start(config))
        yield [await _ready(process) for process in processes]
    finally:
        await asyncio.gather(*map(_stop, processes))


@contextlib.asynccontextmanager
async def launch_stack(
    servers: Sequence[ServerConfig], proxy: ProxyConfig
) -> AsyncIterator[ChildServer]:
    """Starts environment servers and a proxy in front of them, and gives the proxy."""
    async with launch_children(servers) as children:
        own = {child.listen: s.credentials for child, s in zip(children, servers, strict=True)}
        async with launch_children([dataclasses.replace(proxy, own_backends=own)]) as (child,):
            yield child


@contextlib.asynccontextmanager
async def keep_running(
    configs: Sequence[ServerConfig], children: Sequence[ChildServer]
) -> AsyncIterator[None]:
    """Replaces a server that dies, at its address. Raises SetupError if that one cannot start."""

    async def replace_forever(config: ServerConfig, child: ChildServer) -> None:
        status = await child.process.wait()
        while True:
            log.warning("the server of %s exited with status %d; restarting", config.env, status)
            async with launch_children([dataclasses.replace(config, listen=child.listen)]) as (
                child,
            ):
                status = await child.process.wait()

    try:
        async with asyncio.TaskGroup() as group:
            pairs = zip(configs, children, strict=True)
            keepers = [group.create_task(replace_forever(*pair)) for pair in pairs]
            yield
            for keeper in keepers:
                keeper.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _start(config: ServerConfig | ProxyConfig) -> Process:
    role = "server" if isinstance(config, ServerConfig) else "proxy"
    process = Process("envrig_server", role, pipe_stdout=True)
    # Options may hold secrets, which arguments would show to `ps`.
    process.stdin.write(json.dumps(dataclasses.asdict(config), default=str).encode() + b"\n")
    return process


async def _ready(process: Process) -> ChildServer:
    assert process.stdout is not None
    line = await asyncio.to_thread(process.stdout.readline)
    if not line:
        raise SetupError(f"a server exited with status {await process.wait()} as it started")
    report = json.loads(line)
    if "error" in report:
        raise SetupError(report["error"])
    return ChildServer(process, **report)


async def _stop(process: Process) -> None:
    await process.stop(_STOP_SECONDS)
    assert process.stdout is not None
    process.stdout.close()
