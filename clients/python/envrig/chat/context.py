"""Shortens a chat that is too long for a model. The system message and the task stay whole."""

from collections.abc import Sequence

from envrig.chat.reply import Message

# This is low on purpose, since code and JSON take more tokens than prose does.
CHARACTERS_PER_TOKEN = 3
_TOKENS_PER_PICTURE = 1000
_SHORTEST_TEXT = 200
_OPENING = 2


def estimate_tokens(text: str) -> int:
    return len(text) // CHARACTERS_PER_TOKEN + 1


def size(messages: Sequence[Message]) -> int:
    """In tokens, roughly."""
    return sum(
        estimate_tokens(f"{_text(m)}{m.get('tool_calls', '')}{m.get('reasoning_content', '')}")
        + _TOKENS_PER_PICTURE * len(_pictures(m))
        for m in messages
    )


def shortened(messages: Sequence[Message]) -> list[Message] | None:
    """The chat with one piece less, or None if nothing more can go.

    A result that outweighs all the other turns loses its middle. Otherwise the oldest quarter of
    the turns goes. A turn is an answer with what followed it, so no call loses its result.
    """
    opening, turns = list(messages[:_OPENING]), list(messages[_OPENING:])
    later_turns = [n for n, message in enumerate(turns) if n and message["role"] == "assistant"]
    results = [message for message in turns if message["role"] != "assistant"]
    longest = max(results, key=lambda message: len(_text(message)), default=None)
    if (
        longest
        and len(_text(longest)) > _SHORTEST_TEXT
        and (not later_turns or 2 * size([longest]) > size(turns))
    ):
        return opening + [_without_middle(m) if m is longest else m for m in turns]
    return opening + turns[later_turns[len(later_turns) // 4] :] if later_turns else None


def without_old_pictures(messages: Sequence[Message]) -> list[Message] | None:
    """The chat with the pictures of its task and its latest turn alone. None if that is all."""
    latest = max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=0)
    old = messages[_OPENING:latest]
    if not any(map(_pictures, old)):
        return None
    kept = [m | {"content": _text(m)} if _pictures(m) else m for m in old]
    # The pictures of a tool's result are a message of their own.
    kept = [message for message in kept if message["role"] != "user" or message["content"]]
    return [*messages[:_OPENING], *kept, *messages[latest:]]


def _without_middle(message: Message) -> Message:
    text, pictures = _text(message), _pictures(message)
    kept = len(text) // 3
    text = f"{text[:kept]}\n[...]\n{text[-kept:]}"
    return message | {"content": [{"type": "text", "text": text}, *pictures] if pictures else text}


def _text(message: Message) -> str:
    if isinstance(content := message["content"], list):
        return "".join(str(b.get("text", "")) if isinstance(b, dict) else str(b) for b in content)
    return str(content or "")


def _pictures(message: Message) -> list[Message]:
    content = message["content"]
    blocks = content if message["role"] == "user" and isinstance(content, list) else []
    return [block for block in blocks if block["type"] == "image_url"]
