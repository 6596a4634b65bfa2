"""A model as the rigger's settings describe it."""

from collections.abc import Sequence
from typing import Any, Self

import openai

from envrig.chat import anthropic_api
from envrig.chat.clients import OPENAI_KEY_VARIABLE, AsyncOtherProvider
from envrig.chat.context import CHARACTERS_PER_TOKEN, estimate_tokens
from envrig.chat.endpoint import Endpoint
from envrig.chat.reply import Message, Reply
from envrig_rigger.models.faults import EndpointUnavailable
from envrig_rigger.models.providers import url_and_key
from envrig_rigger.models.settings import ModelSettings

__all__ = ["CHARACTERS_PER_TOKEN", "Message", "ModelClient", "estimate_tokens"]


class ModelClient(Endpoint):
    """An endpoint with a connection of its own, and a budget of tokens."""

    def __init__(self, name: str, settings: ModelSettings, provider: str = "openai") -> None:
        url, key = url_and_key(provider, name, settings)
        has_openais_key = provider == "openai" and settings.api_key_variable == OPENAI_KEY_VARIABLE
        client = (openai.AsyncOpenAI if has_openais_key else AsyncOtherProvider)(
            base_url=url, api_key=key, max_retries=settings.retries, timeout=settings.timeout
        )
        api = anthropic_api.complete if provider == "anthropic" else None
        super().__init__(client, name, settings.sampling, api)
        self._budget = settings.token_budget

    @classmethod
    def named(cls, spec: str, settings: ModelSettings) -> Self:
        """`spec` is `PROVIDER:MODEL`."""
        provider, _, name = spec.partition(":")
        return cls(name, settings, provider)

    @property
    def exhausted(self) -> bool:
        return self._budget is not None and self.tokens >= self._budget

    async def answer(self, messages: list[Message], **fields: Any) -> Reply:
        if self.exhausted:
            raise EndpointUnavailable("policy", f"the token budget of {self._budget} is spent")
        return await super().answer(messages, **fields)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        with self._as_faults():
            response = await self._client.embeddings.create(
                model=self._model, input=list(texts), encoding_format="float"
            )
        if len(rows := getattr(response, "data", None) or []) != len(texts):
            raise self._fault("did not answer with embeddings")
        return [row.embedding for row in rows]

    async def close(self) -> None:
        await self._client.close()
