"""A chat in the form that Hugging Face's chat templates, and so TRL, take."""

import json
from collections.abc import Sequence

from envrig.chat.messages import without_weights
from envrig.chat.reply import Message


def for_templates(messages: Sequence[Message]) -> list[Message]:
    """A call's arguments are an object, which a template would else quote again or raise on."""
    converted, called = [], ""
    for message in without_weights(messages):
        if message["role"] == "tool":
            message["name"] = called
        elif "tool_calls" in message:
            (call,) = message["tool_calls"]
            called, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            message["tool_calls"] = [call | {"function": {"name": called, "arguments": arguments}}]
        converted.append(message)
    return converted


def with_reasoning(answer: Message, reasoning: str) -> Message:
    """Most templates read `reasoning_content`. gpt-oss reads `thinking`, if there is no text."""
    if not reasoning:
        return answer
    fields = ["reasoning_content"] if answer["content"] else ["reasoning_content", "thinking"]
    return answer | dict.fromkeys(fields, reasoning)


def take_pictures(messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
    """The messages with placeholders for their pictures, and the URLs for the column `images`."""
    urls: list[str] = []
    converted = []
    for message in messages:
        if message["role"] == "user":
            # TRL would put every picture into the first user's message that is plain text.
            content = message["content"]
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            urls += [block["image_url"]["url"] for block in blocks if block["type"] == "image_url"]
            marked = [block if block["type"] == "text" else {"type": "image"} for block in blocks]
            message = message | {"content": marked}
        converted.append(message)
    return (converted, urls) if urls else (list(messages), [])
