"""Clients of OpenAI's SDK for the endpoints of other providers.

The SDK adds an organisation, a project and custom headers from OpenAI's environment variables to
every request. Those may be secrets, and belong only where OpenAI's own key goes.
"""

from typing import Any

import openai

OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"


class _OwnHeadersOnly:
    """Leaves out the headers that the library takes from OpenAI's variables."""

    @property
    def default_headers(self: Any) -> dict[str, Any]:
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
            "Authorization": f"Bearer {self.api_key}",
        }


class OtherProvider(_OwnHeadersOnly, openai.OpenAI):
    """`openai.OpenAI`, for an endpoint that has a key of its own."""


class AsyncOtherProvider(_OwnHeadersOnly, openai.AsyncOpenAI):
    """`openai.AsyncOpenAI`, for an endpoint that has a key of its own."""
