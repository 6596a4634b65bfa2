"""Finds the tasks in a folder, and reads each."""

import itertools
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from envrig_adapters.harbor.config import EnvironmentSection, TaskConfig

_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*|", re.IGNORECASE)


class UnservedTask(Exception):
    """Says why a task cannot be run."""


@dataclass(frozen=True)
class ContainerSpec:
    """A container's settings, and the folder that its image is built from."""

    settings: EnvironmentSection
    folder: Path

    @property
    def has_dockerfile(self) -> bool:
        return (self.folder / "Dockerfile").is_file()


@dataclass(frozen=True)
class HarborTask:
    """One task's folder."""

    folder: Path
    config: TaskConfig
    instruction: str

    @classmethod
    def read(cls, folder: Path) -> "HarborTask":
        try:
            config = TaskConfig.model_validate(tomllib.loads(text_of(folder / "task.toml")))
        except tomllib.TOMLDecodeError as error:
            raise UnservedTask(f"task.toml is not TOML: {error}") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise UnservedTask(f"task.toml has a wrong {place}: {first['msg']}") from None
        if config.steps:
            raise UnservedTask("it has several steps")
        # A canary marks the file for those who clean training data. It is not for the agent.
        lines = text_of(folder / "instruction.md").split("\n")
        rest = itertools.dropwhile(lambda line: _CANARY.fullmatch(line.strip()), lines)
        return cls(folder, config, "\n".join(rest))

    @property
    def tests(self) -> Path:
        return self.folder / "tests"

    @property
    def solution(self) -> Path:
        return self.folder / "solution"

    @property
    def tags(self) -> list[str]:
        values = (self.config.metadata.get(key) for key in ("category", "difficulty", "tags"))
        flat = (x for value in values for x in (value if isinstance(value, list) else [value]))
        return list(dict.fromkeys(tag for tag in flat if tag and isinstance(tag, str)))

    @property
    def agent_container(self) -> ContainerSpec:
        return ContainerSpec(self.config.environment, self.folder / "environment")

    @property
    def verifier_container(self) -> ContainerSpec | None:
        """None if the tests run in the agent's. An image made from `tests` holds them already."""
        verifier, agents = self.config.verifier, self.agent_container
        if not verifier.is_separate:
            return None
        if verifier.environment and verifier.environment.docker_image:
            return ContainerSpec(verifier.environment, self.tests)
        is_built = (self.tests / "Dockerfile").is_file()
        image = None if is_built else agents.settings.docker_image
        settings = verifier.environment or agents.settings
        return ContainerSpec(
            settings.model_copy(update={"docker_image": image}),
            self.tests if is_built else agents.folder,
        )


def task_folders(root: Path) -> Iterator[Path]:
    """At any depth, but not within a task, whose files may be anything."""
    if (root / "task.toml").is_file():
        yield root
        return
    for child in sorted(root.iterdir()):
        if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
            yield from task_folders(child)


def text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnservedTask(f"cannot read {file.name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UnservedTask(f"{file.name} is not UTF-8; save it so") from None
