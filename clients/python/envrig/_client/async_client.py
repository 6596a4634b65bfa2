"""The async client."""

import asyncio
import json
import os
import weakref
from typing import Self, TypeVar

from google.protobuf.message import Message

from envrig._client.async_episode import AsyncEpisode
from envrig._client.unpicklable import Unpicklable
from envrig.errors import RequestError
from envrig.harness.value import Harness
from envrig.protocol import wire
from envrig.transport import addresses, forks
from envrig.transport.admin import AdminConnection
from envrig.transport.connection import CONNECT_TIMEOUT, RECONNECT_TIMEOUT, Connection
from envrig.transport.credentials import TLS, Credentials
from envrig.transport.remote_episode import RemoteEpisode
from envrig.transport.streams import AioTransport
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.values import (
    EnvironmentInfo,
    Task,
)

M = TypeVar("M", bound=Message)


def connect_async(
    address: str = addresses.PROXY,
    *,
    token: str | None = None,
    tls: TLS | None = None,
    connect_timeout: float = CONNECT_TIMEOUT,
    reconnect_timeout: float = RECONNECT_TIMEOUT,
) -> "AsyncClient":
    """Makes a client for one event loop: the one that first calls it. Any other is refused.

    A step that you cancel still runs on the server. The same action again gives its result,
    and any other action is taken after it.

    Args:
        address: A proxy's or an environment server's, as HOST:PORT.
        token: The bearer token, if the server asks for one.
        tls: Turns TLS on.
        connect_timeout: How many seconds the first call waits for the server.
        reconnect_timeout: For how many seconds calls are repeated, safely, if the connection breaks
            later. After either wait comes a "transport" fault, and the client stays usable.

    Returns:
        The client. Close it, or use it in an `async with` block.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
    """
    transport = AioTransport(address, Credentials(token, tls))
    return AsyncClient(Connection(transport, connect_timeout, reconnect_timeout))


class AsyncClient(Unpicklable):
    """Opens episodes on a proxy or an environment server. Get one from `connect_async`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._open: weakref.WeakSet[AsyncEpisode] = weakref.WeakSet()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0

    async def describe(self) -> list[EnvironmentInfo]:
        """Asks which environments are served.

        Returns:
            At least one.

        Raises:
            Fault: The server cannot be reached.
        """
        self._require_own_loop()
        reply = await self._connection.call(describe=rpc.DescribeRequest())
        return [wire.decode_info(info) for info in reply.describe.environments]

    async def tasks(self, env: str | None = None, split: str | None = None) -> list[Task]:
        """Lists an environment's tasks.

        Args:
            env: The environment. It may be left out where one is served.
            split: Only this split's tasks.

        Returns:
            The tasks, always in the same order.

        Raises:
            RequestError: The environment or the split is unknown.
            Fault: The server cannot be reached.
        """
        self._require_own_loop()
        tasks = await self._connection.tasks(rpc.ListTasksRequest(env=env, split=split))
        return [Task(task.id, task.split, tags=tuple(task.tags)) for task in tasks]

    async def reset(
        self,
        env: str | None = None,
        task: str | Task | None = None,
        *,
        seed: int = 0,
        harness: str | Harness | None = None,
        group: str | None = None,
        rigged: bool = False,
        curriculum_version: int | None = None,
        fixed_tools: bool = False,
        episode_id: str | None = None,
        timeout: float | None = None,
        label: str | None = None,
    ) -> "AsyncEpisode":
        """Opens an episode.

        Args:
            env: The environment. It may be left out where one is served, or for a draw by the
                weights of the proxy's steering.
            task: The task, or its id. Without one, the curriculum draws a task, seed and harness.
            seed: Seeds the environment's chance and the harness's. Only with a `task`.
            harness: The name or digest of one that the proxy has. A client of the admin address may
                also give a `Harness` that the proxy lacks. Only with a `task`.
            group: A label for rollouts that a trainer compares with each other. All get one draw.
            rigged: Has the curriculum draw the harness for the `task` that you name. It needs a
                `group`, all of which has one task and one seed.
            curriculum_version: Draws from this version, and not from the latest.
            fixed_tools: Draws no harness that changes the tools in mid-episode.
            episode_id: The episode's id, in place of a random one. Whoever knows it can play.
            timeout: How many seconds to wait if the environment is full. By default 300.
            label: The evaluation that it is a part of, for `envrig compare` and `envrig export`.

        Returns:
            The episode, at its first observation. Close it, or use it as a context manager.

        Raises:
            RequestError: A name is unknown, or the arguments do not go together.
            Fault: The environment stayed full, it or the harness failed, or the server is away.
        """
        self._require_own_loop()
        task_id = task.id if isinstance(task, Task) else task
        # The protocol reads an empty id as a request to draw, which would hide the caller's slip.
        if task_id == "":
            raise RequestError("INVALID_ARGUMENT", "the task's id is empty; to draw one, pass None")
        for name in (env, task_id, harness, group, episode_id, label):
            if isinstance(name, str) and wire.encode_text(name) != name:
                raise RequestError("INVALID_ARGUMENT", f"{name!r} is not valid Unicode")
        if not -(2**63) <= seed < 2**63:
            raise RequestError("INVALID_ARGUMENT", f"the seed {seed} does not fit in 64 bits")
        if not 0 <= (curriculum_version or 0) < 2**63:
            raise RequestError("INVALID_ARGUMENT", f"{curriculum_version} is no curriculum version")
        request = rpc.ResetRequest(
            env=env,
            task=task_id,
            seed=seed,
            harness=harness.digest if isinstance(harness, Harness) else harness,
            group=group,
            rigged=rigged,
            curriculum_version=curriculum_version,
            fixed_tools=fixed_tools,
            episode_id=episode_id,
            label=label,
        )
        try:
            remote, opening = await RemoteEpisode.reset(self._connection, request, timeout)
        except RequestError as refusal:
            # A refusal that names the digest means that the proxy has yet to see this harness.
            if not (isinstance(harness, Harness) and harness.digest in refusal.message):
                raise
            await self._upload(harness, unlisted=True)
            remote, opening = await RemoteEpisode.reset(self._connection, request, timeout)
        task = Task(opening.task.id, opening.task.split)
        draw = wire.decode_draw(opening.draw) if opening.HasField("draw") else None
        seed, max_steps = draw.seed if draw else seed, opening.max_steps or None
        statement = opening.statement or opening.observation.text
        shared = opening.env, task, statement, seed, draw, max_steps
        episode = AsyncEpisode(self, remote, opening, *shared)
        episode.history = wire.decode_history(opening.history)
        return episode

    async def close(self) -> None:
        """Closes the episodes that are still open, and then the connection. It never raises."""
        if self._is_elsewhere():
            return
        await asyncio.gather(*(episode.close() for episode in self._open))
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def _is_elsewhere(self) -> bool:
        """Whether the caller is on another event loop, or in another process, than the first."""
        if self._loop is None:
            return False
        return self._loop is not asyncio.get_running_loop() or self._pid != os.getpid()

    def _require_own_loop(self) -> None:
        """A call from elsewhere would wait forever, as nothing there reads the replies."""
        if self._loop is None:
            forks.require_working_grpc(aio=isinstance(self._connection.transport, AioTransport))
            self._loop, self._pid = asyncio.get_running_loop(), os.getpid()
        elif self._is_elsewhere():
            if self._pid != os.getpid():
                raise forks.refusal()
            problem = "an async client belongs to the event loop that first used it"
            fix = "call connect_async in each loop, or use connect"
            raise RequestError("FAILED_PRECONDITION", f"{problem}; {fix}")

    async def _upload(self, harness: Harness, *, unlisted: bool) -> None:
        text = json.dumps(harness.to_dict())
        request = admin.PutHarnessRequest(text=text, source=harness.name, unlisted=unlisted)
        await self._call_admin(request, admin.PutHarnessResponse)

    async def _call_admin(self, request: Message, response: type[M]) -> M:
        address, transport = self._connection.address, self._connection.transport
        try:
            return await AdminConnection(address, transport=transport).call(request, response)
        except RequestError as refusal:
            # These are gRPC's own words for a service that is not offered at this address.
            if refusal.code != "UNIMPLEMENTED" or "Method not found" not in refusal.message:
                raise
            message = f"this needs a proxy's admin address, and {address} is none"
            raise RequestError("PERMISSION_DENIED", f"{message}; use connect_admin") from None
