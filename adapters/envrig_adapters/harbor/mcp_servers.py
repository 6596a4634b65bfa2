"""Calls a task's MCP servers from inside its container, so the server's own network stays shut."""

import base64
import contextlib
import functools
import json
import os
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from envrig import Observation, Outcome, Part
from envrig.errors import summarize
from envrig_adapters.harbor.config import McpServer
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.sandbox import SandboxError
from envrig_adapters.sandbox.lasting import LastingContainer

_RELAY = 'exec 3<>"/dev/tcp/$0/$1" || exit; cat <&3 & a=$!; cat <&0 >&3 & wait -n; kill $a $!'
# A service with no health check may not listen yet.
_START_SECONDS = 30.0


class McpServers:
    """It connects when it is first used, and again after `close`."""

    def __init__(self, servers: Sequence[McpServer], permissions: Permissions, seconds: float):
        self._servers = {server.name: server for server in servers}
        self._permissions, self._seconds = permissions, seconds
        self._stack = contextlib.ExitStack()
        self._clients: dict[str, Client] = {}

    def describe(self, container: LastingContainer) -> Iterator[str]:
        """A line for each tool."""
        for name, client in self._connected(container).items():
            cursor = None
            while True:
                page = self._portal.call(functools.partial(client.list_tools, cursor=cursor))
                for tool in page.tools:
                    about = {"server": name, "tool": tool.name, "description": tool.description}
                    yield json.dumps(about | {"arguments": tool.input_schema}, ensure_ascii=False)
                if not (cursor := page.next_cursor):
                    break

    def call(
        self, container: LastingContainer, server: str, tool: str, arguments: dict[str, Any]
    ) -> Outcome:
        if server not in self._servers:
            known = ", ".join(self._servers)
            return Outcome(f"There is no server {server[:80]!r}. There are: {known}.", invalid=True)
        client = self._connected(container)[server]
        try:
            result = self._portal.call(client.call_tool, tool, arguments)
        except MCPError as error:
            # The agent may have killed it. One that cannot be reached again is a fault.
            if error.code == types.CONNECTION_CLOSED:
                self.close()
            return Outcome(error.message, invalid=error.code == types.INVALID_PARAMS)
        return Outcome(_observation(result))

    def close(self) -> None:
        self._clients = {}
        self._stack.close()

    def _connected(self, container: LastingContainer) -> dict[str, Client]:
        if not self._clients:
            self._portal = self._stack.enter_context(start_blocking_portal())
            self._clients = {name: self._connect(s, container) for name, s in self._servers.items()}
        return self._clients

    def _connect(self, server: McpServer, container: LastingContainer) -> Client:
        deadline = time.monotonic() + _START_SECONDS * (server.transport != "stdio")
        while True:
            opening = self._portal.wrap_async_context_manager(self._client(server, container))
            try:
                return self._stack.enter_context(opening)
            except (MCPError, httpx2.HTTPError, ExceptionGroup) as error:
                if time.monotonic() > deadline:
                    problem = f"the MCP server {server.name} does not answer"
                    raise SandboxError(f"{problem}: {summarize(_first(error))}") from None
            time.sleep(0.5)

    @contextlib.asynccontextmanager
    async def _client(
        self, server: McpServer, container: LastingContainer
    ) -> AsyncIterator[Client]:
        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if server.transport == "stdio":
                engine, *words = container.command_line(
                    server.command or "", *server.args, folder=container.folder
                )
                transport = StdioServerParameters(command=engine, args=words, env=dict(os.environ))
            else:
                url = server.url or ""
                http = httpx2.AsyncClient(
                    transport=httpx2.AsyncHTTPTransport(
                        uds=stack.enter_context(_tunnel(container, url))
                    ),
                    headers={k: self._permissions.fill_in(v) for k, v in server.headers.items()},
                    timeout=httpx2.Timeout(_START_SECONDS, read=None),
                    follow_redirects=True,
                    trust_env=False,
                )
                if server.transport == "sse":
                    transport = sse_client(url, httpx_client_factory=lambda *_, **__: http)
                else:
                    transport = streamable_http_client(
                        url, http_client=await stack.enter_async_context(http)
                    )
            yield await stack.enter_async_context(
                Client(transport, read_timeout_seconds=self._seconds)
            )


@contextlib.contextmanager
def _tunnel(container: LastingContainer, url: str) -> Iterator[str]:
    """Gives the path of a socket, whose connections come out in the container."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    command = container.command_line(container.bash, "-c", _RELAY, parts.hostname or "", str(port))

    def relay(connection: Any, *_: object) -> Any:
        subprocess.run(command, stdin=connection, stdout=connection, stderr=subprocess.DEVNULL)

    with (
        tempfile.TemporaryDirectory(prefix="envrig-") as folder,
        socketserver.ThreadingUnixStreamServer(path := f"{folder}/mcp", relay) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield path
        finally:
            server.shutdown()


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _observation(result: types.CallToolResult) -> Observation:
    texts, parts = [], []
    for block in result.content:
        if isinstance(block, types.ImageContent | types.AudioContent):
            parts.append(Part(block.mime_type, base64.b64decode(block.data)))
        else:
            texts.append(block.text if block.type == "text" else block.model_dump_json())
    if not result.content and result.structured_content:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Observation("\n".join(texts), parts=parts)
