"""The endpoint for OpenEnv's clients: a WebSocket that plays one episode at a time.

The episode is closed when the socket drops. An observation has `text`, and any `data`, `choices`
and `parts`; after a step, those are under `result`.
"""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from google.protobuf import json_format
from starlette.websockets import WebSocket, WebSocketDisconnect

from envrig import READ_MORE, Fault, RequestError
from envrig.protocol import wire
from envrig.transport.remote_episode import new_episode_id, seeded_group
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.gateway.caller import ServiceCaller, as_json
from envrig_server.service.mcp_requests import McpRequests

Json = dict[str, Any]
Sessions = dict[str, "Connection"]
"""The open sockets that named a session, by its id."""

# The action's title tells the `verifiers` library that it should ask for the tools.
SCHEMAS = {
    "action": {
        "title": "CallToolAction",
        "type": "object",
        "properties": {
            "type": {"enum": ["call_tool", "list_tools", "verify"], "default": "call_tool"},
            "tool_name": {"type": "string"},
            "arguments": {"type": "object"},
        },
    },
    "observation": {"title": "CallToolObservation", "type": "object"},
    "state": {"title": "State", "type": "object"},
}
# A fault also has its kind and `retryable`.
_CODES = {"capacity": "CAPACITY_REACHED", "INVALID_ARGUMENT": "VALIDATION_ERROR"}


async def serve(caller: ServiceCaller, sessions: Sessions, socket: WebSocket) -> None:
    connection = Connection(caller)
    if session_id := socket.query_params.get("session_id"):
        sessions[session_id] = connection
    try:
        await socket.accept()
        while (event := await socket.receive())["type"] == "websocket.receive":
            frame = event.get("text") or event.get("bytes") or ""
            if (reply := await connection.answer(frame)) is None:
                await socket.close()
                return
            await socket.send_text(json.dumps(reply))
    except WebSocketDisconnect:
        pass
    finally:
        if session_id and sessions.get(session_id) is connection:
            del sessions[session_id]
        await connection.close()


class Connection:
    """One WebSocket's state: the episode that it is playing.

    The only reward is the verdict's score, which comes with `done`, since clients sum the rewards.
    What is for the trainer alone goes in `metadata`, since a model is shown all of `observation`.
    """

    def __init__(self, caller: ServiceCaller) -> None:
        self._caller = caller
        self._episode_id: str | None = None
        self._steps = 0
        self._last_key = ""
        self.mcp_requests = McpRequests()

    async def answer(self, text: str | bytes) -> Json | None:
        """The reply to a frame, or None if the client asks to hang up."""
        try:
            kind, data = _frame(text)
            if kind == "close":
                return None
            if kind == "state":
                state = {"episode_id": self._episode_id, "step_count": self._steps}
                return {"type": "state", "data": state}
            result = await (self._reset(data) if kind == "reset" else self.step(data))
        except (Fault, RequestError) as error:
            return {"type": "error", "data": error_data(error)}
        return {"type": "observation", "data": {"reward": 0.0, "done": False} | result}

    async def close(self) -> None:
        episode_id, self._episode_id, self._steps = self._episode_id, None, 0
        if episode_id:
            with contextlib.suppress(Fault):
                await self._caller.call(rpc.CloseRequest(episode_id=episode_id))

    async def _reset(self, data: Json) -> Json:
        request = _reset_request(data)
        await self.close()
        opening = await self._caller.call(request)
        self._episode_id = opening.episode_id
        draw = asdict(wire.decode_draw(opening.draw)) if opening.HasField("draw") else None
        metadata: Json = {"env": opening.env, "task": opening.task.id, "draw": draw}
        if history := opening.history:
            metadata["history"] = list(map(_turn, history))
        metadata |= _hint(opening.observation)
        return {"observation": as_json(opening.observation), "metadata": metadata}

    async def step(self, data: Json, key: str = "") -> Json:
        if data.get("type") == "list_tools":
            return {"observation": {"tools": _listed(await self._tools())}}
        if self._episode_id is None:
            message = "this connection has no episode: reset first, also after a reconnect"
            raise RequestError("FAILED_PRECONDITION", message)
        if data.get("type") == "verify":
            return {"observation": {}} | await self._verify({})
        # A malformed call is still played, so that it costs a step and the rollout goes on.
        tool = name if isinstance(name := data.get("tool_name"), str) else ""
        args = json.dumps(data["arguments"], separators=(",", ":")) if data.get("arguments") else ""
        action = pb.Action(tool=wire.encode_text(tool), args_json=args)
        request = rpc.StepRequest(episode_id=self._episode_id, action=action, idempotency_key=key)
        step = await self._caller.call(request)
        if not key or key != self._last_key:
            self._steps, self._last_key = self._steps + 1, key
        result = as_json(step.observation)
        if step.HasField("tools"):
            result["tools"] = _listed(step.tools.tools)
        keys = ("reward", "terminated", "truncated", "invalid", "blocked")
        metadata = {key: getattr(step, key) for key in keys}
        metadata |= _hint(step.observation)
        shown = {"observation": {"tool_name": tool, "result": result}, "metadata": metadata}
        return shown | await self._verify(metadata) if step.terminated or step.truncated else shown

    async def _verify(self, metadata: Json) -> Json:
        response = await self._caller.call(rpc.VerifyRequest(episode_id=self._episode_id))
        verdict = wire.decode_verdict(response.verdict)
        metadata = metadata | {"verdict": asdict(verdict)}
        return {"reward": verdict.score, "done": True, "metadata": metadata}

    async def _tools(self) -> Iterable[pb.Tool]:
        """The episode's tools, or before any reset, those that a draw may have."""
        if self._episode_id:
            latest = await self._caller.call(rpc.ObserveRequest(episode_id=self._episode_id))
            return list(latest.tools.tools)
        infos = (await self._caller.call(rpc.DescribeRequest())).environments
        tools = {tool.name: tool for info in infos for tool in info.tools}
        tools.setdefault(READ_MORE.name, *wire.encode_tools([READ_MORE]))
        return tools.values()


def _frame(text: str | bytes) -> tuple[str, Json]:
    try:
        frame = json.loads(text)
        kind, data = frame["type"], frame.get("data") or {}
        if kind in ("reset", "step", "state", "close") and isinstance(data, dict):
            return kind, data
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    message = 'a frame is {"type": "reset", "step", "state" or "close", "data": {...}}'
    raise RequestError("INVALID_ARGUMENT", message)


def _reset_request(data: Json) -> rpc.ResetRequest:
    """Reads a frame with ResetRequest's keys. Tools are fixed, as most clients list them once."""
    request = rpc.ResetRequest(fixed_tools=True)
    try:
        json_format.ParseDict({k: v for k, v in data.items() if v is not None}, request)
    except (json_format.ParseError, ValueError, TypeError) as error:
        raise RequestError("INVALID_ARGUMENT", " ".join(str(error).split())) from None
    if data.get("seed") is not None and not request.task:
        request.group, request.seed = request.group or seeded_group(request.seed), 0
    # A client's own id is ignored: OpenEnv's ids are guessable, and envrig's must be secret.
    request.episode_id = new_episode_id()
    return request


def _hint(seen: pb.Observation) -> Json:
    """For the metadata, since clients show the whole observation as a tool's result."""
    return {"hint": seen.hint} if seen.hint else {}


def _turn(turn: pb.Turn) -> Json:
    action = asdict(wire.decode_action(turn.action)) if turn.HasField("action") else None
    return {"action": action, "observation": as_json(turn.observation)}


def _listed(tools: Iterable[pb.Tool]) -> list[Json]:
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in wire.decode_tools(tools)
    ]


def error_data(error: Fault | RequestError) -> Json:
    if isinstance(error, RequestError):
        return {"message": str(error), "code": _CODES.get(error.code, "SESSION_ERROR")}
    fault = {"kind": error.kind, "retryable": error.retryable}
    code = _CODES.get(error.kind, "EXECUTION_ERROR")
    return {"message": str(error), "code": code, "fault": fault}
