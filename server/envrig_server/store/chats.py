"""Successful episodes as conversations for fine-tuning, in OpenAI's chat format."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.text.actions import parse_args
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.store.export import Selection
from envrig_server.store.reader import StoreReader

Json = dict[str, Any]


def chats(reader: StoreReader, selection: Selection) -> Iterator[Json]:
    for number, head in selection.episodes(reader):
        teaches = head.verdict.success and not head.held_out and head.group != CHECK_GROUP
        if not teaches:
            continue
        steps = list(reader.steps(number))
        while steps[1:] and not _acted(steps[-1].result):
            steps.pop()
        if steps[1:] and not any(map(_harness_acted, steps[1:])):
            yield chat_of(reader.instructions(head.env), steps)


def chat_of(instructions: str, steps: Sequence[admin.TrajectoryStep]) -> Json:
    """It ends with the agent's last move, since nothing is learned from what follows that."""
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    opening, *staged = steps[0].history or [pb.Turn(observation=steps[0].result.observation)]
    messages += _shown(opening.observation, None)
    for number, turn in enumerate(staged, start=1):
        call = _call(turn.action, call_id := f"stage{number:04}")
        # A weight of 0 is how OpenAI's format says that a turn is not to be learned.
        messages.append({"role": "assistant", "content": "", "tool_calls": [call], "weight": 0})
        messages += _shown(turn.observation, call_id)
    for number, step in enumerate(steps[1:], start=1):
        # Nine letters and digits, which is all that some chat templates take.
        call = _call(step.action, f"call{number:05}")
        message: Json = {"role": "assistant", "content": step.note}
        if call:
            message["tool_calls"] = [call]
        # A refused action stays, since the next one answers the refusal, but it won nothing.
        messages.append(message if _acted(step.result) else message | {"weight": 0})
        if number < len(steps) - 1:
            messages += _shown(step.result.observation, call["id"] if call else None)
    offered = (tool for step in steps for tool in wire.decode_tools(step.result.tools.tools))
    tools = {tool.name: {"type": "function", "function": asdict(tool)} for tool in offered}
    return {"messages": messages, "tools": list(tools.values())}


def _acted(result: rpc.StepResponse) -> bool:
    return not (result.invalid or result.blocked)


def _harness_acted(step: admin.TrajectoryStep) -> bool:
    """Whether the environment carried out, in this step, an action that was not the agent's.

    The verdict then judges the two together, and cannot say which of the agent's moves were right.
    """
    # A call without an action opens a Chain's next leg, and those after it are that leg's Stage.
    calls = itertools.takewhile(lambda call: call.HasField("action"), step.calls)
    return any(
        _acted(call.result) and (call.by_harness or call.action != step.action) for call in calls
    )


def _call(action: pb.Action, call_id: str) -> Json | None:
    """None for what was no call at all, and would break a chat template."""
    try:
        parse_args(action.args_json)
    except ValueError:
        return None
    function = {"name": action.tool, "arguments": action.args_json or "{}"}
    return {"id": call_id, "type": "function", "function": function} if action.tool else None


def _shown(observation: pb.Observation, call_id: str | None) -> list[Json]:
    text = observation.text or observation.data_json
    urls = [
        f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
        for part in observation.parts
        if part.media_type.startswith("image/")
    ]
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    if call_id is None:
        content = [{"type": "text", "text": text}, *pictures] if pictures else text
        return [{"role": "user", "content": content}]
    # Only a user's message may hold pictures.
    after: list[Json] = [{"role": "user", "content": pictures}] if pictures else []
    return [{"role": "tool", "tool_call_id": call_id, "content": text}, *after]
