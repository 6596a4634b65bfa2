"""OpenAI's SDK, for OpenAI itself and for every server, gateway and trainer that imitates it."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import openai

from envrig.chat import adjustments, refusals, responses_api
from envrig.chat.api import Api
from envrig.chat.faults import EndpointUnavailable
from envrig.chat.reply import Message, Reply
from envrig.errors import summarize

log = logging.getLogger(__name__)

_STANDARD_FIELDS = (
    *("model", "messages", "tools", "tool_choice", "response_format"),
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "frequency_penalty"),
)
# Gateways pass on the finish reasons of the providers behind them.
_CUT_OFF = re.compile(r"length|max_\w*tokens|context_window", re.IGNORECASE)
# Gemini ends a call that its model botched with "function_call_filter", which is no fault.
_FAILED = re.compile(
    r"error|fail|abort|cancel|timeout|insufficient|content.filter|refusal|safety|sensitive"
    r"|recitation|prohibited|blocklist|spii|guardrail",
    re.IGNORECASE,
)
# OpenAI's models from before reasoning refuse to be asked for it, and gain nothing by Responses.
_WITHOUT_REASONING = re.compile(r"(ft:)?(chat)?gpt-[34]|.*-chat")


class OpenAIApi(Api):
    """Chat Completions, or Responses where a model needs that to reason with tools."""

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._client = client
        super().__init__(str(client.base_url), client.max_retries)
        self._adjustments: list[adjustments.Adjustment] = []
        self._prefers_responses = False

    async def complete(self, request: Message) -> tuple[Reply, int | None]:
        with self._as_faults():
            return self._read(await self._send(request))

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        with self._as_faults():
            response = await self._client.embeddings.create(
                model=model, input=list(texts), encoding_format="float"
            )
        if len(rows := getattr(response, "data", None) or []) != len(texts):
            raise self._unexpected("embeddings")
        return [row.embedding for row in rows]

    async def close(self) -> None:
        await self._client.close()

    async def _send(self, original: Message) -> Any:
        """Sends the request again for as long as a refusal asks for a new change to it."""
        while True:
            request, made = original, list(self._adjustments)
            for adjustment in made:
                request = adjustment.apply(request)
            by_responses = self._needs_responses(original)
            send = responses_api.complete if by_responses else _complete_chat
            try:
                return await send(self._client, request)
            except openai.APIStatusError as error:
                words = str(error.body)
                if error.status_code == 429 or refusals.is_overflow(words):
                    raise
                if "/responses" in words and original.get("reasoning_effort", "none") != "none":
                    self._prefers_responses = True
                    if by_responses or not self._needs_responses(original):
                        raise
                elif not (wanted := adjustments.wanted(words, request, made)):
                    raise
                elif wanted not in self._adjustments:
                    self._adjustments.append(wanted)
                    if wanted.warning:
                        log.warning("%s %s", request["model"], wanted.warning)

    def _needs_responses(self, request: Message) -> bool:
        at_openai = f".{self._client.base_url.host}".endswith(".api.openai.com")
        reasons = at_openai and not _WITHOUT_REASONING.match(request["model"])
        return (reasons or self._prefers_responses) and responses_api.can_take(request)

    def _read(self, completion: Any) -> tuple[Reply, int | None]:
        body = completion[0] if isinstance(completion, list) and completion else completion
        choices = body.get("choices") if isinstance(body, dict) else None
        choice = choices[0] if isinstance(choices, list) and choices else None
        self._raise_any_error_in(body)
        self._raise_any_error_in(choice)
        choice = choice if isinstance(choice, dict) else {}
        if _FAILED.search(reason := str(choice.get("finish_reason"))):
            raise self._ended_with(reason)
        if not isinstance(message := choice.get("message"), dict):
            raise self._unexpected("a chat completion")
        reply = Reply.of(message, cut_off=bool(_CUT_OFF.search(reason)))
        return reply, (body.get("usage") or {}).get("total_tokens")

    @contextlib.contextmanager
    def _as_faults(self) -> Iterator[None]:
        try:
            yield
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None
        except openai.APIStatusError as error:
            body = error.body or error.message
            raise self._failure(error.status_code, body, error.response.headers) from None
        except (openai.APIError, ValueError) as error:
            raise self.fault(f"failed: {summarize(error)[:400]}", EndpointUnavailable) from None


async def _complete_chat(client: openai.AsyncOpenAI, request: Message) -> Any:
    # A trainer's client may replace `create`, and read the standard fields from its arguments.
    standard = {key: value for key, value in request.items() if key in _STANDARD_FIELDS}
    others = {key: value for key, value in request.items() if key not in standard}
    create: Any = client.chat.completions.create
    completion = await create(**standard, **({"extra_body": others} if others else {}))
    if isinstance(completion, openai.BaseModel):
        return completion.model_dump(exclude_unset=True, warnings=False)
    return completion
