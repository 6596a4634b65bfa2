"""Three replicas, a proxy and a live rigger, each of which is started again if it is killed."""

import asyncio
import contextlib
import dataclasses
import json
import subprocess
from pathlib import Path

from chaos.link import Link
from envrig import SetupError
from envrig.transport.addresses import ANY_PORT
from envrig_common.config import Isolation, ProxyConfig, ServerConfig
from envrig_common.launching import ChildServer, launch_children
from envrig_common.process import Process
from envrig_server.store.notes import NoteReader
from envrig_server.store.reader import open_reader

FREEZE_TIMEOUT = 1.0
RECOVERY_TIMEOUT = 15.0
# The killed rigger's episodes stay open for this long.
PROXY_LEASE = 15.0
PLACES = 192
_ISOLATIONS: list[Isolation] = ["thread", "inline", "inline"]
_ENV = f"{Path(__file__).with_name('environment.py')}:Stairs"
_MOST_STARTS = 5
_RIGGER_START_SECONDS = 120.0


class Member:
    """A server or the proxy. Its callers reach it through `link`."""

    child: ChildServer
    link: Link

    def __init__(self, config: ServerConfig | ProxyConfig) -> None:
        self._config = config
        self._running = contextlib.AsyncExitStack()
        self.troubled = asyncio.Lock()
        """Held while it is dead or frozen."""

    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        await resources.enter_async_context(self._running)
        await self._launch()
        self._config = dataclasses.replace(self._config, listen=self.child.listen)
        if isinstance(self._config, ProxyConfig):
            self._config = dataclasses.replace(self._config, admin=self.child.admin)
        self.link = Link(self.child.listen)
        await self.link.start(resources)

    async def kill_and_replace(self) -> None:
        await self.child.process.kill()
        await self._running.aclose()
        # A start may fail as it meets other faults, and a supervisor would then try again.
        for _ in range(_MOST_STARTS - 1):
            with contextlib.suppress(SetupError):
                return await self._launch()
        return await self._launch()

    async def _launch(self) -> None:
        (self.child,) = await self._running.enter_async_context(launch_children([self._config]))


class Cluster:
    """All the processes. The first server has a worker, and the others have none."""

    servers: list[Member]
    proxy: Member
    rigger: Process

    def __init__(self, folder: Path) -> None:
        self.store = folder / "store.db"

    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        self.servers = [
            Member(ServerConfig(env=_ENV, listen=ANY_PORT, isolation=way, max_episodes=PLACES))
            for way in _ISOLATIONS
        ]
        await asyncio.gather(*(server.start(resources) for server in self.servers))
        config = ProxyConfig(
            backends=[",".join(server.link.listen for server in self.servers)],
            listen=ANY_PORT,
            admin=ANY_PORT,
            store=str(self.store),
            lease=PROXY_LEASE,
            connect_timeout=FREEZE_TIMEOUT,
            freeze_timeout=FREEZE_TIMEOUT,
            recovery_timeout=RECOVERY_TIMEOUT,
        )
        self.proxy = Member(config)
        await self.proxy.start(resources)
        self._rigging = asyncio.create_task(self._keep_rigging())
        resources.push_async_callback(self.stop_rigger)

    async def wait_for_rigger(self) -> None:
        """Raises TimeoutError if it cannot start, which its restarts would otherwise hide."""
        async with asyncio.timeout(_RIGGER_START_SECONDS):
            with open_reader(self.store) as reader:
                while not NoteReader(reader.connection).rigger_seen_at("stairs"):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)

    async def stop_rigger(self) -> None:
        self._rigging.cancel()
        await asyncio.wait([self._rigging])

    async def _keep_rigging(self) -> None:
        """As `up --rig` does. A rigger also exits by itself if it starts with the proxy down."""
        while True:
            # Its few lines of status go to a pipe that nobody reads.
            self.rigger = Process("envrig_cli.live", pipe_stdout=True)
            assert self.rigger.stdout is not None
            try:
                settings = json.dumps([self.proxy.child.admin, None, []])
                self.rigger.stdin.write(settings.encode() + b"\n")
                await self.rigger.wait()
            finally:
                await self.rigger.kill()
                self.rigger.stdout.close()


async def children_of(pid: int) -> list[int]:
    command = ["pgrep", "-P", str(pid)]
    listed = await asyncio.to_thread(subprocess.run, command, capture_output=True)
    return list(map(int, listed.stdout.split()))
