"""OpenAI's Responses API, the only one on which its newest models reason and call tools."""

from typing import Any

import openai

from envrig.chat.reply import Message

# A message keeps the items that it was made of here, with their encrypted reasoning.
_ITEMS = "response_items"
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
# The Responses API has no such fields, so a request that sets one stays with Chat Completions.
_FOREIGN_FIELDS = {"seed", "stop", "n", "logit_bias", "frequency_penalty", "presence_penalty"}


def can_take(request: Message) -> bool:
    return bool(request.get("tools")) and not request.keys() & _FOREIGN_FIELDS


async def complete(client: openai.AsyncOpenAI, request: Message) -> Any:
    """Takes a request for a chat completion, and gives one."""
    response: Any = await client.post("/responses", cast_to=object, body=_body(request))
    if not isinstance(response, dict) or response.get("error") or "output" not in response:
        return response
    items = response["output"]
    message = {
        "content": [part for item in _of(items, "message") for part in item["content"]] or None,
        "reasoning": [part for item in _of(items, "reasoning") for part in item.get("summary", [])],
        "tool_calls": [
            {"id": item["call_id"], "function": {key: item[key] for key in ("name", "arguments")}}
            for item in _of(items, "function_call")
        ],
    }
    stopped = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    # Reasoning that led to nothing is refused as input.
    if items and items[-1]["type"] != "reasoning":
        message[_ITEMS] = items
    choice = {"message": message, "finish_reason": stopped}
    return {"choices": [choice], "usage": response.get("usage")}


def _of(items: list[Message], kind: str) -> list[Message]:
    return [item for item in items if item["type"] == kind]


def _body(request: Message) -> Message:
    fields = {("max_output_tokens" if k in _LENGTH_FIELDS else k): v for k, v in request.items()}
    fields["input"] = [item for message in fields.pop("messages") for item in _items(message)]
    # A strict tool would have to be called with every one of its optional arguments.
    fields["tools"] = [
        {"type": "function", "strict": False} | tool["function"] for tool in fields["tools"]
    ]
    if effort := fields.pop("reasoning_effort", None):
        fields["reasoning"] = {"effort": effort} | fields.get("reasoning", {})
    if verbosity := fields.pop("verbosity", None):
        fields["text"] = {"verbosity": verbosity}
    if isinstance(chosen := fields.get("tool_choice"), dict) and "function" in chosen:
        fields["tool_choice"] = {"type": "function"} | chosen["function"]
    return {"store": False, "include": ["reasoning.encrypted_content"]} | fields


def _items(message: Message) -> list[Message]:
    role, content = message["role"], message["content"]
    if _ITEMS in message:
        kept = {call["id"] for call in message.get("tool_calls", [])}
        items = [i for i in message[_ITEMS] if i["type"] != "function_call" or i["call_id"] in kept]
        # Reasoning that led only to a call which has left the chat is refused as input.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return items
    if role == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    if role == "user" and isinstance(content, list):
        content = [
            {"type": "input_text", "text": part["text"]}
            if part["type"] == "text"
            else {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
            for part in content
        ]
    said = [{"role": role, "content": content}] if content else []
    calls = message.get("tool_calls", [])
    return said + [{"type": "function_call", "call_id": c["id"]} | c["function"] for c in calls]
