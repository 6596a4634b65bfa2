"""The client for a model that a benchmark calls itself, such as a judge."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import openai


def model_client(url: str, key_variable: str, seconds: float) -> "openai.OpenAI":
    """OpenAI's organisation, project and custom headers go only to OpenAI, with OpenAI's key."""
    import openai

    from envrig.chat.clients import OPENAI_KEY_VARIABLE, OtherProvider

    is_openai = key_variable == OPENAI_KEY_VARIABLE and _is_openais(url)
    key = os.environ.get(key_variable) or "none"
    client = openai.OpenAI if is_openai else OtherProvider
    return client(base_url=url, api_key=key, timeout=seconds)


def _is_openais(url: str) -> bool:
    is_gateway = url.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    return is_gateway or f".{urlsplit(url).hostname}".endswith(".api.openai.com")
