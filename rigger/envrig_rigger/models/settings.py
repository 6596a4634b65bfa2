"""How to call a model."""

from dataclasses import dataclass, field
from typing import Any

# A policy's name begins with this if it is a command. No module's name has a space.
AGENT = "agent "
AGENT_SECONDS = 1800.0
# The size of a model's context, for those who fill a prompt with episodes and were not told it.
USUAL_CONTEXT_TOKENS = 32_000


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Where a model is, and how to call it."""

    base_url: str | None = None
    api_key_variable: str = "OPENAI_API_KEY"
    """Left at this default, it stands for the usual variable of the model's provider."""
    sampling: dict[str, Any] = field(default_factory=dict)
    retries: int = 5
    timeout: float = 600.0
    token_budget: int | None = None


@dataclass(frozen=True, kw_only=True)
class ChatSettings:
    """A model's settings, and how a conversation with it is laid out."""

    model: ModelSettings = field(default_factory=ModelSettings)
    prompt: str = ""
    skill: str = ""
    """The body of a skill file, which comes with each task."""
    plain_text: bool = False
    context_tokens: int | None = None
    """None leaves the limit to the endpoint."""
