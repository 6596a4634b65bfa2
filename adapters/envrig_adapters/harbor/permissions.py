"""What the operator lets tasks use, and why a task that needs more is not served."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from envrig_adapters.harbor import compose
from envrig_adapters.harbor.config import AgentSection, Artifact, EnvironmentSection, Phase
from envrig_adapters.harbor.tasks import ContainerSpec, HarborTask, TaskStep, UnservedTask

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_WITHIN_TEXT = re.compile(r"\$\$|\$\{(\w+)(?::?-([^}]*))?\}|\$([^\W\d]\w*)")


@dataclass(frozen=True)
class Permissions:
    """The operator's options.

    Attributes:
        network: The agent may have the network.
        task_network: The task's own code may have it: its start, its services and its tests.
        variables: Those of the server's that a task may ask for.
    """

    network: bool = False
    task_network: bool = True
    variables: Sequence[str] = ()

    def resolve(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Fills in each value that is `${NAME}` or `${NAME:-default}`."""
        return {
            name: self._value(match[1], match[2]) if (match := _TEMPLATE.fullmatch(text)) else text
            for name, text in variables.items()
        }

    def fill_in(self, text: str) -> str:
        """Fills in the variables anywhere in a text, as Compose does."""
        return _WITHIN_TEXT.sub(
            lambda m: "$" if m[0] == "$$" else self._value(m[1] or m[3], m[2]), text
        )

    def has_network(self, settings: EnvironmentSection, phase: Phase) -> bool:
        is_allowed = self.network if isinstance(phase, AgentSection) else self.task_network
        return is_allowed and (phase.network_mode or settings.network_mode) == "public"

    def require_enough_for(self, task: HarborTask) -> None:
        """Raises UnservedTask, with every reason."""
        config, agents = task.config, task.agent_container
        containers = [agents, *filter(None, (step.verifier_container for step in task.steps))]
        asked = [container.settings.env for container in containers]
        for variables in [
            *asked,
            config.solution.env,
            *(s.config.verifier.env for s in task.steps),
        ]:
            self.resolve(variables)
        for server in config.environment.mcp_servers:
            self.fill_in("".join(server.headers.values()))
        compose.read_services(agents.folder, self.fill_in)
        reasons = [
            *(f"it sets {key}, of a later schema" for key in config.newer_keys()),
            *(reason for container in containers for reason in _container_lacks(container)),
            *(reason for step in task.steps for reason in _verifier_lacks(task, step)),
            *(reason for step in task.steps for reason in self._network_lacks(task, step)),
        ]
        if reasons:
            raise UnservedTask("; ".join(dict.fromkeys(reasons)))

    def _value(self, name: str, default: str | None) -> str:
        if name in self.variables and name in os.environ:
            return os.environ[name]
        if default is None:
            fix = "set it" if name in self.variables else f"pass --option variables={name}"
            raise UnservedTask(f"it needs the variable {name}; {fix}")
        return default

    def _network_lacks(self, task: HarborTask, step: TaskStep) -> Iterator[str]:
        agent, verifier = step.config.agent, step.config.verifier
        tests_container = step.verifier_container or task.agent_container
        parts = task.config.environment, tests_container.settings, agent, verifier
        if any(part.network_mode == "allowlist" for part in parts):
            yield "it needs a list of allowed hosts"
        # An environment is public unless it says otherwise, so only a phase's word is a need.
        if agent.network_mode == "public" and not self.network:
            yield "its agent needs the network; pass --option network=true"
        if verifier.network_mode == "public" and not self.task_network:
            yield "its tests need the network, which task_network=false forbids"


def _container_lacks(container: ContainerSpec) -> Iterator[str]:
    settings = container.settings
    needs = {
        "a GPU or a TPU": settings.gpus or settings.tpu,
        f"a container of {settings.os}": settings.os != "linux",
        "MCP; pip install '.[mcp]'": settings.mcp_servers and not importlib.util.find_spec("mcp"),
    }
    yield from (f"it needs {what}" for what, is_needed in needs.items() if is_needed)
    if not (settings.docker_image or container.has_dockerfile):
        yield f"it has neither a docker_image nor {container.folder.name}/Dockerfile"


def _verifier_lacks(task: HarborTask, step: TaskStep) -> Iterator[str]:
    if not (step.image_holds_tests or any((folder / "test.sh").is_file() for folder in step.tests)):
        yield f"it has no {step.tests[-1].relative_to(task.folder)}/test.sh"
    if step.config.verifier.collect:
        yield "it has `collect` commands"
    within_tests = (file for folder in step.tests for file in folder.rglob(".harborignore"))
    if any(task.folder.glob(".harborignore")) or any(within_tests):
        yield "it has a .harborignore"
    if step.verifier_container and not all(map(_is_plain, step.config.artifacts)):
        yield "one of its artifacts is more than an absolute path"
    if step.verifier_container and any((folder / compose.FILE).exists() for folder in step.tests):
        yield f"its tests have a {compose.FILE}"


def _is_plain(artifact: Artifact) -> bool:
    path = PurePosixPath(artifact.source)
    is_path = path.is_absolute() and bool(path.name) and ".." not in path.parts
    return is_path and not artifact.exclude and artifact.service in (None, compose.MAIN)
