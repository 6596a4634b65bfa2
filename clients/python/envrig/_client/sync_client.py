"""The sync client: the async one, on an event loop of its own in a background thread."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from envrig._client.async_client import AsyncClient
from envrig._client.async_episode import AsyncEpisode
from envrig._client.unpicklable import Unpicklable
from envrig.errors import RequestError
from envrig.harness.value import Harness
from envrig.transport import addresses, forks
from envrig.transport.connection import CONNECT_TIMEOUT, RECONNECT_TIMEOUT, Connection
from envrig.transport.credentials import TLS, Credentials
from envrig.transport.streams import ThreadTransport
from envrig.values import (
    Action,
    Draw,
    EnvironmentInfo,
    ModelReply,
    Observation,
    Step,
    Task,
    Tool,
    Turn,
    Verdict,
)

T = TypeVar("T")


def connect(
    address: str = addresses.PROXY,
    *,
    token: str | None = None,
    tls: TLS | None = None,
    connect_timeout: float = CONNECT_TIMEOUT,
    reconnect_timeout: float = RECONNECT_TIMEOUT,
) -> "Client":
    """Makes a client that any number of threads may share, also beside a running event loop.

    gRPC does not survive `fork()`, so start child processes with `spawn`, and connect in each.

    Args:
        address: A proxy's or an environment server's, as HOST:PORT.
        token: The bearer token, if the server asks for one.
        tls: Turns TLS on.
        connect_timeout: How many seconds the first call waits for the server.
        reconnect_timeout: For how many seconds calls are repeated, safely, if the connection breaks
            later. After either wait comes a "transport" fault, and the client stays usable.

    Returns:
        The client. Close it, or use it in a `with` block.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
        RequestError: This process is a fork in which gRPC cannot work.
    """
    return Client(threaded(address, Credentials(token, tls), connect_timeout, reconnect_timeout))


def threaded(address: str, credentials: Credentials, *timeouts: float) -> AsyncClient:
    """The async client that a sync one drives. `timeouts` are those of `connect`."""
    return AsyncClient(Connection(ThreadTransport(address, credentials), *timeouts))


class Client(Unpicklable):
    """Opens episodes on a proxy or an environment server. Get one from `connect`."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._pid = os.getpid()
        self._closed = False
        self._closing = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="envrig", daemon=True)
        self._thread.start()

    def describe(self) -> list[EnvironmentInfo]:
        """Asks which environments are served.

        Returns:
            At least one.

        Raises:
            Fault: The server cannot be reached.
        """
        return self._run(self._client.describe())

    def tasks(self, env: str | None = None, split: str | None = None) -> list[Task]:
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
        return self._run(self._client.tasks(env, split))

    def reset(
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
    ) -> "Episode":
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
        opening = self._client.reset(
            env,
            task,
            seed=seed,
            harness=harness,
            group=group,
            rigged=rigged,
            curriculum_version=curriculum_version,
            fixed_tools=fixed_tools,
            episode_id=episode_id,
            timeout=timeout,
            label=label,
        )
        return Episode(self, self._run(opening))

    def close(self) -> None:
        """Closes the episodes that are still open, and then the connection. It never raises."""
        # A fork may have inherited the lock while it was held.
        if os.getpid() != self._pid:
            return
        with self._closing:
            if self._closed:
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def _shut_down(self) -> None:
        await self._client.close()
        # Other threads' calls have just failed; let each hear of it before the loop stops.
        others = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*others, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if os.getpid() != self._pid:
            work.close()
            raise forks.refusal()
        with self._closing:
            if self._closed:
                work.close()
                raise RequestError("FAILED_PRECONDITION", "the client is closed")
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._start(work)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


class Episode(Unpicklable):
    """An open episode, from `reset` or `fork`. Its lease is renewed for as long as you hold it."""

    def __init__(self, client: Client, episode: AsyncEpisode) -> None:
        self.id: str = episode.id
        """Whoever knows it can play the episode, so keep it from agents."""
        self.env: str = episode.env
        """The environment's name."""
        self.task: Task = episode.task
        """The task, with its split."""
        self.statement: str = episode.statement
        """The part of the first observation's text that states the task."""
        self.seed: int = episode.seed
        """The seed that was given or drawn."""
        self.draw: Draw | None = episode.draw
        """What the curriculum chose, if `reset` named no task."""
        self.max_steps: int | None = episode.max_steps
        """The step at which the episode is truncated, if known."""
        self.mcp_url: str | None = episode.mcp_url
        """A secret URL at which an MCP agent gets this episode's tools, and nothing else."""
        self.history: Sequence[Turn] = episode.history
        """Under a Stage with `shown`: the opening observation, and each staged action with its
        result. Otherwise empty. The first observation's text is a transcript of it."""
        self._client = client
        self._episode = episode

    @property
    def observation(self) -> Observation:
        """The latest observation."""
        return self._episode.observation

    @property
    def tools(self) -> Sequence[Tool]:
        """The tools on offer now."""
        return self._episode.tools

    @property
    def steps(self) -> int:
        """How many steps the agent has taken."""
        return self._episode.steps

    @property
    def done(self) -> bool:
        """True once the episode is terminated, truncated, verified or closed."""
        return self._episode.done

    def step(
        self,
        action: Action | str,
        args: Mapping[str, Any] | None = None,
        *,
        note: str | ModelReply = "",
    ) -> Step:
        """Takes one action. A mistake, such as an unknown tool, is an `invalid` step and no error.

        Args:
            action: An `Action`, or a tool's name.
            args: With a tool's name, its arguments as JSON data.
            note: The agent's reasoning, or its model's whole reply. A proxy records it, and the
                environment never sees it.

        Returns:
            What came of the action.

        Raises:
            RequestError: The episode has ended, or the arguments are not JSON.
            Fault: Something other than the agent failed. Drop the rollout.
        """
        return self._client._run(self._episode.step(action, args, note=note))

    def observe(self) -> Observation:
        """Catches up with the server, also with steps that were taken over MCP.

        Returns:
            The latest observation.

        Raises:
            RequestError: The episode is closed.
            Fault: The episode has faulted, or is lost.
        """
        return self._client._run(self._episode.observe())

    def verify(self) -> Verdict:
        """Ends the episode, at any step, and asks the benchmark's verifier.

        Returns:
            The verdict. The first is final, and a later call returns it again.

        Raises:
            RequestError: The episode was closed with no verdict.
            Fault: The episode or the verifier failed. Drop the rollout, and never score it 0.
        """
        return self._client._run(self._episode.verify())

    def fork(self, *, timeout: float | None = None) -> "Episode":
        """Opens an independent copy, with the same state and chance but no group.

        Args:
            timeout: How many seconds to wait if the environment is full. By default 300.

        Returns:
            The copy, which must be closed too.

        Raises:
            RequestError: The episode is verified or closed, or the environment cannot fork.
            Fault: The environment stayed full, or failed.
        """
        return Episode(self._client, self._client._run(self._episode.fork(timeout=timeout)))

    def close(self) -> None:
        """Frees the episode, with or without a verdict. It never raises."""
        with contextlib.suppress(RequestError):  # the client closed it already
            self._client._run(self._episode.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
