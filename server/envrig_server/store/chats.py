"""Successful episodes as examples for fine-tuning."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envrig import Action, Tool, Turn
from envrig.chat.messages import Chat, Layout, opening_of
from envrig.chat.tools import as_functions
from envrig.chat.trl_format import for_templates, take_pictures, with_reasoning
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.text import hints
from envrig.text.actions import parse_args
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_server.store.carelessness import OBEYED, Carelessness
from envrig_server.store.export import CHECKED, DROPPED, Selection
from envrig_server.store.reader import StoreReader

Json = dict[str, Any]
FAILED = "failed"


@dataclass
class RecordedChat:
    """An episode's chat, up to the agent's last move, since nothing is learned from what follows.

    Attributes:
        chat: As a model policy is sent it.
        reasoning: Of the agent's answers, by their place in the chat.
        tools: Those on offer as calls for each of them, likewise.
    """

    chat: Chat
    reasoning: dict[int, str] = field(default_factory=dict)
    tools: dict[int, Sequence[Tool]] = field(default_factory=dict)


def successes(
    reader: StoreReader, selection: Selection, left_out: Counter[str]
) -> Iterator[RecordedChat]:
    """The episodes that may be trained on. It counts the others in `left_out`, by reason."""
    carelessness = Carelessness(reader)
    for number, head in selection.episodes(reader):
        if reason := _why_not_trained_on(head):
            left_out[reason] += 1
            continue
        steps = list(reader.steps(number))
        was_lucky = carelessness.was_lucky(head, steps)
        while steps[1:] and not _acted(steps[-1].result):
            steps.pop()
        if not steps:
            left_out[DROPPED] += 1
        elif not steps[1:]:
            left_out["passed without a valid action"] += 1
        elif any(map(harness_acted, steps[1:])):
            left_out["passed with actions that a harness changed or added"] += 1
        elif was_lucky:
            left_out["passed by luck, without checking a hidden result"] += 1
        elif OBEYED in head.marks and OBEYED not in selection.marks:
            left_out["passed although they obeyed a planted order"] += 1
        else:
            yield chat_of(reader.instructions(head.env), steps)


def chat_of(instructions: str, steps: Sequence[admin.TrajectoryStep]) -> RecordedChat:
    """It has no hints, so that it teaches the habit and not the obedience."""
    reset, *moves = steps
    first = wire.decode_reply(moves[0])
    layout = Layout(
        plain_text=first.plain_text,
        system_prompt=first.system_prompt,
        user_prompt=first.user_prompt,
        pictures=not first.without_pictures,
        hints=False,
    )
    tools = wire.decode_tools(reset.result.tools.tools)
    history, seen = wire.decode_history(reset.history), reset.result.observation
    task, *staged = opening_of(history, wire.decode_observation(seen))
    text = hints.without_task_hint(task.observation.text, reset.task_hint)
    task = Turn(None, replace(task.observation, text=text))
    recorded = RecordedChat(chat := Chat(layout, instructions, tools, [task, *staged]))
    was_advised = first.with_skill or bool(reset.task_hint)
    was_advised |= any(turn.observation.hint for turn in [task, *staged])
    for step in moves:
        reply, place, result = wire.decode_reply(step), len(chat.messages), step.result
        if was_advised and _acted(result):
            # Its words may cite a hint that the chat no longer has.
            reply = replace(reply, text="", reasoning="")
        was_advised |= bool(result.observation.hint)
        recorded.reasoning[place] = reply.reasoning
        recorded.tools[place] = [] if layout.plain_text else tools
        # A refused action stays, since the next one answers the refusal, but it won nothing.
        chat.add_action(action_of(step), reply.text, learned=_acted(result))
        if result.HasField("tools"):
            tools = wire.decode_tools(result.tools.tools)
        if step is not moves[-1]:
            chat.add_result(wire.decode_observation(result.observation), tools, reply.complaint)
    return recorded


def for_openai(recorded: RecordedChat) -> Iterator[Json]:
    """One line for the episode. OpenAI's format has no place for reasoning."""
    offered = {tool.name: tool for tools in recorded.tools.values() for tool in tools}
    tools = {"tools": as_functions(list(offered.values()))} if offered else {}
    yield {"messages": recorded.chat.messages, **tools}


def for_trl(recorded: RecordedChat) -> Iterator[Json]:
    """One line for each answer to learn. TRL knows no `weight`, and has no loss on a prompt.

    A prompt has no reasoning. A template that shows only the latest would render it differently
    once the answer follows, and TRL's loss begins where the two differ.
    """
    messages = for_templates(recorded.chat.messages)
    for place, reasoning in recorded.reasoning.items():
        if recorded.chat.messages[place].get("weight") != 0:
            prompt, images = take_pictures(messages[:place])
            line = {"prompt": prompt, "completion": [with_reasoning(messages[place], reasoning)]}
            line["tools"] = as_functions(recorded.tools[place])
            yield line | ({"images": images} if images else {})


FORMATS: dict[str, Callable[[RecordedChat], Iterator[Json]]] = {
    "openai": for_openai,
    "trl": for_trl,
}


def _why_not_trained_on(head: admin.Trajectory) -> str | None:
    if head.held_out:
        return "held out"
    if head.group == CHECK_GROUP:
        return CHECKED
    if not head.HasField("verdict"):
        return "without a verdict"
    return None if head.verdict.success else FAILED


def _acted(result: rpc.StepResponse) -> bool:
    return not (result.invalid or result.blocked)


def harness_acted(step: admin.TrajectoryStep) -> bool:
    """Whether the environment carried out, in this step, an action that was not the agent's.

    The verdict then judges the two together, and cannot say which of the agent's moves were right.
    """
    # A call without an action opens a Chain's next leg, and those after it are that leg's Stage.
    calls = itertools.takewhile(lambda call: call.HasField("action"), step.calls)
    meant = step.unrenamed if step.HasField("unrenamed") else step.action
    return any(_acted(call.result) and (call.by_harness or call.action != meant) for call in calls)


def action_of(step: admin.TrajectoryStep) -> Action:
    """Arguments that are not JSON would break a chat template, so the call goes without them."""
    action = Action(step.action.tool or step.reply.refused_tool)
    try:
        return replace(action, args=parse_args(step.action.args_json))
    except ValueError:
        return action
