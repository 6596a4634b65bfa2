"""One model at one endpoint."""

import asyncio
import logging
import random
from collections.abc import Mapping
from typing import Any

from envrig.chat.api import Api
from envrig.chat.context import estimate_tokens
from envrig.chat.faults import EndpointUnavailable, RateLimited
from envrig.chat.reply import Message, Reply
from envrig.errors import Fault, summarize

log = logging.getLogger(__name__)


class Endpoint:
    """Calls a model and counts its tokens. Any failure to get an answer is a "policy" fault.

    The SDK's own retries cover 429, 5xx and lost connections for some seconds. A quota that
    outlasts them is waited for as many times again.
    """

    def __init__(self, api: Api, model: str, sampling: Mapping[str, Any]) -> None:
        self.tokens = 0
        self.cut_off = 0
        """How many replies were stopped at a limit on their length."""
        self._api = api
        self._model = model
        self._sampling = sampling
        self._has_warned_of_shortening = False

    async def answer(self, messages: list[Message], **fields: Any) -> Reply:
        """Raises RequestRefused, EndpointUnavailable, or a Fault of this reply alone."""
        request = {"model": self._model, "messages": messages, **fields, **self._sampling}
        reply, tokens = await self._send(request)
        self.tokens += tokens or estimate_tokens(f"{messages}{fields}{reply.message}")
        self.cut_off += reply.cut_off
        if reply.cut_off and self.cut_off == 1:
            log.warning("a reply of %s was cut off at its limit; raise max_tokens", self._model)
        return reply

    def warn_of_shortening(self, refusal: Fault) -> None:
        """Says once, for all conversations, that the model no longer sees all of one."""
        if not self._has_warned_of_shortening:
            log.warning("a chat is shortened, since %s", refusal.message)
        self._has_warned_of_shortening = True

    async def _send(self, request: Message) -> tuple[Reply, int | None]:
        waits = 0
        while True:
            try:
                return await self._api.complete(request)
            except RateLimited as limited:
                if waits >= self._api.retries:
                    raise
                # Rollouts that were refused together should not return together.
                await asyncio.sleep(max(limited.seconds, 2**waits - 1) * random.uniform(1, 1.1))
                waits += 1
            # A reply is not in the API's format, or the SDK does not take a sampling field.
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                problem = f"failed: {summarize(error)[:400]}"
                raise self._api.fault(problem, EndpointUnavailable) from None
