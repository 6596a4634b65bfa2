"""Changes to a request that some OpenAI-compatible endpoints demand, and others refuse.

A model's name says little behind a gateway, so each is made only once an error has asked for it.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from envrig.chat.reply import REASONING_FIELDS, Message

_UNWANTED = (
    r"(?=.*(unsupported|not supported|not permitted|not allowed|unknown|unrecognized|extra_f))"
)
# Google documents this value for calls that its model did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_STANDARD_FIELDS = ("role", "content", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class Adjustment:
    """A change to every request, and the pattern of the errors that ask for it."""

    asked_by: str
    apply: Callable[[Message], Message]
    warning: str = ""


def wanted(error: str, request: Message, made: Collection[Adjustment]) -> Adjustment | None:
    """A further change that the error asks for, and that would make a difference."""
    for adjustment in _ALL:
        asked = re.match(adjustment.asked_by, error, re.IGNORECASE | re.DOTALL)
        if asked and adjustment not in made and adjustment.apply(request) != request:
            return adjustment
    return None


def _allow_parallel_calls(request: Message) -> Message:
    return {key: value for key, value in request.items() if key != "parallel_tool_calls"}


def _rename_max_tokens(request: Message) -> Message:
    renamed = {"max_tokens": "max_completion_tokens"}
    return {renamed.get(key, key): value for key, value in request.items()}


def _turn_reasoning_off(request: Message) -> Message:
    return {"reasoning_effort": "none"} | request


def _each_answer(change: Callable[[Message], Message]) -> Callable[[Message], Message]:
    def apply(request: Message) -> Message:
        changed = [change(m) if m["role"] == "assistant" else m for m in request["messages"]]
        return request | {"messages": changed}

    return apply


def _sign(answer: Message) -> Message:
    if not answer.get("tool_calls"):
        return answer
    first, *others = answer["tool_calls"]
    return answer | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | first, *others]}


def _add_reasoning(answer: Message) -> Message:
    return answer | {"reasoning_content": answer.get("reasoning_content") or "..."}


def _keep_standard_fields(answer: Message) -> Message:
    return {key: value for key, value in answer.items() if key in _STANDARD_FIELDS}


def _answer_after_tools(request: Message) -> Message:
    """Pictures and hints are a user's messages, which some take only after an assistant's."""
    messages: list[Message] = []
    for message in request["messages"]:
        if message["role"] == "user" and messages and messages[-1]["role"] in ("tool", "user"):
            messages.append({"role": "assistant", "content": "I see."})
        messages.append(message)
    return request | {"messages": messages}


_ALL = (
    Adjustment(".*parallel.tool.calls", _allow_parallel_calls),
    Adjustment(f"{_UNWANTED}.*max_tokens", _rename_max_tokens),
    Adjustment(
        ".*reasoning_effort.{0,10}none",
        _turn_reasoning_off,
        "takes tools with reasoning only on the Responses API, so it plays without reasoning; "
        "set reasoning_effort to have that API used",
    ),
    Adjustment(
        f"{_UNWANTED}.*({'|'.join(REASONING_FIELDS)}|annotations)\\b",
        _each_answer(_keep_standard_fields),
    ),
    Adjustment(".*thought.?signature", _each_answer(_sign)),
    Adjustment(".*reasoning_content", _each_answer(_add_reasoning)),
    Adjustment(".*(after role .{0,2}tool|roles must alternate)", _answer_after_tools),
    # Behind a gateway, Claude's reasoning is signed for messages that shortening changes.
    Adjustment(".*(signature.{0,20}thinking|block is bound)", _each_answer(_keep_standard_fields)),
)
