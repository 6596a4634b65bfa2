"""What an agent says that it thought and did, and which recorded steps that belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from envrig import Action, ModelReply
from envrig_common.json_lines import decode_lines


@dataclass
class Transcript:
    """A run, as its program reported it."""

    answer: str = ""
    """The final message."""
    error: str = ""
    """Why the program could not go on, such as a refusal by its model's API."""
    tokens: int = 0
    entries: list[Action | ModelReply] = field(default_factory=list)
    """The calls, and the thinking and text between them, in order."""

    def think(self, reasoning: str) -> None:
        self.entries.append(ModelReply(reasoning=reasoning.strip()))

    def say(self, text: str) -> None:
        self.entries.append(ModelReply(text=text.strip()))
        self.answer = text.strip()

    def call(self, tool: str, args: Any) -> None:
        self.entries.append(Action(tool, args if isinstance(args, dict) else {}))
        self.answer = ""

    def replies(self, taken: Sequence[Action]) -> dict[int, ModelReply]:
        """What came before each action that was taken, by its index. Silent ones are left out.

        The words before a call that never became a step go to the next one that did.
        """
        # Calls that were sent together may have arrived in any order.
        unmatched = dict(enumerate(taken))
        replies: dict[int, ModelReply] = {}
        words: list[ModelReply] = []
        for entry in self.entries:
            if isinstance(entry, ModelReply):
                words.append(entry)
                continue
            index = next((i for i, action in unmatched.items() if _same(action, entry)), None)
            if index is not None:
                del unmatched[index]
                replies[index], words = _joined(words), []
        return {index: reply for index, reply in replies.items() if str(reply)}

    def last_reasoning(self) -> str:
        """The thinking after the last call, which led to the answer."""
        words: list[ModelReply] = []
        for entry in reversed(self.entries):
            if isinstance(entry, Action):
                break
            words.insert(0, entry)
        return _joined(words).reasoning


def events_in(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Each line that is a JSON object."""
    file.seek(0)
    return (event for _, event in decode_lines(file) if isinstance(event, dict))


def _same(taken: Action, reported: Action) -> bool:
    # Programs replace the characters that a model's API does not allow in a tool's name.
    first, second = (re.sub(r"\W", "_", each.tool, flags=re.ASCII) for each in (taken, reported))
    return first == second and taken.args == reported.args


def _joined(words: Sequence[ModelReply]) -> ModelReply:
    return ModelReply(
        text="\n\n".join(each.text for each in words if each.text),
        reasoning="\n\n".join(each.reasoning for each in words if each.reasoning),
    )
