"""What the operator lets tasks use, and why a task that needs more is not served."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from envrig_adapters.harbor.config import Artifact, EnvironmentSection, NetworkMode, Phase
from envrig_adapters.harbor.tasks import ContainerSpec, HarborTask, UnservedTask

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
# With no network such a script goes on, and gives every agent a 0.
_DOWNLOAD = re.compile(
    rb"^[^#\n]*\b(apt(-get)?( -\S+)* (update|install)|apk add|(pip3?|npm|dnf|yum) install|npm ci"
    rb"|uvx|uv (add|sync)|(curl|wget|git clone)\b.*https://(?!localhost|127\.))",
    re.MULTILINE,
)
_ALLOW_NETWORK = "pass --option network=true"


@dataclass(frozen=True)
class Permissions:
    """`variables` names those of the server's that a task may ask for."""

    network: bool
    variables: Sequence[str]

    def resolve(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Fills in each value that is `${NAME}` or `${NAME:-default}`."""
        return {name: self._value(value) for name, value in variables.items()}

    def has_network(self, settings: EnvironmentSection, phase: Phase) -> bool:
        return self.network and _mode(settings, phase) == "public"

    def require_enough_for(self, task: HarborTask) -> None:
        """Raises UnservedTask, with every reason."""
        config, own = task.config, task.verifier_container
        containers = [task.agent_container, *filter(None, [own])]
        self.resolve(config.verifier.env | config.solution.env)
        for container in containers:
            self.resolve(container.settings.env)
        reasons = [
            *(f"it sets {key}, of a later schema" for key in config.newer_keys()),
            *(reason for container in containers for reason in _container_lacks(container)),
            *_verifier_lacks(task),
            *self._network_lacks(task),
        ]
        if reasons:
            raise UnservedTask("; ".join(dict.fromkeys(reasons)))

    def _value(self, value: str) -> str:
        if not (match := _TEMPLATE.fullmatch(value)):
            return value
        name, default = match.groups()
        if name in self.variables and name in os.environ:
            return os.environ[name]
        if default is None:
            fix = "set it" if name in self.variables else f"pass --option variables={name}"
            raise UnservedTask(f"it needs the variable {name}; {fix}")
        return default

    def _network_lacks(self, task: HarborTask) -> Iterator[str]:
        config, own = task.config, task.verifier_container
        agents = _mode(config.environment, config.agent)
        verifiers = _mode(own.settings if own else config.environment, config.verifier)
        script = task.tests / "test.sh"
        if "allowlist" in (agents, verifiers):
            yield "it needs a list of allowed hosts"
        elif self.network:
            if not own and agents != verifiers:
                yield "its container's network changes for the tests"
        # An environment is public unless it says otherwise, so only a phase's word is a need.
        elif "public" in (config.agent.network_mode, config.verifier.network_mode):
            yield f"it asks for the network; {_ALLOW_NETWORK}"
        elif verifiers == "public" and script.is_file() and _DOWNLOAD.search(script.read_bytes()):
            yield f"its test.sh downloads things; {_ALLOW_NETWORK}"


def _mode(settings: EnvironmentSection, phase: Phase) -> NetworkMode:
    return phase.network_mode or settings.network_mode


def _container_lacks(container: ContainerSpec) -> Iterator[str]:
    settings = container.settings
    needs = {
        "Docker Compose": (container.folder / "docker-compose.yaml").exists(),
        "a GPU or a TPU": settings.gpus or settings.tpu,
        f"a container of {settings.os}": settings.os != "linux",
        "MCP servers": settings.mcp_servers,
        "an agent that loads skills": settings.skills_dir,
    }
    yield from (f"it needs {what}" for what, is_needed in needs.items() if is_needed)
    if not (settings.docker_image or container.has_dockerfile):
        yield f"it has neither a docker_image nor {container.folder.name}/Dockerfile"


def _verifier_lacks(task: HarborTask) -> Iterator[str]:
    own = task.verifier_container
    if not ((own and own.folder == task.tests) or (task.tests / "test.sh").is_file()):
        yield "it has no tests/test.sh"
    if task.config.verifier.collect:
        yield "it has `collect` commands"
    if any(task.folder.glob(".harborignore")) or any(task.tests.rglob(".harborignore")):
        yield "it has a .harborignore"
    if own and not all(map(_is_plain, task.config.artifacts)):
        yield "one of its artifacts is more than an absolute path"


def _is_plain(artifact: Artifact) -> bool:
    path = PurePosixPath(artifact.source)
    is_path = path.is_absolute() and bool(path.name) and ".." not in path.parts
    return is_path and not artifact.exclude and artifact.service in (None, "main")
