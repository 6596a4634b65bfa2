"""A task's `task.toml`, with the names and defaults of Harbor's schema 1.4."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

SCHEMA = (1, 4)
NetworkMode = Literal["no-network", "public", "allowlist"]
_MIB = {"K": 1 / 1024, "M": 1, "G": 1024}


class Section(BaseModel):
    """Harbor ignores keys that it does not know. Here they are kept, to be asked about."""

    model_config = ConfigDict(extra="allow")


class Healthcheck(Section):
    """A command that succeeds once the container is ready."""

    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class McpServer(Section):
    """A server of tools: a command in the agent's container, or a URL that it can reach."""

    name: str
    transport: Literal["sse", "streamable-http", "http", "stdio"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = "command" if self.transport == "stdio" else "url"
        if not getattr(self, needed):
            raise ValueError(f"{self.transport} needs a {needed}")
        return self


class EnvironmentSection(Section):
    """The agent's container, or the verifier's own."""

    docker_image: str | None = None
    build_timeout_sec: float = 600
    os: Annotated[str, BeforeValidator(lambda name: str(name).lower())] = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: Any = None
    network_mode: NetworkMode = "public"
    allowed_hosts: list[str] | None = None
    mcp_servers: list[McpServer] = []
    skills_dir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    workdir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_older_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = dict(given)
        for old in ("memory", "storage"):
            if isinstance(size := keys.pop(old, None), str):
                if not (match := re.fullmatch(r"([\d.]+)([KMG])", size.strip().upper())):
                    raise ValueError(f"{old} must be a size such as 2G or 512M")
                keys.setdefault(f"{old}_mb", int(float(match[1]) * _MIB[match[2]]))
        if (allowed := keys.pop("allow_internet", None)) is not None:
            keys.setdefault("network_mode", "public" if allowed else "no-network")
        return keys


class Phase(Section):
    """What the agent's turn and the verifier's both have."""

    user: str | int | None = None
    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] | None = None


class AgentSection(Phase):
    """The agent's turn."""

    timeout_sec: float | None = None


class VerifierSection(Phase):
    """The run of the tests."""

    timeout_sec: float = 600
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentSection | None = None
    collect: list[Any] = []

    @property
    def is_separate(self) -> bool:
        if self.environment_mode:
            return self.environment_mode == "separate"
        return self.environment is not None

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError("a shared verifier cannot have an environment of its own")
        return self


class SolutionSection(Section):
    """The run of `solve.sh`."""

    env: dict[str, str] = {}


class Artifact(Section):
    """A path that a separate verifier gets from the agent's container."""

    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class StepConfig(Section):
    """One of a task's several steps. Its files are in `steps/NAME`."""

    name: Annotated[str, Field(pattern=r"^[^/.][^/]*$")]
    agent: AgentSection = AgentSection()
    verifier: VerifierSection = VerifierSection()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []


class TaskConfig(Section):
    """The whole file."""

    schema_version: str = Field("1.4", validation_alias=AliasChoices("schema_version", "version"))
    task: Any = None
    source: str | None = None
    metadata: dict[str, Any] = {}
    environment: EnvironmentSection = EnvironmentSection()
    agent: AgentSection = AgentSection()
    verifier: VerifierSection = VerifierSection()
    solution: SolutionSection = SolutionSection()
    artifacts: list[Artifact] = []
    steps: list[StepConfig] | None = None
    multi_step_reward_strategy: Literal["mean", "final"] | None = None

    def newer_keys(self) -> list[str]:
        """The unknown keys of a later schema, which may ask for anything."""
        if tuple(map(int, re.findall(r"\d+", self.schema_version)[:2])) <= SCHEMA:
            return []
        sections: list[Section | None] = [self.environment]
        parts: list[TaskConfig | StepConfig] = [self, *(self.steps or ())]
        for part in parts:
            sections += part, part.agent, part.verifier, part.verifier.environment
        return [key for section in sections if section for key in section.model_extra or ()]
