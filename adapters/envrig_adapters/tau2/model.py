"""The model that plays the customer, or that judges a task's assertions in words."""

import functools
from dataclasses import dataclass
from typing import Any

from envrig.chat.reply import Reply
from envrig_adapters.shared.model_clients import model_client

# With the client's two retries, this stays within the time that a step may take.
_SECONDS = 90
_NOT_FINISHED = ("length", "content_filter", "error", "abort")
_client = functools.cache(model_client)


class ModelFailure(Exception):
    """The customer's or the judge's model is dead, or gave nothing usable. It is a fault."""


@dataclass(frozen=True)
class EndpointModel:
    """A model behind an OpenAI-compatible endpoint."""

    role: str
    """What errors call it."""
    name: str
    url: str
    key_variable: str
    temperature: float

    def reply(self, chat: list[Any], tools: list[Any] | None = None) -> dict[str, Any]:
        """The next message of the chat, without its reasoning. Raises `ModelFailure`."""
        import openai

        offered: dict[str, Any] = {"tools": tools} if tools else {}
        client = _client(self.url, self.key_variable, _SECONDS)
        try:
            completion = client.chat.completions.create(
                model=self.name, messages=chat, temperature=self.temperature, **offered
            )
        except openai.APIError as error:
            raise ModelFailure(f"the {self.role}'s model does not answer: {error}") from None
        if not getattr(completion, "choices", None):
            raise ModelFailure(f"the {self.role}'s endpoint gave no chat completion")
        choice = completion.choices[0]
        if choice.finish_reason in _NOT_FINISHED:
            raise ModelFailure(f"the {self.role}'s reply was cut off: {choice.finish_reason}")
        if choice.message.refusal:
            raise ModelFailure(f"the {self.role}'s model refuses its part")
        # A customer's reasoning would tell the agent the hidden scenario.
        text = Reply.of(choice.message.model_dump(warnings=False), cut_off=False).content
        calls = [call.to_dict() for call in choice.message.tool_calls or ()]
        if not (text or calls):
            raise ModelFailure(f"the {self.role}'s reply is empty")
        message: dict[str, Any] = {"role": "assistant", "content": text or None}
        return message | {"tool_calls": calls} if calls else message
