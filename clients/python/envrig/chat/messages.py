"""An episode as the messages of a chat. The model policy, the trainers and exports all use it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envrig.chat.reply import Message
from envrig.chat.tools import offered_name
from envrig.text import dialogue as words
from envrig.values import Action, Observation, Tool, Turn

ONE_CALL = "Act by calling exactly one tool in each answer."
# Some endpoints refuse a history with an empty answer in it.
NO_ANSWER = "..."


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a chat is put to a model.

    Attributes:
        plain_text: The model has no tool calls, and ends its answer with a line `Action: ...`.
        system_prompt: The user's own text, which begins the system message.
        user_prompt: Likewise, before the task.
        skill: Advice that follows the task, just where a harness's hint would.
        pictures: The model is shown the observations' pictures.
        hints: It is sent their hints, each as a user's turn after the result.
    """

    plain_text: bool = False
    system_prompt: str = ""
    user_prompt: str = ""
    skill: str = ""
    pictures: bool = True
    hints: bool = True

    def system_message(self, instructions: str, tools: Sequence[Tool]) -> Message:
        how = words.how_to_answer(tools) if self.plain_text else ONE_CALL
        return {"role": "system", "content": _joined(self.system_prompt, instructions, how)}


class Chat:
    """Messages in OpenAI's chat format. They only grow, so each request extends the one before.

    An answer that nobody may learn from has `"weight": 0`, as in OpenAI's files for fine-tuning.
    """

    def __init__(
        self, layout: Layout, instructions: str, tools: Sequence[Tool], opening: Sequence[Turn]
    ) -> None:
        """`opening` is the first observation, and then each turn of a shown Stage."""
        self.layout = layout
        self.tools = tools
        self.messages = [layout.system_message(instructions, tools)]
        for turn in opening:
            if turn.action:
                self.add_action(turn.action, learned=False)
            # The model has nothing to choose until the Stage is over.
            choices = turn.observation.choices if turn is opening[-1] else ()
            self.add_result(replace(turn.observation, choices=choices), tools)

    def add_answer(self, message: Message, learned: bool = True) -> None:
        """Adds an assistant's message that holds one tool call at most."""
        self.messages.append(message if learned else message | {"weight": 0})

    def add_action(self, action: Action, text: str = "", learned: bool = True) -> None:
        """Adds the answer that gives this action. In plain text, any `text` holds it already."""
        message: Message = {"role": "assistant", "content": text}
        if not action.tool:
            message["content"] = text or NO_ANSWER
        elif self.layout.plain_text:
            message["content"] = text or words.action_line(action)
        else:
            arguments = json.dumps(action.args, ensure_ascii=False)
            message["tool_calls"] = [self.tool_call(action.tool, arguments)]
        self.add_answer(message, learned)

    def tool_call(self, tool: str, arguments: str) -> Message:
        """A call for the next answer."""
        function = {"name": offered_name(tool, self.tools), "arguments": arguments}
        # Nine letters and digits are all that some chat templates take.
        return {"id": f"call{len(self.messages):05}", "type": "function", "function": function}

    def add_result(self, seen: Observation, tools: Sequence[Tool], complaint: str = "") -> None:
        """Adds what the model is shown next, and what was wrong with its answer, if anything."""
        last, has_new_tools, self.tools = self.messages[-1], tools != self.tools, tools
        is_task = last["role"] == "system"
        text = _joined(
            self.layout.user_prompt * is_task,
            words.text_of(seen),
            self.layout.skill * is_task,
            f"The tools are now:\n{words.listed(tools)}"
            if has_new_tools and self.layout.plain_text
            else "",
            self._valid_actions(seen),
            complaint,
        )
        pictures = _pictures(seen) if self.layout.pictures else []
        if calls := last.get("tool_calls"):
            self.messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": text})
            # Only a user's message may hold pictures.
            self.messages += [{"role": "user", "content": pictures}] if pictures else []
        else:
            content = [{"type": "text", "text": text}, *pictures] if pictures else text
            self.messages.append({"role": "user", "content": content})
        if seen.hint and self.layout.hints:
            self.messages.append({"role": "user", "content": seen.hint})

    def _valid_actions(self, seen: Observation) -> str:
        tools = self.tools
        if not self.layout.plain_text and seen.choices:
            names = {tool.name: offered_name(tool.name, tools) for tool in tools}
            choices = [replace(c, tool=names.get(c.tool, c.tool)) for c in seen.choices]
            seen = replace(seen, choices=choices)
            tools = [replace(tool, name=names[tool.name]) for tool in tools]
        return words.valid_actions(seen, tools)


def opening_of(history: Sequence[Turn], first: Observation) -> list[Turn]:
    """What a chat begins with. Under a shown Stage, `first` only retells the history."""
    return list(history) or [Turn(None, first)]


def without_weights(messages: Sequence[Message]) -> list[Message]:
    """The messages as an endpoint or a chat template takes them."""
    return [{key: value for key, value in m.items() if key != "weight"} for m in messages]


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _pictures(seen: Observation) -> list[Message]:
    urls = (
        f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
        for part in seen.parts
        if part.media_type.startswith("image/")
    )
    return [{"type": "image_url", "image_url": {"url": url}} for url in urls]
