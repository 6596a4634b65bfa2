"""Turns a model's reply into an action, and into the answer that its chat keeps."""

from dataclasses import replace
from typing import Any

from envrig.chat.messages import NO_ANSWER, ONE_CALL, Chat
from envrig.chat.reply import Message, Reply
from envrig.chat.tools import real_name
from envrig.protocol import json_fields
from envrig.text import dialogue as words
from envrig.text.actions import parse_args
from envrig.text.reasoning import ends_in_reasoning, split_reasoning
from envrig.values import Action, ModelReply, Observation

_IN_REASONING = "A call inside your reasoning is not run. End the reasoning first."
CUT_OFF = "Your answer was cut off at its length limit. Be briefer."


def take_reply(chat: Chat, reply: Reply, seen: Observation) -> tuple[Action, ModelReply]:
    """Adds the reply to the chat. Gives its action, and its record for the step's note.

    An unusable reply gives an action that the environment calls invalid, and a `complaint`.
    """
    inline, text = split_reasoning(reply.text)
    record = ModelReply(
        text=text,
        reasoning="\n\n".join(filter(None, [reply.reasoning, inline])),
        plain_text=chat.layout.plain_text,
        system_prompt=chat.layout.system_prompt,
        user_prompt=chat.layout.user_prompt,
        without_pictures=not chat.layout.pictures,
        with_skill=bool(chat.layout.skill),
    )
    answer = dict(reply.message)
    if calls := [call for call in answer.pop("tool_calls", []) if isinstance(call, dict)]:
        # Later calls were made before the first one's result was known. They leave the chat, since
        # a small model that is told to make one again repeats the first, and derails.
        return _take_call(chat, reply, answer, calls[0], record)
    action = None
    # Text that was cut off may be half an action, or reasoning that the chat template opened.
    if chat.layout.plain_text and not reply.cut_off:
        action = words.read_answer(reply.text, seen, chat.tools)
    if reply.text.strip():
        chat.add_answer(answer)
    else:
        chat.add_answer(answer | {"content": NO_ANSWER}, learned=False)
    if action:
        return action, record
    how = words.COMPLAINT if chat.layout.plain_text else ONE_CALL
    return words.NO_ACTION, replace(record, complaint=CUT_OFF if reply.cut_off else how)


def _take_call(
    chat: Chat, reply: Reply, answer: Message, call: Message, record: ModelReply
) -> tuple[Action, ModelReply]:
    name, arguments = name_and_arguments(call)
    tool, args, complaint = real_name(name, chat.tools), {}, ""
    try:
        args = parse_args(arguments)
    except ValueError as error:
        complaint = f"The arguments of your call were {error}."
        record = replace(record, reasoning=f"{record.reasoning}\n\n{name} {arguments}".lstrip())
    # A server with no parser for reasoning takes calls out of that as well.
    if ends_in_reasoning(reply.text):
        complaint = _IN_REASONING
    # Unless some reasoning has ended, the text may be reasoning that the chat template opened.
    may_be_reasoning = record.text and not record.reasoning
    if reply.cut_off and (complaint or not arguments or may_be_reasoning):
        complaint = CUT_OFF
    # The provider's own fields go back with the call. Broken arguments would be refused.
    ours = chat.tool_call(tool, "{}" if complaint else arguments or "{}")
    theirs = {key: value for key, value in call.items() if value is not None}
    kept = theirs | ours | {"id": call.get("id") or ours["id"]}
    chat.add_answer(answer | {"tool_calls": [kept]}, learned=not complaint)
    if complaint:
        return words.NO_ACTION, replace(record, complaint=complaint, refused_tool=tool)
    return Action(tool, args), record


def name_and_arguments(call: Message) -> tuple[str, str]:
    function: Any = call.get("function") or {}
    arguments = function.get("arguments")
    # Some endpoints send the object itself.
    text = "" if arguments is None else json_fields.as_text(arguments)
    return str(function.get("name") or ""), text if text.strip() else ""
