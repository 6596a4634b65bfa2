"""The bridge `openenv:URL`, which serves the environment of a running OpenEnv server.

It implements the WebSocket protocol itself, since the `openenv` package has a hundred dependencies.

OpenEnv has no flag for a time-out. An episode counts as cut off only if its last observation or its
metadata has a true `truncated` or `TimeLimit.truncated`. If your server sets neither, do not use
`success=terminated`, since an episode that ran out of time would pass.
"""

import asyncio
import contextlib
import json
import math
import time
import urllib.request
from typing import Any, ClassVar
from urllib.parse import urlsplit

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection, connect

from envrig import Action, Observation, Outcome, SetupError, Task, Tool, Verdict
from envrig_adapters.bridges.rewards import LOSS, RewardBridge, RewardVerifier
from envrig_adapters.shared.blame import is_agents_failure, lost, random_calls
from envrig_adapters.shared.mcp_content import read_content
from envrig_server import Environment

Json = dict[str, Any]
_TITLES_WITH_TOOLS = ("Action", "CallToolAction", "ListToolsAction")
_AGENTS_ERRORS = ("invalid_args", "tool_not_found", "execution_error")
_TRUNCATED = ("truncated", "TimeLimit.truncated")
# A server frees a session only some time after its socket has closed.
_PATIENCE_SECONDS = 10.0
_PAUSE_SECONDS = 0.05


def bridge(url: str) -> type[Environment]:
    if not url.startswith(("http://", "https://")):
        raise SetupError("write openenv:URL, as in openenv:http://127.0.0.1:8000")
    return type("openenv", (OpenEnv,), {"url": url.rstrip("/")})


class _Refusal(Exception):
    """An error that the OpenEnv server sent in place of a result."""

    def __init__(self, error: Json) -> None:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.get("errors", ())]
        super().__init__("; ".join([str(error.get("message")), *problems]))
        self.code = error.get("code")


class OpenEnv(RewardBridge):
    """Act with the tools."""

    url: str
    isolation = "inline"
    # OpenEnv's servers allow only one session by default.
    max_episodes = 1
    _offered: list[Tool]
    _has_tools: bool
    _lowest_return: ClassVar[float] = math.inf

    def _prepare(self, success: str | None) -> None:
        self._verifier = RewardVerifier(success, "openenv")
        self._socket: ClientConnection | None = None

    @classmethod
    async def setup(cls) -> None:
        schema = (await asyncio.to_thread(_fetch, f"{cls.url}/schema"))["action"]
        cls._has_tools = schema.get("title") in _TITLES_WITH_TOOLS
        if cls._has_tools:
            socket, reply = await cls._begin("step", {"type": "list_tools"})
            await _hang_up(socket)
            listed = reply["observation"]["tools"]
            cls._offered = [
                Tool(t["name"], t["description"] or "", t["input_schema"]) for t in listed
            ]
        else:
            schema.get("properties", {}).pop("metadata", None)
            cls._offered = [Tool("act", schema.pop("description", "Take an action."), schema)]

    def tools(self) -> list[Tool]:
        return self._offered

    async def tasks(self) -> list[Task]:
        async def opening(seed: int) -> str:
            data = {"seed": seed} | self._kwargs
            if self._socket is None:
                return (await self._start(seed)).text
            return _observation((await _ask(self._socket, "reset", data))["observation"]).text

        return await self._seeds.tasks(opening)

    async def reset(self, task: Task, seed: int) -> Observation:
        self._seed = task.data
        self._actions: list[Action] = []
        self._opening = await self._start(task.data)
        return self._opening

    async def call(self, action: Action) -> Outcome:
        """It never reconnects, since a new socket is a new episode."""
        try:
            reply = await self._step(action)
        except _Refusal as refusal:
            if refusal.code == "VALIDATION_ERROR":
                return Outcome(str(refusal), invalid=True)
            controls = random_calls(action, self._offered, self._opening)
            if not (self._may_replay and await is_agents_failure(self._replay, action, controls)):
                raise
            return lost()
        self._actions.append(action)
        fields, done = reply["observation"], bool(reply.get("done"))
        error = fields.get("error") if self._has_tools else None
        if error and error["error_type"] not in _AGENTS_ERRORS:
            raise _Refusal(error)
        info = (reply.get("metadata") or {}) | fields
        # OpenEnv has only `done`. Servers that know of a time-out say so among their own fields.
        cut_off = done and not info.get("terminated") and any(map(info.get, _TRUNCATED))
        ended = done and not cut_off
        reward = self._record(reply.get("reward") or 0, ended, cut_off, info)
        seen, invalid = _observation(fields), bool(error)
        if self._has_tools and isinstance(result := fields.get("result"), dict):
            seen = _with_content(seen, result)
            invalid = invalid or bool(result.get("is_error") or result.get("isError"))
        return Outcome(seen, reward=reward, terminated=ended, truncated=cut_off, invalid=invalid)

    def verify(self) -> Verdict:
        if self._finished:
            type(self)._lowest_return = min(self._lowest_return, self._verifier.total)
        return super().verify()

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            await _hang_up(socket)

    def _forfeit(self) -> float:
        """OpenEnv states no range of rewards, so the returns of other episodes must show it."""
        # A verdict that is said to replay cannot depend on other episodes.
        lowest = self._lowest_return if self.replay == "never" else math.inf
        return min(LOSS, lowest - self._verifier.total)

    async def _start(self, seed: int) -> Observation:
        await self.close()
        self._socket, reply = await self._begin("reset", {"seed": seed} | self._kwargs)
        return _observation(reply["observation"])

    async def _step(self, action: Action) -> Json:
        assert self._socket is not None
        call = {"type": "call_tool", "tool_name": action.tool, "arguments": action.args}
        return await _ask(self._socket, "step", call if self._has_tools else action.args)

    async def _replay(self, last: Action) -> None:
        await self._start(self._seed)
        for action in [*self._actions, last]:
            await self._step(action)

    @classmethod
    async def _begin(cls, kind: str, data: Json) -> tuple[ClientConnection, Json]:
        """Opens a session, waiting a while if the server is full. Returns it and its reply."""
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            address = f"ws{cls.url.removeprefix('http')}/ws"
            socket = await connect(address, max_size=None, ping_interval=None, proxy=None)
            try:
                return socket, await _ask(socket, kind, data)
            except BaseException as error:
                await _hang_up(socket)
                is_full = isinstance(error, _Refusal) and error.code == "CAPACITY_REACHED"
                if not is_full or time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)


def _fetch(url: str) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=_PATIENCE_SECONDS) as response:
            return json.load(response)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"no OpenEnv server answers at {urlsplit(url).hostname}: {error}"
        ) from None


async def _ask(socket: ClientConnection, kind: str, data: Json) -> Json:
    # A server that is full sends an error and closes the socket. The error can still be read.
    with contextlib.suppress(ConnectionClosed):
        await socket.send(json.dumps({"type": kind, "data": data}))
    frame = json.loads(await socket.recv())
    if frame["type"] == "error":
        raise _Refusal(frame["data"])
    return dict(frame["data"])


async def _hang_up(socket: ClientConnection) -> None:
    with contextlib.suppress(ConnectionClosed):
        await socket.send('{"type": "close"}')
    await socket.close()


def _observation(fields: Json) -> Observation:
    """Leaves out the reward, which agents must not see, and metadata, which may hold answers."""
    shown = {k: v for k, v in fields.items() if k not in ("metadata", "reward", "done")}
    return Observation(json.dumps(shown, ensure_ascii=False), data=shown)


def _with_content(seen: Observation, result: Json) -> Observation:
    """Shows an MCP tool's content as text and parts, in place of the JSON around it."""
    blocks = result.get("content")
    if not (isinstance(blocks, list) and all(isinstance(b, dict) and "type" in b for b in blocks)):
        return seen
    text, parts = read_content(blocks)
    rest = {key: value for key, value in result.items() if key != "content"}
    data = seen.data | {"result": rest} if parts else seen.data
    return Observation(text or json.dumps(data, ensure_ascii=False), data=data, parts=parts)
