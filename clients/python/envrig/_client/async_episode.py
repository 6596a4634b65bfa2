"""An episode of the async client."""

import asyncio
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

from envrig._client.unpicklable import Unpicklable
from envrig.errors import Fault, RequestError
from envrig.protocol import json_fields, wire
from envrig.transport.remote_episode import RemoteEpisode
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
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


class _Client(Protocol):
    """What an episode needs of the client that opened it."""

    _open: "weakref.WeakSet[AsyncEpisode]"

    async def describe(self) -> list[EnvironmentInfo]: ...

    def _is_elsewhere(self) -> bool: ...

    def _require_own_loop(self) -> None: ...


class AsyncEpisode(Unpicklable):
    """An open episode, from `reset` or `fork`. Its lease is renewed for as long as you hold it."""

    def __init__(
        self,
        client: _Client,
        remote: RemoteEpisode,
        start: rpc.ResetResponse | rpc.ForkResponse,
        env: str,
        task: Task,
        statement: str,
        seed: int,
        draw: Draw | None,
        max_steps: int | None,
    ) -> None:
        self.id: str = remote.id
        """Whoever knows it can play the episode, so keep it from agents."""
        self.env: str = env
        """The environment's name."""
        self.task: Task = task
        """The task, with its split."""
        self.statement: str = statement
        """The part of the first observation's text that states the task."""
        self.seed: int = seed
        """The seed that was given or drawn."""
        self.draw: Draw | None = draw
        """What the curriculum chose, if `reset` named no task."""
        self.max_steps: int | None = max_steps
        """The step at which the episode is truncated, if known."""
        self.mcp_url: str | None = start.mcp_url or None
        """A secret URL at which an MCP agent gets this episode's tools, and nothing else."""
        self.mcp_connected: bool = False
        """Whether anything had connected to `mcp_url` by the latest `observe`."""
        self.history: Sequence[Turn] = []
        """Under a Stage with `shown`: the opening observation, and each staged action with its
        result. Otherwise empty. The first observation's text is a transcript of it."""
        self.observation: Observation = wire.decode_observation(start.observation)
        """The latest observation."""
        self.tools: Sequence[Tool] = wire.decode_tools(start.tools)
        """The tools on offer now."""
        self.done: bool = False
        """True once the episode is terminated, truncated, verified or closed."""
        self._client = client
        self._remote = remote
        self._turn = asyncio.Lock()
        self._unanswered: bytes | None = None
        """The action of a step that was given up on, which the server may or may not have taken."""
        client._open.add(self)

    @property
    def steps(self) -> int:
        """How many steps the agent has taken."""
        return self._remote.steps

    async def step(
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
        if not isinstance(action, str):
            if args is not None or not isinstance(action, Action):
                raise TypeError("give either an Action, or a tool's name and its arguments")
            args, action = action.args, action.tool
        try:
            encoded = pb.Action(
                tool=wire.encode_text(action), args_json=json_fields.dump(args or {})
            ).SerializeToString()
        except (TypeError, ValueError) as error:
            raise RequestError("INVALID_ARGUMENT", f"the arguments are not JSON: {error}") from None
        self._client._require_own_loop()
        # `async with` would cost two more coroutines.
        await self._turn.acquire()
        try:
            if self._unanswered is not None and self._unanswered != encoded:
                await self.observe()
            try:
                fields = wire.serialize_note(note, is_first=not self.steps) if note else b""
                response = await self._remote.step(encoded, fields)
            except (asyncio.CancelledError, Fault):
                self._unanswered = encoded
                raise
            self._unanswered = None
        finally:
            self._turn.release()
        step = wire.decode_step(response)
        self.observation = step.observation
        self.done = step.terminated or step.truncated
        if response.HasField("tools"):
            self.tools = wire.decode_tools(response.tools.tools)
        return step

    async def observe(self) -> Observation:
        """Catches up with the server, also with steps that were taken over MCP.

        Returns:
            The latest observation.

        Raises:
            RequestError: The episode is closed.
            Fault: The episode has faulted, or is lost.
        """
        self._client._require_own_loop()
        # Calls take effect in order, so the answer shows what became of any earlier step.
        unanswered = self._unanswered
        latest = await self._remote.observe()
        if self._unanswered is unanswered:
            self._unanswered = None
        seen = wire.decode_observation(latest.observation)
        self.mcp_connected = self.mcp_connected or latest.mcp_connected
        # A step of ours may have been answered meanwhile.
        if latest.steps >= self.steps:
            self._remote.steps, self.observation = latest.steps, seen
            self.done = self.done or latest.done
            if latest.HasField("tools"):
                self.tools = wire.decode_tools(latest.tools.tools)
        return seen

    async def verify(self) -> Verdict:
        """Ends the episode, at any step, and asks the benchmark's verifier.

        Returns:
            The verdict. The first is final, and a later call returns it again.

        Raises:
            RequestError: The episode was closed with no verdict.
            Fault: The episode or the verifier failed. Drop the rollout, and never score it 0.
        """
        self._client._require_own_loop()
        verdict = await self._remote.verify()
        self.done = True
        return wire.decode_verdict(verdict)

    async def fork(self, *, timeout: float | None = None) -> "AsyncEpisode":
        """Opens an independent copy, with the same state and chance but no group.

        Args:
            timeout: How many seconds to wait if the environment is full. By default 300.

        Returns:
            The copy, which must be closed too.

        Raises:
            RequestError: The episode is verified or closed, or the environment cannot fork.
            Fault: The environment stayed full, or failed.
        """
        self._client._require_own_loop()
        async with self._turn:
            if self._unanswered is not None:
                await self.observe()
            remote, start = await self._remote.fork(timeout)
            shared = self.env, self.task, self.statement, self.seed, self.draw, self.max_steps
            twin = AsyncEpisode(self._client, remote, start, *shared)
            twin.history, twin.done = self.history, self.done
        return twin

    async def close(self) -> None:
        """Frees the episode, with or without a verdict. It never raises."""
        if self in self._client._open and not self._client._is_elsewhere():
            self._client._open.discard(self)
            self.done = True
            await self._remote.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
