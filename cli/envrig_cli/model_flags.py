"""The flags that say how a policy plays, and how its model is called."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from envrig import SetupError
from envrig_cli.flags import Group, flag, pairs
from envrig_rigger.lessons import skill_file
from envrig_rigger.models.settings import (
    AGENT,
    AGENT_SECONDS,
    USUAL_CONTEXT_TOKENS,
    ChatSettings,
    ModelSettings,
)

Concurrency = Annotated[int, flag("concurrency", "Rollouts at once.", "N", min=1)]
MaxSteps = Annotated[
    int | None, flag("max-steps", "Stop and verify after this many steps.", "N", min=1)
]


@dataclass(frozen=True)
class Playing(Group):
    """The flags that choose who plays: a policy, or an agent's command."""

    policy: Annotated[
        str | None,
        flag(
            "policy",
            "random, expert, file.py:Class, or openai:, anthropic: or gemini:MODEL.",
            "POLICY",
        ),
    ] = None
    agent: Annotated[
        str | None,
        flag(
            "agent",
            "In place of --policy: claude-code, codex, opencode, mini-swe-agent, or an MCP agent.",
            "COMMAND",
        ),
    ] = None
    agent_timeout: Annotated[
        float, flag("agent-timeout", "How long that command may take.", "SECONDS", min=0.1)
    ] = AGENT_SECONDS

    def spec(self, max_steps: int | None) -> str | None:
        if self.agent and self.policy:
            raise SetupError("pass either --policy or --agent")
        if self.agent and max_steps:
            raise SetupError("--max-steps cannot stop an --agent; give a Contract `max_steps`")
        return f"{AGENT}{self.agent}" if self.agent else self.policy


@dataclass(frozen=True)
class PolicyModel(Group):
    """The flags for the model of a policy."""

    base_url: Annotated[
        str | None, flag("base-url", "The model's endpoint. [default: the provider's]", "URL")
    ] = None
    api_key_variable: Annotated[
        str,
        flag("api-key-variable", "The key's variable, if not the provider's usual one.", "NAME"),
    ] = ModelSettings.api_key_variable
    prompt: Annotated[Path | None, flag("prompt", "Text to begin the system prompt.", "FILE")] = (
        None
    )
    skill: Annotated[
        Path | None, flag("skill", "A SKILL.md, or its folder, to give with each task.", "FILE")
    ] = None
    sampling: Annotated[
        list[str] | None, flag("sampling", "A field of each request: temperature=0.7.", "KEY=VALUE")
    ] = None
    plain_text: Annotated[bool, flag("plain-text", "For a model without tool calls.")] = False
    context_tokens: Annotated[
        int | None,
        flag(
            "context-tokens", "Drop old turns past this size. [default: once refused]", "N", min=256
        ),
    ] = None
    token_budget: Annotated[
        int | None, flag("token-budget", "Stop once the policy has spent this many.", "N", min=1)
    ] = None
    retries: Annotated[
        int, flag("retries", "Retries of a model call, on 429, 5xx or no answer.", "N", min=0)
    ] = ModelSettings.retries

    def settings(self) -> ChatSettings:
        model = ModelSettings(
            base_url=self.base_url,
            api_key_variable=self.api_key_variable,
            sampling={key: _value(text) for key, text in pairs("sampling", self.sampling).items()},
            retries=self.retries,
            token_budget=self.token_budget,
        )
        return ChatSettings(
            model=model,
            prompt=_read(self.prompt),
            skill=_read_skill(self.skill) if self.skill else "",
            plain_text=self.plain_text,
            context_tokens=self.context_tokens,
        )


@dataclass(frozen=True)
class DesignerModel(Group):
    """The flags for the model of a designer."""

    guidance: Annotated[
        Path | None, flag("guidance", "Your advice to a model designer.", "FILE")
    ] = None
    designer_base_url: Annotated[
        str | None, flag("designer-base-url", "As --base-url, for the designer.", "URL")
    ] = None
    designer_api_key_variable: Annotated[
        str,
        flag("designer-api-key-variable", "As --api-key-variable, for the designer.", "NAME"),
    ] = ModelSettings.api_key_variable
    designer_sampling: Annotated[
        list[str] | None, flag("designer-sampling", "As --sampling, for the designer.", "KEY=VALUE")
    ] = None
    designer_context_tokens: Annotated[
        int, flag("designer-context-tokens", "The size of the designer's context.", "N", min=256)
    ] = USUAL_CONTEXT_TOKENS

    def settings(self, retries: int) -> ChatSettings:
        return PolicyModel(
            base_url=self.designer_base_url,
            api_key_variable=self.designer_api_key_variable,
            prompt=self.guidance,
            sampling=self.designer_sampling,
            context_tokens=self.designer_context_tokens,
            retries=retries,
        ).settings()


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _read_skill(path: Path) -> str:
    file = path / skill_file.NAME if path.is_dir() else path
    try:
        return skill_file.body_of(_read(file))
    except ValueError as error:
        raise SetupError(f"cannot read {file}: {error}") from None


def _read(prompt: Path | None) -> str:
    if prompt is None:
        return ""
    try:
        content = prompt.read_bytes()
        # Windows tools write UTF-16, with a mark that says so.
        marked = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        return content.decode("utf-16" if marked else "utf-8-sig").replace("\r\n", "\n").strip()
    except OSError as error:
        raise SetupError(f"cannot read {prompt}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"cannot read {prompt}: it is not UTF-8 text") from None
