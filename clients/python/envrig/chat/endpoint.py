"""One model at one endpoint."""

import asyncio
import contextlib
import logging
import random
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import openai

from envrig.chat import adjustments, completions_api, refusals, responses_api
from envrig.chat.context import estimate_tokens
from envrig.chat.faults import ContextOverflow, EndpointUnavailable, RequestRefused
from envrig.chat.reply import Message, Reply
from envrig.errors import Fault, summarize

log = logging.getLogger(__name__)

Api = Callable[[openai.AsyncOpenAI, Message], Awaitable[Any]]
"""Sends a request for a chat completion, and gives the completion as JSON data."""

_ABOUT_THE_REQUEST = (400, 413, 422)
_CUT_OFF = re.compile(r"length|max_\w*tokens|context_window", re.IGNORECASE)
# Gemini ends a call that its model botched with "function_call_filter", which is no fault.
_FAILED = re.compile(
    r"error|fail|abort|cancel|timeout|insufficient|content.filter|refusal|safety|sensitive"
    r"|recitation|prohibited|blocklist|spii|guardrail",
    re.IGNORECASE,
)
# OpenAI's models from before reasoning refuse to be asked for it, and gain nothing by Responses.
_WITHOUT_REASONING = re.compile(r"(ft:)?(chat)?gpt-[34]|.*-chat")


class Endpoint:
    """Calls a model and counts its tokens. Any failure to get an answer is a "policy" fault.

    The client's own retries cover 429, 5xx and lost connections for some seconds. A quota that
    outlasts them is waited for as many times again.
    """

    def __init__(
        self,
        client: openai.AsyncOpenAI,
        model: str,
        sampling: Mapping[str, Any],
        api: Api | None = None,
    ) -> None:
        self.tokens = 0
        self.cut_off = 0
        """How many replies were stopped at a limit on their length."""
        self._client = client
        self._model = model
        self._sampling = sampling
        self._api = api
        self._adjustments: list[adjustments.Adjustment] = []
        self._prefers_responses = False
        self._has_warned_of_shortening = False

    async def answer(self, messages: list[Message], **fields: Any) -> Reply:
        """Raises RequestRefused, EndpointUnavailable, or a Fault of this reply alone."""
        request = {"model": self._model, "messages": messages, **fields, **self._sampling}
        with self._as_faults():
            completion = await self._send(request)
        reply = self._read(completion)
        counted = (completion.get("usage") or {}).get("total_tokens")
        self.tokens += counted or estimate_tokens(f"{messages}{fields}{reply.message}")
        self.cut_off += reply.cut_off
        if reply.cut_off and self.cut_off == 1:
            log.warning("a reply of %s was cut off at its limit; raise max_tokens", self._model)
        return reply

    def warn_of_shortening(self, refusal: Fault) -> None:
        """Says once, for all conversations, that the model no longer sees all of one."""
        if not self._has_warned_of_shortening:
            log.warning("a chat is shortened, since %s", refusal.message)
        self._has_warned_of_shortening = True

    async def _send(self, original: Message) -> Any:
        waits = 0
        while True:
            request, made, api = original, list(self._adjustments), self._api_for(original)
            for adjustment in made:
                request = adjustment.apply(request)
            try:
                return await api(self._client, request)
            except openai.RateLimitError as error:
                seconds = refusals.quota_wait(str(error.body), error.response.headers)
                if seconds is None or waits >= self._client.max_retries:
                    raise
                # Rollouts that were refused together should not return together.
                await asyncio.sleep(max(seconds, 2**waits - 1) * random.uniform(1, 1.1))
                waits += 1
            except openai.APIStatusError as error:
                if not self._adapt(str(error.body), request, made, api):
                    raise

    def _api_for(self, request: Message) -> Api:
        if self._api:
            return self._api
        at_openai = f".{self._client.base_url.host}".endswith(".api.openai.com")
        reasons = self._prefers_responses or (
            at_openai and not _WITHOUT_REASONING.match(self._model)
        )
        if reasons and responses_api.can_take(request):
            return responses_api.complete
        return completions_api.complete

    def _adapt(
        self, error: str, request: Message, made: list[adjustments.Adjustment], api: Api
    ) -> bool:
        """Changes later requests as the error asks. False if it asks for nothing new."""
        if refusals.is_overflow(error):
            return False
        if "/responses" in error and self._sampling.get("reasoning_effort", "none") != "none":
            self._prefers_responses = True
            return self._api_for(request) is not api
        adjustment = adjustments.wanted(error, request, made)
        if adjustment and adjustment not in self._adjustments:
            self._adjustments.append(adjustment)
            if adjustment.warning:
                log.warning("%s %s", self._model, adjustment.warning)
        return adjustment is not None

    def _read(self, completion: Any) -> Reply:
        body = completion[0] if isinstance(completion, list) and completion else completion
        choices = body.get("choices") if isinstance(body, dict) else None
        choice = choices[0] if isinstance(choices, list) and choices else None
        for holder in (body, choice):
            if isinstance(holder, dict) and (error := holder.get("error")):
                code = error.get("code") if isinstance(error, dict) else None
                raise self._failure(code if isinstance(code, int) else 400, error)
        choice = choice if isinstance(choice, dict) else {}
        if _FAILED.search(reason := str(choice.get("finish_reason"))):
            raise self._fault(f"ended its reply with {reason!r}", Fault)
        if not isinstance(message := choice.get("message"), dict):
            raise self._fault("did not answer with a chat completion")
        return Reply.of(message, cut_off=bool(_CUT_OFF.search(reason)))

    @contextlib.contextmanager
    def _as_faults(self) -> Iterator[None]:
        try:
            yield
        except openai.APIConnectionError as error:
            raise self._fault(f"cannot be reached: {error}") from None
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, error.body or error.message) from None
        except (openai.APIError, KeyError, ValueError) as error:
            raise self._fault(f"failed: {summarize(error)[:400]}") from None

    def _failure(self, status: int, body: Any) -> Fault:
        kind: type[Fault] = RequestRefused if status in _ABOUT_THE_REQUEST else EndpointUnavailable
        # Most 429s speak of tokens and limits. Only a request that can never fit is an overflow.
        may_overflow = status != 429 or "too large" in str(body)
        if status == 413 or (may_overflow and refusals.is_overflow(str(body))):
            kind = ContextOverflow
        return self._fault(f"failed with {status}: {refusals.explanation(body)[:400]}", kind)

    def _fault(self, problem: str, kind: type[Fault] = EndpointUnavailable) -> Fault:
        """It names the endpoint, without any password that its URL holds."""
        return kind("policy", f"{self._client.base_url.copy_with(userinfo=b'')} {problem}")
