"""The routes that agents and trainers use, and what each asks of its caller."""

import asyncio
import importlib
import json
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from envrig import RequestError
from envrig_server.gateway import connect, guard, openenv, openenv_rpc
from envrig_server.gateway.caller import ServiceCaller
from envrig_server.service.listener import ENVIRONMENT
from envrig_server.service.mcp_urls import McpUrls


class Doors:
    """The HTTP routes for agents and trainers. Each checks its caller, and then serves it."""

    def __init__(
        self, caller: ServiceCaller, mcp_urls: McpUrls | None, token: str | None, message_bytes: int
    ) -> None:
        self._caller = caller
        self._mcp_urls = mcp_urls
        self._token = token
        self._message_bytes = message_bytes
        self._mcp_http: Any = None
        self._sessions: openenv.Sessions = {}

    def routes(self) -> list[BaseRoute]:
        return [
            Route(f"/{ENVIRONMENT.full_name}/{{method}}", self._connect, methods=["POST"]),
            Route("/mcp/{token}", self._mcp, methods=["POST"]),
            WebSocketRoute("/ws", self._openenv),
            Route("/mcp", self._openenv_rpc, methods=["POST"]),
            Route("/schema", self._schema),
            Route("/health", self._health),
        ]

    async def _connect(self, request: Request) -> Response:
        guard.refuse_other_origins(request.headers)
        guard.require_token(request.headers, self._token)
        return await connect.serve(self._caller, self._message_bytes, request)

    async def _mcp(self, request: Request) -> Any:
        """The URL is the only credential, since the trainer's token opens every other route."""
        guard.refuse_other_origins(request.headers)
        urls = self._mcp_urls
        if urls is None or (episode_id := urls.connect(request.path_params["token"])) is None:
            raise RequestError("NOT_FOUND", "no episode has this URL; its lease may have run out")
        requests = urls.connected[episode_id]
        # The import runs on a thread, since the SDK takes a second to load.
        name = f"{__package__}.mcp_http"
        self._mcp_http = self._mcp_http or await asyncio.to_thread(importlib.import_module, name)
        return await self._mcp_http.serve(self._caller, episode_id, requests, self._message_bytes)

    async def _openenv(self, socket: WebSocket) -> None:
        try:
            guard.refuse_other_origins(socket.headers)
            guard.require_token(socket.headers, self._token)
        except RequestError as refusal:
            await socket.send_denial_response(connect.error_response(refusal))
        else:
            await openenv.serve(self._caller, self._sessions, socket)

    async def _openenv_rpc(self, request: Request) -> Response:
        guard.refuse_other_origins(request.headers)
        guard.require_token(request.headers, self._token)
        body = await connect.read_body(request, self._message_bytes)
        reply = await openenv_rpc.answer(self._caller, self._sessions, body)
        return Response(json.dumps(reply), media_type="application/json")

    async def _schema(self, request: Request) -> Response:
        return JSONResponse(openenv.SCHEMAS)

    async def _health(self, request: Request) -> Response:
        if self._caller.episodes.draining:
            return JSONResponse({"status": "unhealthy"}, 503)
        return JSONResponse({"status": "healthy"})
