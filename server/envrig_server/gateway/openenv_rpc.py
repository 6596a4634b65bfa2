"""The route `/mcp`, on which OpenEnv's `MCPToolClient` lists and calls tools.

Despite its name it is no MCP server. The client asks here for a session's id, opens its WebSocket
with that id, and resets over the socket. So the socket owns the episode, as for any other client.
"""

import json
import secrets
from typing import Any

from envrig import Fault, RequestError
from envrig_server.gateway.caller import ServiceCaller
from envrig_server.gateway.openenv import Connection, Json, Sessions, error_data

# JSON-RPC's codes.
_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601
_SERVER_ERROR = -32000


async def answer(caller: ServiceCaller, sessions: Sessions, body: bytes) -> Json:
    try:
        request = json.loads(body)
        method, params = request["method"], dict(request.get("params") or {})
    except (ValueError, TypeError, KeyError, RecursionError):
        return _reply(None, error={"code": _INVALID_REQUEST, "message": "not a JSON-RPC request"})
    connection = sessions.get(session := str(params.get("session_id"))) or Connection(caller)
    key = connection.mcp_requests.key(session, request.get("id"), [method, params])
    try:
        result = await _result(connection, method, params, key)
    except (Fault, RequestError) as error:
        failure = {"code": _SERVER_ERROR, "message": str(error), "data": error_data(error)}
        return _reply(request.get("id"), error=failure)
    if result is None:
        message = "this route is for OpenEnv's client; give an MCP client an episode's `mcp_url`"
        return _reply(request.get("id"), error={"code": _METHOD_NOT_FOUND, "message": message})
    return _reply(request.get("id"), result=result)


async def _result(connection: Connection, method: Any, params: Json, key: str) -> Json | None:
    match method:
        case "openenv/session/create":
            return {"session_id": secrets.token_urlsafe(16)}
        case "openenv/session/close":
            await connection.close()
            return {"session_id": params.get("session_id"), "closed": True}
        case "tools/list":
            tools = (await connection.step({"type": "list_tools"}))["observation"]["tools"]
            for tool in tools:
                tool["inputSchema"] = tool.pop("input_schema")
            return {"tools": tools}
        case "tools/call":
            call = {"tool_name": params.get("name"), "arguments": params.get("arguments")}
            step = await connection.step(call, key)
            # The client returns `data`, all of which a model may be shown, so it has no reward.
            seen = step["observation"]["result"] | {"done": step.get("done", False)}
            content = [{"type": "text", "text": seen["text"]}]
            return {"content": content, "data": seen, "isError": step["metadata"]["invalid"]}
    return None


def _reply(request_id: Any, **outcome: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, **outcome}
