"""MCP over standard input and output, for `envrig mcp` and `envrig workbench`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import mcp
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from envrig import AsyncEpisode, Fault, SetupError, Tool, Verdict
from envrig.errors import summarize
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common import stdin
from envrig_server.gateway.mcp_briefing import briefing
from envrig_server.gateway.mcp_tools import as_mcp_tool, changes_tools, make_server, tool_server


class _StdioAccess:
    """The `AgentAccess` to a client's episode, which it also verifies once it is over."""

    def __init__(self, episode: AsyncEpisode, on_verdict: Callable[[Verdict], None]) -> None:
        self._episode = episode
        self._on_verdict = on_verdict
        self._lock = asyncio.Lock()
        self._verified = False

    async def observe(self) -> rpc.ObserveResponse:
        return await self._episode._remote.observe()

    async def step(self, action: pb.Action) -> rpc.StepResponse:
        # A step that the client cancels still happens, and must be counted.
        return await asyncio.shield(self._step(action))

    async def verify(self) -> None:
        """Verifies once, unless no step was taken: listing the tools is no attempt at the task."""
        async with self._lock:
            if self._episode.steps and not self._verified:
                self._on_verdict(await self._episode.verify())
                self._verified = True

    async def _step(self, action: pb.Action) -> rpc.StepResponse:
        async with self._lock:
            step = await self._episode._remote.step(action.SerializeToString())
        # Verify at once, since a client that leaves gives its server only seconds to exit.
        if step.terminated or step.truncated:
            with contextlib.suppress(Fault):  # the last `verify` raises it again
                await self.verify()
        return step


async def serve_episode(
    episode: AsyncEpisode, instructions: str, on_verdict: Callable[[Verdict], None]
) -> None:
    access = _StdioAccess(episode, on_verdict)
    names = [tool.name for tool in episode.tools]
    told = briefing(instructions, episode.observation, episode.statement or "", names)
    try:
        await _serve(tool_server(access, told))
    finally:
        await access.verify()


async def relay(url: str) -> None:
    """For an agent that was given an episode's URL, and speaks only standard I/O."""
    async with contextlib.AsyncExitStack() as resources:
        try:
            upstream = await resources.enter_async_context(mcp.Client(url, cache=None))
        except Exception as error:  # noqa: BLE001
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise SetupError(f"no episode answers at --mcp-url: {summarize(error)}") from None

        async def list_tools(context: Any, params: Any) -> mcp.types.ListToolsResult:
            return await upstream.list_tools()

        async def call_tool(context: Any, params: Any) -> mcp.types.CallToolResult:
            result = await upstream.call_tool(params.name, params.arguments)
            if changes_tools(result):
                await context.session.send_tool_list_changed()
            return result

        await _serve(make_server(upstream.instructions, list_tools, call_tool))


async def serve_tools(
    instructions: str,
    tools: Sequence[Tool],
    call: Callable[[str, Mapping[str, Any]], Awaitable[tuple[str, bool]]],
) -> None:
    """For tools that are no episode's. `call` gives a text, and whether that is an error."""

    async def list_tools(context: Any, params: Any) -> mcp.types.ListToolsResult:
        return mcp.types.ListToolsResult(tools=list(map(as_mcp_tool, tools)))

    async def call_tool(context: Any, params: Any) -> mcp.types.CallToolResult:
        text, is_error = await call(params.name, params.arguments or {})
        content = mcp.types.TextContent(type="text", text=text)
        return mcp.types.CallToolResult(content=[content], is_error=is_error)

    await _serve(make_server(instructions, list_tools, call_tool))


async def _serve(server: Server[Any]) -> None:
    options = server.create_initialization_options()
    # The SDK's own reader cannot be cancelled, and so would ignore a signal.
    async with stdio_server(stdin=stdin.lines()) as (incoming, outgoing):  # type: ignore[arg-type]
        await server.run(incoming, outgoing, options)
