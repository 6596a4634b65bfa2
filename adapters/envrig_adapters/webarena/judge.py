"""The model that WebArena's evaluators ask about free-form answers."""

from typing import Any

from envrig.chat.refusals import is_overflow
from envrig.chat.reply import Reply
from envrig_adapters.shared.model_clients import model_client

_SECONDS = 60
_NOT_FINISHED = ("error", "abort", "length")


class Refused(Exception):
    """The judge is there, but will not take this request."""


class Judge:
    """Carries the evaluators' requests to the user's endpoint and model."""

    def __init__(self, url: str, model: str, key_variable: str) -> None:
        self.model = model
        self._client = model_client(url, key_variable, _SECONDS)
        # Models that reason take none of the evaluators' settings, and say so one at a time.
        self._refused_fields: set[str] = set()

    def __call__(
        self, messages: list[Any], temperature: float, max_tokens: int, top_p: float, **_: object
    ) -> str:
        settings = {"temperature": temperature, "max_tokens": max_tokens, "top_p": top_p}
        choice = self._ask(messages, settings)
        if choice.finish_reason == "length":
            # The evaluators' limit leaves no room for reasoning.
            choice = self._ask(messages, {"temperature": temperature, "top_p": top_p})
        if choice.finish_reason in _NOT_FINISHED:
            raise ConnectionError(f"the judge ended its reply with {choice.finish_reason!r}")
        return Reply.of(choice.message.model_dump(warnings=False), cut_off=False).content

    def _ask(self, messages: list[Any], settings: dict[str, Any]) -> Any:
        import openai

        fields = {key: value for key, value in settings.items() if key not in self._refused_fields}
        try:
            reply = self._client.chat.completions.create(
                model=self.model, messages=messages, **fields
            )
        except openai.BadRequestError as error:
            named = {key for key in fields if key in str(error.body)}
            if not named or is_overflow(str(error.body)):
                raise Refused(f"the judge refuses: {error.body}") from None
            self._refused_fields |= named
            return self._ask(messages, settings)
        except openai.APIError as error:
            raise ConnectionError(f"the judge does not answer: {error}") from None
        if not getattr(reply, "choices", None):
            raise ConnectionError(f"the judge does not answer: {str(reply)[:400]}")
        return reply.choices[0]
