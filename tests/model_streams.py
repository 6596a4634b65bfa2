"""A chat message as the events that each provider's API would stream. Each costs 100 tokens."""

import json
import secrets


def events(path, message):
    api = {"messages": _messages, "responses": _responses}.get(path.split("?")[0].split("/")[-1])
    if api is None:
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "any"}
        chunk["choices"] = [{"index": 0, "delta": message, "finish_reason": "stop"}]
        chunk["usage"] = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
        return [f"data: {json.dumps(chunk)}\n\n", "data: [DONE]\n\n"]
    return [
        f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
        for kind, fields in api(message)
    ]


def _new_id(kind):
    return f"{kind}_{secrets.token_hex(6)}"


def _messages(message):
    """Anthropic's Messages."""
    blocks = []
    if thinking := message.get("reasoning_content"):
        deltas = {"thinking_delta": {"thinking": thinking}, "signature_delta": {"signature": "s"}}
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if text := message.get("content"):
        blocks.append(({"type": "text", "text": ""}, {"text_delta": {"text": text}}))
    calls = [call["function"] for call in message.get("tool_calls", ())]
    for call in calls:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": call["name"], "input": {}}
        blocks.append((block, {"input_json_delta": {"partial_json": call["arguments"]}}))
    head = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": "any"}
    head |= {"content": [], "usage": {"input_tokens": 90, "output_tokens": 0}}
    yield "message_start", {"message": head}
    for index, (block, deltas) in enumerate(blocks):
        yield "content_block_start", {"index": index, "content_block": block}
        for kind, delta in deltas.items():
            yield "content_block_delta", {"index": index, "delta": {"type": kind, **delta}}
        yield "content_block_stop", {"index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield "message_delta", {"delta": stop, "usage": {"output_tokens": 10}}
    yield "message_stop", {}


def _responses(message):
    """OpenAI's Responses. A call that has `input` in place of `arguments` is a custom tool's."""
    items = []
    if thinking := message.get("reasoning_content"):
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": thinking}]})
    if text := message.get("content"):
        content = [{"type": "output_text", "text": text}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for call in (call["function"] for call in message.get("tool_calls", ())):
        kind = "custom_tool_call" if "input" in call else "function_call"
        items.append({"type": kind, "call_id": _new_id("call"), **call})
    response = {"id": _new_id("resp")}
    yield "response.created", {"response": response}
    for item in items:
        yield "response.output_item.done", {"item": {"id": _new_id("item"), **item}}
    usage = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
    yield "response.completed", {"response": response | {"usage": usage}}
