"""A correction as training data: a chat, a better next call, and the call that the agent made."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from envrig import Action, Tool
from envrig.chat.messages import Chat, without_weights
from envrig.chat.reply import Message
from envrig.chat.tools import as_functions
from envrig.chat.trl_format import for_templates, take_pictures
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.chats import FAILED, Json, RecordedChat, action_of, chat_of, successes
from envrig_server.store.export import Selection
from envrig_server.store.reader import StoreReader


@dataclass(frozen=True)
class Preference:
    """`chat` ends where the agent is to answer. The answers differ in nothing but their call."""

    chat: Chat
    tools: Sequence[Tool]
    chosen: Message
    rejected: Message

    @classmethod
    def of(cls, instructions: str, steps: Sequence[admin.TrajectoryStep], chosen: Action) -> Self:
        """The last of the steps is the one to reject."""
        recorded = chat_of(instructions, steps)
        chat, rejected = recorded.chat, action_of(steps[-1])
        (answered,) = without_weights([chat.messages.pop()])

        def answer(action: Action) -> Message:
            chat.add_action(action)
            return chat.messages.pop()

        tools = recorded.tools[len(chat.messages)]
        return cls(chat, tools, answer(chosen), answer(rejected) if rejected.tool else answered)

    def as_example(self) -> RecordedChat:
        """The steps before are a failure's, so only the chosen one is learned."""
        chat, place = self.chat, len(self.chat.messages)
        chat.messages = [
            m | {"weight": 0} if m["role"] == "assistant" else m for m in chat.messages
        ]
        chat.add_answer(self.chosen)
        return RecordedChat(chat, {place: ""}, {place: self.tools})


def with_successes(
    pairs: Iterable[Preference], reader: StoreReader, selection: Selection, left_out: Counter[str]
) -> Iterator[RecordedChat]:
    """The successes, and then each correction as an example. No episode is counted twice."""
    reasons = Counter[str]()
    yield from successes(reader, selection, reasons)
    left_out.update({why: n for why, n in reasons.items() if why not in (FAILED, *left_out)})
    yield from (pair.as_example() for pair in pairs)


def for_openai(pair: Preference) -> Iterator[Json]:
    tools = {"tools": as_functions(pair.tools), "parallel_tool_calls": False} if pair.tools else {}
    yield {
        "input": {"messages": without_weights(pair.chat.messages), **tools},
        "preferred_output": [pair.chosen],
        "non_preferred_output": [pair.rejected],
    }


def for_trl(pair: Preference) -> Iterator[Json]:
    prompt, images = take_pictures(for_templates(pair.chat.messages))
    answers = {"chosen": for_templates([pair.chosen]), "rejected": for_templates([pair.rejected])}
    line = {"prompt": prompt, **answers, "tools": as_functions(pair.tools)}
    yield line | ({"images": images} if images else {})


FORMATS: dict[str, Callable[[Preference], Iterator[Json]]] = {"openai": for_openai, "trl": for_trl}
