"""Anthropic's Messages API, through its own SDK."""

import hashlib
import json
from typing import Any

import anthropic

from envrig.chat.api import Api
from envrig.chat.reply import Message, Reply
from envrig_rigger.models.providers import PROVIDERS
from envrig_rigger.models.settings import ModelSettings

# An answer keeps the blocks that it was made of, and a digest of the request that it answered.
_BLOCKS, _ANSWERED = "anthropic_blocks", "anthropic_request"
# The API requires a limit.
_MAX_TOKENS = 16_000
_RENAMED = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences"}
_FINISHED = (None, "end_turn", "stop_sequence", "tool_use", "pause_turn")
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


class AnthropicApi(Api):
    """Claude, with its prompts cached and its signed reasoning sent back."""

    def __init__(self, url: str, key: str, settings: ModelSettings) -> None:
        usual = PROVIDERS["anthropic"]
        # The SDK adds the version itself.
        url = url.rstrip("/").removesuffix("/v1")
        super().__init__(url, settings.retries)
        # With a timeout of its caller's, the SDK does not insist on streaming a long reply.
        self._client = anthropic.AsyncAnthropic(
            base_url=url, api_key=key, max_retries=settings.retries, timeout=settings.timeout
        )
        # ANTHROPIC_CUSTOM_HEADERS may hold secrets, and the SDK has no setting to leave them out.
        if settings.api_key_variable not in (ModelSettings.api_key_variable, *usual.key_variables):
            self._client._custom_headers = {}
        # The SDK sends a bearer token, and many gateways read only this older header.
        self._headers = {} if url == usual.url else {"X-Api-Key": key}

    async def complete(self, request: Message) -> tuple[Reply, int | None]:
        body = _settings(request)
        messages, digest = _messages(request["messages"], [body.get("system"), body.get("tools")])
        try:
            response = await self._client.messages.with_raw_response.create(
                model=body.pop("model"),
                max_tokens=body.pop("max_tokens"),
                messages=messages,
                extra_body=body,
                extra_headers=self._headers,
            )
        except anthropic.APIConnectionError as error:
            raise self._unreachable(error) from None
        except anthropic.APIStatusError as error:
            said = error.body or error.message
            raise self._failure(error.status_code, said, error.response.headers) from None
        return self._read(await response.json(), digest)

    async def close(self) -> None:
        await self._client.close()

    def _read(self, response: Any, digest: str) -> tuple[Reply, int | None]:
        self._raise_any_error_in(response)
        if "content" not in response:
            raise self._unexpected("a message")
        blocks, stopped = response["content"], response.get("stop_reason")
        if stopped not in _FINISHED + _CUT_OFF:
            raise self._ended_with(stopped)
        # A call that was cut off looks whole, with only some of its arguments.
        if stopped in _CUT_OFF and blocks and blocks[-1]["type"] == "tool_use":
            blocks = blocks[:-1]
        calls = [
            {"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}
            for block in blocks
            if block["type"] == "tool_use"
        ]
        content = [block for block in blocks if block["type"] != "tool_use"]
        message: Message = {"content": content, "tool_calls": calls}
        if calls or any(block.get("text", "").strip() for block in blocks):
            message |= {_BLOCKS: blocks, _ANSWERED: digest}
        usage = response.get("usage") or {}
        tokens = sum(count or 0 for key, count in usage.items() if key.endswith("put_tokens"))
        return Reply.of(message, cut_off=stopped in _CUT_OFF), tokens


def _settings(request: Message) -> Message:
    """All of the body but its messages."""
    fields = {_RENAMED.get(key, key): value for key, value in request.items()}
    chat = fields.pop("messages")
    if system := "\n\n".join(m["content"] for m in chat if m["role"] == "system"):
        fields["system"] = system
    choice = _tool_choice(fields.pop("tool_choice", "auto"))
    if fields.pop("parallel_tool_calls", True) is False and choice["type"] != "none":
        choice = choice | {"disable_parallel_tool_use": True}
    if tools := [tool["function"] for tool in fields.pop("tools", [])]:
        fields["tool_choice"] = choice
        fields["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in tools
        ]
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


def _tool_choice(chosen: str | Message) -> Message:
    if isinstance(chosen, str):
        return {"type": "any" if chosen == "required" else chosen}
    return {"type": "tool", "name": chosen["function"]["name"]} if "function" in chosen else chosen


def _messages(chat: list[Message], preamble: object) -> tuple[list[Any], str]:
    """The messages to send, and a digest of them with the system prompt and the tools.

    Reasoning is signed for all that came before it. It is refused once that has changed, as when
    the chat is shortened or a Chain brings other tools, and so it is then left out.
    """
    messages, before = [], hashlib.sha256(json.dumps(preamble, sort_keys=True).encode())
    for message in chat:
        if message["role"] != "system":
            blocks = _blocks(message)
            if message.get(_ANSWERED) not in (None, before.hexdigest()):
                blocks = [b for b in blocks if b["type"] not in ("thinking", "redacted_thinking")]
            # The API joins neighbouring messages of one role.
            role = "assistant" if message["role"] == "assistant" else "user"
            messages.append({"role": role, "content": blocks})
            before.update(json.dumps(messages[-1], sort_keys=True).encode())
    return messages, before.hexdigest()


def _blocks(message: Message) -> list[Message]:
    content, calls = message["content"] or [], message.get("tool_calls", [])
    if _BLOCKS in message:
        kept = {call["id"] for call in calls}
        return [b for b in message[_BLOCKS] if b["type"] != "tool_use" or b["id"] in kept]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [_block(part) for part in parts if part["type"] in ("text", "image_url")]
    for call in calls:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _block(part: Message) -> Message:
    if part["type"] == "text":
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
