"""A model as the rigger's settings describe it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from envrig.chat.api import Api
from envrig.chat.endpoint import Endpoint
from envrig.chat.faults import EndpointUnavailable
from envrig.chat.reply import Message, Reply
from envrig_rigger.models.providers import url_and_key
from envrig_rigger.models.settings import ModelSettings

if TYPE_CHECKING:
    from envrig.chat.openai_api import OpenAIApi


class ModelClient(Endpoint):
    """An endpoint with a connection of its own, and a budget of tokens."""

    def __init__(self, name: str, settings: ModelSettings, provider: str = "openai") -> None:
        super().__init__(_connect(provider, name, settings), name, settings.sampling)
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

    async def close(self) -> None:
        await self._api.close()


class Embedder(ModelClient):
    """A model of embeddings, at an OpenAI-compatible endpoint."""

    _api: "OpenAIApi"

    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name, settings, "openai")

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._api.embed(self._model, texts)


def _connect(provider: str, model: str, settings: ModelSettings) -> Api:
    """Each SDK takes about a second to import, so only the named one is."""
    url, key = url_and_key(provider, model, settings)
    if provider == "anthropic":
        from envrig_rigger.models.anthropic_api import AnthropicApi

        return AnthropicApi(url, key, settings)
    if provider == "gemini":
        from envrig_rigger.models.gemini_api import GeminiApi

        return GeminiApi(url, key, settings)
    import openai

    from envrig.chat.clients import OPENAI_KEY_VARIABLE, AsyncOtherProvider
    from envrig.chat.openai_api import OpenAIApi

    has_openais_key = settings.api_key_variable == OPENAI_KEY_VARIABLE
    client = (openai.AsyncOpenAI if has_openais_key else AsyncOtherProvider)(
        base_url=url, api_key=key, max_retries=settings.retries, timeout=settings.timeout
    )
    return OpenAIApi(client)
