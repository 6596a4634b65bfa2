"""Anthropic's Messages API. Its OpenAI-compatible one caches no prompt and hides the reasoning."""

import json
from typing import Any

import openai

from envrig.chat.reply import Message

# A message keeps the blocks that it was made of here, with their signed reasoning.
_BLOCKS = "anthropic_blocks"
_VERSION = "2023-06-01"
# The API requires a limit.
_MAX_TOKENS = 16_000
_RENAMED = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences"}
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_TOOL_CHOICES = {"required": "any"}


async def complete(client: openai.AsyncOpenAI, request: Message) -> Any:
    """Takes a request for a chat completion, and gives one."""
    headers: Any = {"x-api-key": client.api_key, "anthropic-version": _VERSION}
    headers["Authorization"] = openai.Omit()
    response: Any = await client.post(
        "/messages", cast_to=object, body=_body(request), options={"headers": headers}
    )
    if not isinstance(response, dict) or "content" not in response:
        return response
    blocks, stopped = response["content"], response.get("stop_reason")
    # A call that was cut off looks whole, with only some of its arguments.
    if stopped in _CUT_OFF and blocks and blocks[-1]["type"] == "tool_use":
        blocks = blocks[:-1]
    calls = [
        {"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    content = [block for block in blocks if block["type"] != "tool_use"]
    message = {"content": content, "tool_calls": calls}
    if calls or any(block.get("text") for block in blocks):
        message[_BLOCKS] = blocks
    usage = response.get("usage", {})
    tokens = sum(count or 0 for key, count in usage.items() if key.endswith("put_tokens"))
    choice = {"message": message, "finish_reason": stopped}
    return {"choices": [choice], "usage": {"total_tokens": tokens}}


def _body(request: Message) -> Message:
    fields = {_RENAMED.get(key, key): value for key, value in request.items()}
    messages = fields.pop("messages")
    # The API joins neighbouring messages of one role.
    fields["messages"] = [_message(m) for m in messages if m["role"] != "system"]
    if system := "\n\n".join(m["content"] for m in messages if m["role"] == "system"):
        fields["system"] = system
    if tools := [tool["function"] for tool in fields.pop("tools", [])]:
        fields["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in tools
        ]
        if isinstance(chosen := fields.get("tool_choice", "auto"), str):
            fields["tool_choice"] = {"type": _TOOL_CHOICES.get(chosen, chosen)}
        if fields.pop("parallel_tool_calls", True) is False:
            fields["tool_choice"] = fields["tool_choice"] | {"disable_parallel_tool_use": True}
    if isinstance(fields.get("stop_sequences"), str):
        fields["stop_sequences"] = [fields["stop_sequences"]]
    output = {}
    if effort := fields.pop("reasoning_effort", None):
        output["effort"] = effort
    if schema := fields.pop("response_format", {}).get("json_schema", {}).get("schema"):
        output["format"] = {"type": "json_schema", "schema": schema}
    if output:
        fields["output_config"] = output | fields.get("output_config", {})
    return {"max_tokens": _MAX_TOKENS, "cache_control": {"type": "ephemeral"}} | fields


def _message(message: Message) -> Message:
    role, content = message["role"], message["content"] or []
    if _BLOCKS in message:
        kept = {call["id"] for call in message.get("tool_calls", [])}
        blocks = [b for b in message[_BLOCKS] if b["type"] != "tool_use" or b["id"] in kept]
        return {"role": role, "content": blocks}
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [_block(part) for part in parts if part["type"] in ("text", "image_url")]
    for call in message.get("tool_calls", []):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": role, "content": blocks}


def _block(part: Message) -> Message:
    if part["type"] == "text":
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
