"""Serves MCP over streamable HTTP. A session is only a name, so a reconnect loses nothing."""

import secrets
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from envrig import Fault, RequestError
from envrig.protocol import wire
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.gateway.caller import ServiceCaller
from envrig_server.gateway.mcp_briefing import Briefing, briefing
from envrig_server.gateway.mcp_tools import tool_server
from envrig_server.service.mcp_requests import McpRequests, digest

_TOOLS_CHANGED = b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'


@dataclass
class _HttpAccess:
    """The `AgentAccess` of one request to an episode of this proxy's."""

    caller: ServiceCaller
    episode_id: str
    requests: McpRequests
    changed_tools: bool = False
    new_session: str = ""
    _key: str = ""

    async def identify(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        """A middleware that finds the request's idempotency key."""
        assert ctx.request is not None
        headers, version = ctx.request.headers, ctx.protocol_version
        # The SDK lists the tools for itself, under the id of the call that it is checking.
        if headers.get("mcp-method", ctx.method) != ctx.method:
            return await call_next(ctx)
        if ctx.method == "initialize":
            self.new_session = secrets.token_hex(16)
        elif ctx.method == "server/discover":
            self.requests.note_discovery(version)
        session = self.new_session or headers.get(MCP_SESSION_ID_HEADER)
        client, params = session or self.requests.lone_client(version), ctx.params or {}
        content = ctx.method, params.get("name"), params.get("arguments")
        if own_key := headers.get("idempotency-key"):
            self._key = digest(own_key, content)
        else:
            self._key = self.requests.key(client, ctx.request_id, content)
        return await call_next(ctx)

    def observe(self) -> Awaitable[rpc.ObserveResponse]:
        return self.caller.call(rpc.ObserveRequest(episode_id=self.episode_id))

    async def step(self, action: pb.Action) -> rpc.StepResponse:
        request = rpc.StepRequest(
            episode_id=self.episode_id, action=action, idempotency_key=self._key
        )
        step: rpc.StepResponse = await self.caller.call(request)
        self.changed_tools = step.HasField("tools")
        return step


async def serve(
    caller: ServiceCaller, episode_id: str, requests: McpRequests, message_bytes: int
) -> ASGIApp:
    """Answers one request."""
    try:
        opening = await caller.running.shielded(caller.episodes.opening_of(episode_id))
    except (Fault, RequestError):
        told = Briefing()  # the tools say what is wrong, in words for an agent
    else:
        infos = (await caller.call(rpc.DescribeRequest())).environments
        (info,) = (info for info in infos if info.name == opening.env)
        first, names = wire.decode_observation(opening.observation), [t.name for t in info.tools]
        told = briefing(info.instructions, first, opening.statement, names)
    access = _HttpAccess(caller, episode_id, requests)
    server = tool_server(access, told)
    server.middleware.append(access.identify)
    manager = StreamableHTTPSessionManager(
        server,
        json_response=True,
        stateless=True,
        max_request_body_size=message_bytes,
    )

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        takes_events = "text/event-stream" in Headers(scope=scope).get("accept", "")

        async def send_with_news(message: Message) -> None:
            if access.new_session and message["type"] == "http.response.start":
                MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = access.new_session
            await send(_as_events(message) if access.changed_tools and takes_events else message)

        async with manager.run():
            await manager.handle_request(scope, receive, send_with_news)

    return respond


def _as_events(message: Message) -> Message:
    """A JSON reply as a stream of events, the first of which says that the tools have changed.

    There is no other stream, and clients list the tools again only when told.
    """
    if message["type"] == "http.response.start":
        return {**message, "headers": [(b"content-type", b"text/event-stream")]}
    events = (b"event: message\ndata: %s\n\n" % data for data in (_TOOLS_CHANGED, message["body"]))
    return {**message, "body": b"".join(events)}
