"""A model's work on one aim, by tool calls. A journal keeps each reply and each result."""

import functools
import itertools
import json
from dataclasses import dataclass

from envrig import Fault
from envrig.chat import context
from envrig.chat.faults import ContextOverflow
from envrig.chat.reading import CUT_OFF, name_and_arguments
from envrig.chat.reply import Message, Reply
from envrig.chat.tools import as_functions
from envrig.text.actions import parse_args
from envrig_rigger.models.client import ModelClient
from envrig_rigger.support.journal import Journal, remember
from envrig_rigger.workbench.calls import Toolbox
from envrig_rigger.write.base import DesignerFailure

_MOST_TURNS = 100


@dataclass(frozen=True)
class Conversation:
    """Run again, it goes through what the journal has, and pays only for what follows."""

    model: ModelClient
    toolbox: Toolbox
    journal: Journal
    key: str
    context_tokens: int

    @property
    def spent(self) -> int:
        """In tokens, by any run."""
        kept = (self.journal.values.get(f"{self.key} reply {n}") for n in itertools.count())
        return sum(reply["tokens"] for reply in itertools.takewhile(bool, kept) if reply)

    async def run(self, request: str, tokens: int) -> str | None:
        """The model's last words, or None if it ran out first. Raises DesignerFailure."""
        overview = await self.toolbox.call("overview", {})
        opening = f"{overview.text}\n\n{request}\n{self._left(tokens, 0)}"
        messages = [_said("system", self.toolbox.guide), _said("user", opening)]
        for turn in range(_MOST_TURNS):
            if (key := f"{self.key} reply {turn}") not in self.journal.values:
                if self.spent >= tokens:
                    return None
                await self._ask(messages, key)
            reply = Reply(**self.journal.values[key]["reply"])
            listed = reply.message.get("tool_calls") or []
            calls = [_as_sent(c, f"call{turn:03}{n:02}") for n, c in enumerate(listed) if c]
            if not (calls or reply.cut_off):
                return reply.content
            if not calls:
                messages += [_said("assistant", reply.text or "..."), _said("user", CUT_OFF)]
                continue
            messages.append(reply.message | {"tool_calls": [call for call, _ in calls]})
            for number, (call, arguments) in enumerate(calls):
                work = functools.partial(self._result, call, arguments, tokens, turn + 1)
                result = await remember(self.journal, f"{key} result {number}", work)
                messages.append(_said("tool", result) | {"tool_call_id": call["id"]})
        return None

    async def _ask(self, messages: list[Message], key: str) -> None:
        """Shortens `messages` in place, where they pass the model's context."""
        # The guide is the system prompt.
        tools = as_functions([tool for tool in self.toolbox.tools if tool.name != "read_guide"])
        room = self.context_tokens - context.estimate_tokens(json.dumps(tools))
        while context.size(messages) > room and (shorter := context.shortened(messages)):
            messages[:] = shorter
        before = self.model.tokens
        while True:
            try:
                reply = await self.model.answer(list(messages), tools=tools)
                break
            except Fault as fault:
                shorter = (
                    context.shortened(messages) if isinstance(fault, ContextOverflow) else None
                )
                if not shorter:
                    raise DesignerFailure(fault.message) from None
                messages[:] = shorter
        cost = self.model.tokens - before
        self.journal.put(key, {"reply": vars(reply), "tokens": cost}, designer=cost)

    async def _result(self, call: Message, arguments: str, tokens: int, turns: int) -> str:
        answer = await self.toolbox.call(call["function"]["name"], arguments)
        return f"{answer.text}\n{self._left(tokens, turns)}"

    def _left(self, tokens: int, turns: int) -> str:
        left = f"{max(0, tokens - self.spent):,} tokens and {_MOST_TURNS - turns} turns left"
        return f"[{left}. Each turn costs the whole chat again.]"


def _as_sent(call: Message, spare_id: str) -> tuple[Message, str]:
    """The call as a provider will take it back, and its arguments as they came."""
    name, arguments = name_and_arguments(call)
    try:
        usable = json.dumps(parse_args(arguments), ensure_ascii=False)
    except ValueError:
        usable = "{}"
    theirs = {key: value for key, value in call.items() if value is not None}
    ours = {"type": "function", "function": {"name": name or "unnamed", "arguments": usable}}
    return theirs | ours | {"id": call.get("id") or spare_id}, arguments


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}
