"""One episode as an MCP server, over any transport. It has the tools, and nothing else.

A result has the observation's text and pictures, and an invalid action sets `isError`. Its
`structuredContent` has `text` and `done`, any `data` and `choices`, and the names of the `tools` if
they changed. Claude Code shows a model nothing else when that field is set, so a result with
pictures or other parts has it in `_meta["envrig/structuredContent"]` instead.
"""

import base64
import json
from collections.abc import Awaitable, Callable, Sequence
from importlib import metadata
from typing import Any, Protocol

from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server

from envrig import Error, Fault, Part, RequestError, Tool
from envrig.protocol import json_fields, wire
from envrig.schemas.drafts import upgraded
from envrig.text.dialogue import ENDED, valid_actions
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.gateway.caller import as_json
from envrig_server.gateway.mcp_briefing import Briefing

_VERSION = metadata.version("envrig")
# The agent never sees a fault's message, since even its kind may give a harness away.
_FAULTED = "The environment has failed, and the episode cannot go on."
_BUSY = "The environment cannot take the call now. Try again."
_TAKEN = "This call was carried out already, and other calls have followed it."
_REFUSALS = {"FAILED_PRECONDITION": ENDED, "ALREADY_EXISTS": _TAKEN}
_STRUCTURED = "envrig/structuredContent"
_READS_TASK = "Read the task and its instructions in full. This is not an action."


class AgentAccess(Protocol):
    """All that an agent may do with its episode."""

    def observe(self) -> Awaitable[rpc.ObserveResponse]: ...

    def step(self, action: pb.Action) -> Awaitable[rpc.StepResponse]: ...


def tool_server(access: AgentAccess, briefing: Briefing) -> Server[Any]:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        try:
            offered = (await access.observe()).tools.tools
        except Error as error:
            raise _protocol_error(error) from None
        tools = wire.decode_tools(offered)
        tools += [Tool(briefing.tool, _READS_TASK)] if briefing.tool else []
        return types.ListToolsResult(tools=[as_mcp_tool(tool) for tool in tools])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name == briefing.tool:
            return types.CallToolResult(content=[_text(briefing.text), *_parts(briefing.parts)])
        # Unlike `json_fields.dump`, this passes NaN on, for the environment to call a mistake.
        args = json.dumps(params.arguments, separators=(",", ":")) if params.arguments else ""
        try:
            step = await access.step(pb.Action(tool=wire.encode_text(params.name), args_json=args))
        except Error as error:
            if isinstance(error, RequestError) and error.code in _REFUSALS:
                return types.CallToolResult(content=[_text(_REFUSALS[error.code])], is_error=True)
            raise _protocol_error(error) from None
        if step.HasField("tools"):
            await context.session.send_tool_list_changed()
        return _result(step)

    return make_server(briefing.instructions, list_tools, call_tool)


def make_server(
    instructions: str | None, list_tools: Callable[..., Any], call_tool: Callable[..., Any]
) -> Server[Any]:
    return _Server(
        "envrig",
        version=_VERSION,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def changes_tools(result: types.CallToolResult) -> bool:
    return "tools" in (result.structured_content or (result.meta or {}).get(_STRUCTURED, {}))


class _Server(Server[Any]):
    """Says on every transport that its tools may change, or clients would not listen for it."""

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


def as_mcp_tool(tool: Tool) -> types.Tool:
    """MCP wants `"type": "object"` at the top of a schema, and `required` as a list."""
    schema = tool.parameters
    if schema.get("type") != "object" or not isinstance(schema.get("required", []), list):
        schema = upgraded(schema) | {"type": "object"}
    listed = types.Tool(name=tool.name, description=tool.description, input_schema=schema)
    if tool.read_only is not None:
        listed.annotations = types.ToolAnnotations(read_only_hint=tool.read_only)
    return listed


def _result(step: rpc.StepResponse) -> types.CallToolResult:
    """A step as a tool's result. It has no reward, and a blocked action looks like any other.

    Some clients show a model only the structured content, if there is any. So that says all that
    the text does, and is moved to `_meta` where there are parts, which it cannot show.
    """
    seen, done = wire.decode_observation(step.observation), step.terminated or step.truncated
    remarks = [ENDED if done else valid_actions(seen, ())]
    structured = as_json(step.observation) | {"done": done}
    structured.pop("parts", None)
    if step.HasField("tools"):
        structured["tools"] = names = [tool.name for tool in step.tools.tools]
        remarks.append(f"The tools are now: {', '.join(names)}.")
    content: list[types.ContentBlock] = [
        _text(seen.text or json_fields.dump(seen.data)),
        *_parts(seen.parts),
        *map(_text, filter(None, remarks)),
    ]
    result = types.CallToolResult(content=content, is_error=step.invalid)
    if seen.parts:
        result.meta = {_STRUCTURED: structured}
    else:
        result.structured_content = structured
    return result


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)


def _parts(parts: Sequence[Part]) -> list[types.ContentBlock]:
    return [_part(number, part) for number, part in enumerate(parts)]


def _part(number: int, part: Part) -> types.ContentBlock:
    data = base64.b64encode(part.data).decode()
    if part.media_type.startswith("image/"):
        return types.ImageContent(type="image", data=data, mime_type=part.media_type)
    if part.media_type.startswith("audio/"):
        return types.AudioContent(type="audio", data=data, mime_type=part.media_type)
    blob = types.BlobResourceContents(uri=f"part:{number}", blob=data, mime_type=part.media_type)
    return types.EmbeddedResource(type="resource", resource=blob)


def _protocol_error(error: Error) -> MCPError:
    if not isinstance(error, Fault):
        return MCPError(types.INVALID_REQUEST, ENDED)
    return MCPError(types.INTERNAL_ERROR, _BUSY if error.retryable else _FAULTED)
