"""A base class for an environment whose tools are an MCP server's."""

import contextlib
import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import anyio.from_thread
import mcp

from envrig import Action, Observation, Outcome, Tool
from envrig_adapters.shared.mcp_content import read_content
from envrig_server import Environment

__all__ = ["MCPEnvironment"]
_MOST_PAGES = 1000
_MOST_PAGES_WITHOUT_NEWS = 25


class MCPEnvironment(Environment):
    """An environment that offers the agent the tools of an MCP server.

    A subclass defines `server`, `tasks`, `reset` and `verify`, none of them `async`. Each episode
    has its own MCP session and, if the server is a command, its own process.
    """

    _session: "_Session | None" = None

    @abstractmethod
    def server(self) -> str | Sequence[str] | mcp.StdioServerParameters:
        """Says where the MCP server is.

        It is called at an episode's first `use`, or else after `reset`. It is also called once on
        an instance that is never reset, to list the tools.

        Returns:
            A URL, or a command that speaks MCP over standard I/O. The command is a list of words,
            or the SDK's `StdioServerParameters`.
        """

    def use(self, tool: str, /, **args: Any) -> Observation:
        """Calls one of the server's tools from `reset` or `verify`, unseen by the agent.

        Args:
            tool: The tool's name. It may be one that `tools` keeps from the agent.
            **args: The tool's arguments.

        Returns:
            The result. Its structured content is in `data`, under "result" unless it is an object,
            and its pictures and sounds are in `parts`.

        Raises:
            RuntimeError: The tool reported an error. Uncaught, this is a fault.
            mcp.MCPError: The server refused the request, or has died.
        """
        result = self._connected().call(tool, args)
        if result.is_error:
            raise RuntimeError(f"the MCP tool {tool} failed: {_observation(result).text}")
        return _observation(result)

    def tools(self) -> list[Tool]:
        """Lists the tools that the agent gets. Override it to keep some for `use` alone.

        Returns:
            All the server's tools.

        Raises:
            mcp.MCPError: The server refused the request, or has died.
        """
        return self._connected().tools()

    def call(self, action: Action) -> Outcome:
        """Passes the agent's action to the server.

        Args:
            action: The tool and its arguments.

        Returns:
            The tool's result, which is `invalid` if the tool reported an error or the server
            rejected the arguments.

        Raises:
            mcp.MCPError: The server failed in any other way, which is a fault.
        """
        try:
            result = self._connected().call(action.tool, action.args)
        except mcp.MCPError as error:
            if error.code != mcp.types.INVALID_PARAMS:
                raise
            return Outcome(error.message, invalid=True)
        return Outcome(_observation(result), invalid=result.is_error)

    def close(self) -> None:
        """Ends the session, and the server if it is a command. An override must call this."""
        if self._session:
            self._session.resources.close()

    def _connected(self) -> "_Session":
        self._session = self._session or _Session(self.server())
        return self._session


class _Session:
    """A blocking connection to an MCP server.

    The SDK's client runs on an event loop of its own, because the environment server's loop cannot
    start processes safely.
    """

    def __init__(self, server: str | Sequence[str] | mcp.StdioServerParameters) -> None:
        if not isinstance(server, str | mcp.StdioServerParameters):
            server = mcp.StdioServerParameters(
                command=str(server[0]), args=list(map(str, server[1:]))
            )
        with contextlib.ExitStack() as resources:
            self._portal = resources.enter_context(anyio.from_thread.start_blocking_portal())
            # The SDK would check results by Python's patterns, and fail on a JavaScript server's.
            client = mcp.Client(server, validate_tool_results=False)
            self._client = resources.enter_context(self._portal.wrap_async_context_manager(client))
            self.resources = resources.pop_all()

    def tools(self) -> list[Tool]:
        """Each tool once, also from a server whose pages go round in a circle."""
        listed: dict[str, Tool] = {}
        cursor: str | None = None
        followed: set[str] = set()
        without_news = 0
        for _ in range(_MOST_PAGES):
            page, known = self._page(cursor), len(listed)
            for t in page.tools:
                read_only = t.annotations.read_only_hint if t.annotations else None
                tool = Tool(t.name, t.description or "", t.input_schema, read_only)
                listed.setdefault(t.name, tool)
            without_news = 0 if len(listed) > known else without_news + 1
            cursor = page.next_cursor
            # A cursor may hold the time, and so differ for the same page.
            repeats = cursor in followed or (
                page.tools and without_news >= _MOST_PAGES_WITHOUT_NEWS
            )
            if cursor is None or (without_news and repeats):
                return list(listed.values())
            followed.add(cursor)
        raise RuntimeError(f"the MCP server's list of tools has over {_MOST_PAGES} pages")

    def _page(self, cursor: str | None) -> mcp.types.ListToolsResult:
        try:
            return self._portal.call(lambda: self._client.list_tools(cursor=cursor))
        except mcp.MCPError as error:
            # An empty cursor is a cursor, but some servers mean the end by it, and refuse it.
            if cursor != "" or error.code == mcp.types.CONNECTION_CLOSED:
                raise
            return mcp.types.ListToolsResult(tools=[])

    def call(self, tool: str, args: dict[str, Any]) -> mcp.types.CallToolResult:
        result: mcp.types.CallToolResult = self._portal.call(self._client.call_tool, tool, args)
        return result


def _observation(result: mcp.types.CallToolResult) -> Observation:
    text, parts = read_content(block.model_dump(mode="json") for block in result.content)
    data = result.structured_content
    data = data if isinstance(data, dict) else {} if data is None else {"result": data}
    text = text or (json.dumps(data, ensure_ascii=False) if data else "")
    return Observation(text, data=data, parts=parts)
