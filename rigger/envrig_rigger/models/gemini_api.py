"""Gemini's own API, through Google's SDK."""

import json
import re
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from envrig.chat.api import Api
from envrig.chat.reply import Message, Reply
from envrig_rigger.models.settings import ModelSettings

# An answer keeps the parts that it was made of here, with their thought signatures.
_PARTS = "gemini_parts"
# Google documents this value for calls that its model did not make.
_NO_SIGNATURE = "skip_thought_signature_validator"
_RENAMED = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "stop": "stop_sequences",
    "n": "candidate_count",
}
# Gemini 2 has budgets of tokens where later models have levels. These are Google's equivalents.
_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}
_FINISHED = (None, "STOP", "MAX_TOKENS")
_BOTCHED_CALL = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


class _Connections(httpx2.AsyncClient):
    """The SDK retries a connection that it could not make, but not one that it lost."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await super().send(request, **options)
        except (httpx2.NetworkError, httpx2.RemoteProtocolError) as error:
            raise httpx2.ConnectError(str(error), request=request) from error


class GeminiApi(Api):
    """Gemini, with its thought signatures sent back. It never uses Vertex AI."""

    def __init__(self, url: str, key: str, settings: ModelSettings) -> None:
        super().__init__(url, settings.retries)
        root, *version = re.split(r"/(v1\w*)$", url.rstrip("/"))
        # Left to itself, the SDK takes aiohttp if that is installed, with other types of errors.
        self._connections = _Connections(limits=httpx2.Limits(max_connections=None))
        options = types.HttpOptions(
            base_url=root,
            api_version=version[0] if version else "v1beta",
            timeout=round(settings.timeout * 1000),
            httpx_async_client=self._connections,
            retry_options=types.HttpRetryOptions(
                attempts=settings.retries + 1,
                http_status_codes=[408, 429, *range(500, 600)],
                # The other two SDKs back off at this pace.
                initial_delay=0.5,
                max_delay=8,
                jitter=0.25,
            ),
        )
        self._client = genai.Client(vertexai=False, api_key=key, http_options=options)

    async def complete(self, request: Message) -> tuple[Reply, int | None]:
        is_gemini_2 = "gemini-2" in request["model"]
        try:
            response = await self._client.aio.models.generate_content(
                model=request["model"],
                contents=_contents(request["messages"], needs_signatures=not is_gemini_2),
                config=_config(request, has_levels=not is_gemini_2),
            )
        except httpx2.RequestError as error:
            raise self._unreachable(error) from None
        except errors.APIError as error:
            raise self._failure(error.code, error.details, error.response.headers) from None
        return self._read(response.model_dump(mode="json", exclude_none=True))

    async def close(self) -> None:
        self._client.close()
        await self._connections.aclose()

    def _read(self, response: Message) -> tuple[Reply, int | None]:
        if blocked := response.get("prompt_feedback", {}).get("block_reason"):
            raise self._ended_with(blocked)
        if not response.get("candidates"):
            raise self._unexpected("a candidate")
        candidate = response["candidates"][0]
        parts, reason = (
            candidate.get("content", {}).get("parts", []),
            candidate.get("finish_reason"),
        )
        if reason in _BOTCHED_CALL:
            parts = [part for part in parts if "function_call" not in part]
        elif reason not in _FINISHED:
            raise self._ended_with(reason)
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        calls = [
            {"function": {"name": call.get("name"), "arguments": call.get("args", {})}}
            for call in _calls(parts)
        ]
        thoughts = [part.get("text") for part in parts if part.get("thought")]
        message: Message = {"content": text, "reasoning": thoughts, "tool_calls": calls}
        if calls or text.strip():
            message[_PARTS] = parts
        reply = Reply.of(message, cut_off=reason == "MAX_TOKENS")
        return reply, response.get("usage_metadata", {}).get("total_token_count")


def _config(request: Message, has_levels: bool) -> types.GenerateContentConfig:
    """Raises ValueError for a field that Gemini does not have."""
    fields = {_RENAMED.get(key, key): value for key, value in request.items()}
    chat, _ = fields.pop("messages"), fields.pop("model")
    if system := "\n\n".join(m["content"] for m in chat if m["role"] == "system"):
        fields["system_instruction"] = system
    # Gemini has no such setting.
    fields.pop("parallel_tool_calls", None)
    chosen = fields.pop("tool_choice", None)
    if tools := [tool["function"] for tool in fields.pop("tools", [])]:
        fields["tools"] = [{"function_declarations": list(map(_declaration, tools))}]
        if chosen:
            fields["tool_config"] = {"function_calling_config": _tool_choice(chosen)}
    if isinstance(fields.get("stop_sequences"), str):
        fields["stop_sequences"] = [fields["stop_sequences"]]
    if effort := fields.pop("reasoning_effort", None):
        by_level = has_levels and effort != "none"
        amount = {"thinking_level": effort} if by_level else {"thinking_budget": _BUDGETS[effort]}
        fields["thinking_config"] = amount | fields.get("thinking_config", {})
    if (form := fields.pop("response_format", {})).get("type", "text") != "text":
        fields["response_mime_type"] = "application/json"
        fields["response_json_schema"] = form.get("json_schema", {}).get("schema")
    fields["automatic_function_calling"] = {"disable": True}
    return types.GenerateContentConfig.model_validate(fields)


def _declaration(tool: Message) -> Message:
    # The field `parameters` takes only a subset of OpenAPI's schemas.
    described = {"name": tool["name"], "description": tool["description"]}
    return described | {"parameters_json_schema": tool["parameters"]}


def _tool_choice(chosen: str | Message) -> Message:
    if isinstance(chosen, str):
        return {"mode": "ANY" if chosen == "required" else chosen.upper()}
    return {"mode": "ANY", "allowed_function_names": [chosen["function"]["name"]]}


def _contents(chat: list[Message], needs_signatures: bool) -> list[Any]:
    contents: list[Message] = []
    unanswered: list[Message] = []
    for message in chat:
        if message["role"] == "assistant":
            contents.append({"role": "model", "parts": _answer(message, needs_signatures)})
            unanswered = _calls(contents[-1]["parts"])
        elif message["role"] == "tool":
            # The results of one answer's calls are one turn, which holds nothing else.
            if contents[-1]["role"] == "model":
                contents.append({"role": "user", "parts": []})
            call = unanswered.pop(0)
            result = {"id": call.get("id"), "name": call.get("name")}
            result["response"] = {"output": message["content"]}
            contents[-1]["parts"].append({"function_response": result})
        elif message["role"] == "user":
            contents.append({"role": "user", "parts": _parts(message["content"])})
    return [types.Content.model_validate(content) for content in contents]


def _answer(message: Message, needs_signatures: bool) -> list[Message]:
    calls = [call["function"] for call in message.get("tool_calls", [])]
    if parts := message.get(_PARTS):
        # The calls that have left the chat are the last ones.
        left = [n for n, part in enumerate(parts) if "function_call" in part][len(calls) :]
        return [part for n, part in enumerate(parts) if n not in left]
    signature = {"thought_signature": _NO_SIGNATURE} if needs_signatures else {}
    return _parts(message["content"]) + [
        {"function_call": {"name": call["name"], "args": json.loads(call["arguments"])}} | signature
        for call in calls
    ]


def _calls(parts: list[Message]) -> list[Message]:
    return [part["function_call"] for part in parts if "function_call" in part]


def _parts(content: str | list[Message] | None) -> list[Message]:
    if isinstance(content, list):
        return list(map(_part, content))
    return [{"text": content}] if content else []


def _part(block: Message) -> Message:
    if block["type"] == "text":
        return {"text": block["text"]}
    media_type, _, data = block["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"inline_data": {"mime_type": media_type, "data": data}}
