"""Reads a record of OpenAI's or Anthropic's messages, with a task and a reward."""

import json
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from envrig import Action
from envrig_rigger.logs.episode import LoggedEpisode, LoggedStep

MESSAGE_KEYS = ("messages", "traj", "trajectory")


def _either(*names: str | AliasPath, **more: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **more)


class Block(BaseModel):
    """A part of a message's content. Pictures and reasoning have no `text`."""

    type: str = "text"
    text: str | None = None
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


def text_of(content: Any) -> str:
    """Content is text or a list of parts. Some logs keep a tool's result as the JSON it was."""
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        return "\n".join(str(part["text"]) for part in content if part.get("text"))
    return json.dumps(content, ensure_ascii=False)


class _Call(BaseModel, coerce_numbers_to_str=True):
    """A call of a tool, in a message or among a task's reference actions."""

    id: str | None = None
    name: str = _either(AliasPath("function", "name"), "name")
    arguments: Any = _either(AliasPath("function", "arguments"), "arguments", "kwargs", default={})


class _Message(BaseModel, coerce_numbers_to_str=True):
    """A message of either provider, or an item of OpenAI's Responses, which may have no role."""

    role: str | None = None
    type: str | None = None
    name: str | None = None
    arguments: Any = None
    content: Any = _either("content", "output", default=None)
    tool_calls: list[_Call] | None = None
    function_call: _Call | None = None
    tool_call_id: str | None = _either("tool_call_id", "call_id", "id", default=None)

    @property
    def blocks(self) -> list[Block]:
        parts = self.content if isinstance(self.content, list) else []
        return [Block.model_validate(part) for part in parts if isinstance(part, dict)]

    def tell(self, episode: LoggedEpisode) -> None:
        text = text_of(self.content)
        if self.type == "function_call":
            episode.agent_says("", [(self.tool_call_id, self.name or "", self.arguments)])
        elif self.role == "assistant":
            listed = self.tool_calls or ([self.function_call] if self.function_call else [])
            calls = [(call.id, call.name, call.arguments) for call in listed]
            calls += [(b.id, b.name, b.input) for b in self.blocks if b.type == "tool_use"]
            episode.agent_says(text, calls)
        elif self.role in ("tool", "function") or self.type == "function_call_output":
            episode.tool_answers(self.tool_call_id, text)
        elif self.role in ("system", "developer"):
            episode.system += f"\n{text}"
        elif self.role == "user":
            for block in (block for block in self.blocks if block.type == "tool_result"):
                episode.tool_answers(
                    block.tool_use_id, text_of(block.content), bool(block.is_error)
                )
            episode.user_says(text)
        elif self.type != "reasoning":
            raise ValueError(f"a message has the unknown role {self.role!r}")


class ChatRecord(BaseModel, coerce_numbers_to_str=True):
    """One episode. `actions` and `outputs` are where tau-bench keeps what its task needs."""

    task: str = _either("task_id", "task_name", "task")
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    reward: FiniteFloat = _either("reward", AliasPath("reward_info", "reward"), "score", "success")
    messages: list[_Message] = _either(*MESSAGE_KEYS, min_length=1)
    system: Any = None
    actions: list[_Call] | None = _either(AliasPath("info", "task", "actions"), default=None)
    outputs: list[str] = _either(AliasPath("info", "task", "outputs"), default=[])

    def episode(self, place: str) -> LoggedEpisode:
        """Raises ValueError."""
        episode = LoggedEpisode(place, self.task, self.seed or 0, self.reward)
        episode.system = text_of(self.system)
        for message in self.messages:
            message.tell(episode)
        if self.actions is not None:
            calls = (Action(call.name, dict(call.arguments)) for call in self.actions)
            said = [LoggedStep(None, " ".join(self.outputs))] if self.outputs else []
            episode.reference = [*map(LoggedStep, calls), *said]
        return episode
