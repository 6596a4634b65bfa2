"""Has a model word a lesson from episodes."""

import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from envrig import Tool
from envrig.chat.context import CHARACTERS_PER_TOKEN
from envrig_common.wording import clip
from envrig_rigger.jobs import hashed
from envrig_rigger.models.client import ModelClient
from envrig_rigger.observe.traces import Trace
from envrig_rigger.support.journal import Journal

_TURN_TEXT = 600
# The share of the context that episodes may fill.
_EVIDENCE_SHARE = 0.5


class LessonWriter:
    """With a journal, each answer is paid for once."""

    def __init__(
        self, model: ModelClient, context_tokens: int, journal: Journal | None = None
    ) -> None:
        self._model = model
        self._room = int(context_tokens * _EVIDENCE_SHARE * CHARACTERS_PER_TOKEN)
        self._journal = journal

    async def write(
        self, instructions: str, tools: Sequence[Tool], episodes: Sequence[Trace], *notes: str
    ) -> str:
        """One line, which has yet to be screened. Raises a Fault if the model gives no answer."""
        prompt = (resources.files(__package__) / "prompt.txt").read_text("utf-8")
        room = self._room // (len(episodes) + 1)
        request = Template(prompt).substitute(
            instructions=instructions,
            tools=clip("\n".join(f"{tool.name}: {tool.description}" for tool in tools), room),
            episodes="\n\n".join(clip(_told(trace), room) for trace in episodes),
            notes="\n\n".join(filter(None, notes)),
        )
        key, journal, tokens = f"lesson {hashed(request)}", self._journal, self._model.tokens
        if journal and key in journal.values:
            return str(journal.values[key])
        reply = await self._model.answer([{"role": "user", "content": request}])
        # Half a sentence may say the opposite of the whole.
        lesson = "" if reply.cut_off else " ".join(reply.content.split()).removeprefix("- ")
        if journal:
            journal.put(key, lesson, designer=self._model.tokens - tokens)
        return lesson


def _told(trace: Trace) -> str:
    lines = [f"This episode {'succeeded' if trace.success else 'failed'}."]
    lines.append(f"Task: {_quoted(trace.first.text)}")
    for turn in trace.whole:
        lines += [f"Reasoning: {_quoted(turn.note)}"] * bool(turn.note)
        lines += [f"Action: {turn.action}", f"Result: {_quoted(turn.observation.text)}"]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return json.dumps(clip(text, _TURN_TEXT), ensure_ascii=False)
