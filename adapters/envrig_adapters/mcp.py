"""A base class for an environment whose tools are an MCP server's."""

import base64
import contextlib
import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import anyio.from_thread
import mcp

from envrig import Action, Observation, Outcome, Part, Tool
from envrig_server import Environment

__all__ = ["MCPEnvironment"]


class MCPEnvironment(Environment):
    """Write `server`, `tasks`, `reset` and `verify`, as plain functions.

    Each episode has its own session, and if the server is a command, its own process. If you write
    `close`, call this one's.
    """

    _session: "_Session | None" = None

    @abstractmethod
    def server(self) -> str | Sequence[str] | mcp.StdioServerParameters:
        """A URL, or a command that speaks MCP over standard I/O.

        It is asked at the first `use`, or else after `reset`; and once on an instance that is never
        reset, to list the tools.
        """

    def use(self, tool: str, /, **args: Any) -> Observation:
        """Calls a tool for `reset` or `verify`. The agent sees nothing, and an error is a fault."""
        result = self._connected().call(tool, args)
        if result.is_error:
            raise RuntimeError(f"the MCP tool {tool} failed: {_seen(result).text}")
        return _seen(result)

    def tools(self) -> list[Tool]:
        """The server's. Filter them here to keep some for `use` alone."""
        return self._connected().tools()

    def call(self, action: Action) -> Outcome:
        try:
            result = self._connected().call(action.tool, action.args)
        except mcp.MCPError as error:
            if error.code != mcp.types.INVALID_PARAMS:
                raise
            return Outcome(error.message, invalid=True)
        return Outcome(_seen(result), invalid=result.is_error)

    def close(self) -> None:
        if self._session:
            self._session.resources.close()

    def _connected(self) -> "_Session":
        self._session = self._session or _Session(self.server())
        return self._session


class _Session:
    """The SDK's client, on an event loop of its own: the server's cannot start processes safely."""

    def __init__(self, server: str | Sequence[str] | mcp.StdioServerParameters) -> None:
        if not isinstance(server, str | mcp.StdioServerParameters):
            server = mcp.StdioServerParameters(
                command=str(server[0]), args=list(map(str, server[1:]))
            )
        with contextlib.ExitStack() as resources:
            self._portal = resources.enter_context(anyio.from_thread.start_blocking_portal())
            client = self._portal.wrap_async_context_manager(mcp.Client(server))
            self._client = resources.enter_context(client)
            self.resources = resources.pop_all()

    def tools(self) -> list[Tool]:
        listed: list[Tool] = []
        cursor = None
        while True:
            page = self._portal.call(lambda at: self._client.list_tools(cursor=at), cursor)
            listed += [Tool(t.name, t.description or "", t.input_schema) for t in page.tools]
            if not (cursor := page.next_cursor):
                return listed

    def call(self, tool: str, args: dict[str, Any]) -> mcp.types.CallToolResult:
        result: mcp.types.CallToolResult = self._portal.call(self._client.call_tool, tool, args)
        return result


def _seen(result: mcp.types.CallToolResult) -> Observation:
    texts, parts = [], []
    for block in result.content:
        if block.type == "image" or block.type == "audio":
            parts.append(Part(block.mime_type, base64.b64decode(block.data)))
        else:
            texts.append(
                block.text if block.type == "text" else block.model_dump_json(exclude_none=True)
            )
    data = result.structured_content
    data = data if isinstance(data, dict) else {} if data is None else {"result": data}
    text = "\n".join(texts) or (json.dumps(data) if data else "")
    return Observation(text, data=data, parts=parts)
