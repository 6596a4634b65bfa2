"""The providers that a `PROVIDER:MODEL` value can name."""

import os
from dataclasses import dataclass

from envrig import SetupError
from envrig_common.plugins import is_python_file
from envrig_rigger.models.settings import ModelSettings


@dataclass(frozen=True)
class Provider:
    """Where a provider's own API is, and the variables that its own SDK reads."""

    url: str
    key_variables: tuple[str, ...]
    url_variable: str


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "anthropic": Provider(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
    ),
}
MODEL_FORMS = [f"{provider}:MODEL" for provider in PROVIDERS]


def names_model(spec: str) -> bool:
    """A capital tells a class of the user's module, as in `gemini:Player`, from a model."""
    provider, _, name = spec.partition(":")
    is_class = provider != "openai" and name.isidentifier() and name[0].isupper()
    return provider in PROVIDERS and bool(name) and not is_class


def names_class(spec: str) -> bool:
    return is_python_file(spec) or (":" in spec and spec.removesuffix(":") not in PROVIDERS)


def url_and_key(provider: str, model: str, settings: ModelSettings) -> tuple[str, str]:
    """Raises SetupError. OpenAI's key and URL apply to no other provider."""
    usual = PROVIDERS[provider]
    url = settings.base_url or os.environ.get(usual.url_variable)
    is_chosen = settings.api_key_variable != ModelSettings.api_key_variable
    variables = (settings.api_key_variable,) if is_chosen else usual.key_variables
    key = next(filter(None, map(os.environ.get, variables)), None)
    if not (key or url):
        own = f"{usual.url_variable} for an endpoint of your own"
        raise SetupError(
            f"{provider}:{model} has no endpoint to call; set {variables[-1]}, or {own}"
        )
    url = url or usual.url
    if not url.startswith(("http://", "https://")):
        raise SetupError(f"the endpoint {url!r} must begin with http:// or https://")
    return url, key or "unused"
