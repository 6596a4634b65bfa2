"""Finds the tasks in a folder, and reads each."""

import itertools
import re
import statistics
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from envrig_adapters.harbor.config import (
    EnvironmentSection,
    Phase,
    StepConfig,
    TaskConfig,
    VerifierSection,
)

P = TypeVar("P", bound=Phase)
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*|", re.IGNORECASE)


class UnservedTask(Exception):
    """Says why a task cannot be run."""


@dataclass(frozen=True)
class ContainerSpec:
    """A container's settings, and the folder that its image is built from."""

    settings: EnvironmentSection
    folder: Path
    dockerfile: str = "Dockerfile"

    @property
    def has_dockerfile(self) -> bool:
        return (self.folder / self.dockerfile).is_file()


@dataclass(frozen=True)
class TaskStep:
    """An instruction with its tests. Most tasks have one.

    Attributes:
        config: The step's settings, with the task's where it has none.
        tests: The folders that are merged into /tests, in this order.
        verifier_container: None if the tests run on the agent's files.
        files: What is added to the working folder when the step begins.
    """

    config: StepConfig
    instruction: str
    tests: list[Path]
    verifier_container: ContainerSpec | None
    solution: Path
    files: Path | None = None

    @property
    def has_solution(self) -> bool:
        return (self.solution / "solve.sh").is_file()

    @property
    def image_holds_tests(self) -> bool:
        return bool(self.verifier_container and self.verifier_container.folder in self.tests)

    def may_go_on(self, rewards: Mapping[str, float]) -> bool:
        least = self.config.min_reward
        floors = least if isinstance(least, dict) else {} if least is None else {"reward": least}
        return all(name in rewards and rewards[name] >= floor for name, floor in floors.items())


@dataclass(frozen=True)
class HarborTask:
    """One task's folder."""

    folder: Path
    config: TaskConfig
    steps: list[TaskStep]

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
        steps = [_step(folder, config, step) for step in config.steps or ()]
        return cls(folder, config, steps or [_step(folder, config, None)])

    @property
    def instruction(self) -> str:
        return self.steps[0].instruction

    @property
    def has_solution(self) -> bool:
        return all(step.has_solution for step in self.steps)

    @property
    def tags(self) -> list[str]:
        values = (self.config.metadata.get(key) for key in ("category", "difficulty", "tags"))
        flat = (x for value in values for x in (value if isinstance(value, list) else [value]))
        return list(dict.fromkeys(tag for tag in flat if tag and isinstance(tag, str)))

    @property
    def agent_container(self) -> ContainerSpec:
        return ContainerSpec(self.config.environment, self.folder / "environment")

    def combined(self, earned: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """The task's rewards, from those of each step that was judged."""
        if self.config.multi_step_reward_strategy == "final":
            return dict(earned[-1])
        # After a step with no rewards the rest count as 0, or breaking the tests would pay.
        counted = [*earned, *[{}] * (0 if earned[-1] else len(self.steps) - len(earned))]
        names = dict.fromkeys(name for step in counted for name in step)
        return {name: statistics.fmean(step.get(name, 0) for step in counted) for name in names}


def _step(root: Path, task: TaskConfig, given: StepConfig | None) -> TaskStep:
    folder, own = (root / "steps" / given.name, given) if given else (root, StepConfig(name="main"))
    verifier = _merged(task.verifier, own.verifier)
    verifier.env = task.verifier.env | own.verifier.env
    if own.verifier.environment or own.verifier.environment_mode:
        verifier.environment_mode = "separate" if own.verifier.is_separate else "shared"
    config = own.model_copy(update={"agent": _merged(task.agent, own.agent), "verifier": verifier})
    config.artifacts = [*task.artifacts, *own.artifacts]
    tests = {root / "tests": task.verifier} | ({folder / "tests": own.verifier} if given else {})
    agents = ContainerSpec(task.environment, root / "environment")
    # A canary marks the file for those who clean training data. It is not for the agent.
    lines = text_of(folder / "instruction.md").split("\n")
    rest = itertools.dropwhile(lambda line: _CANARY.fullmatch(line.strip()), lines)
    return TaskStep(
        config,
        instruction="\n".join(rest),
        tests=list(tests),
        verifier_container=_verifier_container(verifier, tests, agents),
        solution=(folder if (folder / "solution").is_dir() else root) / "solution",
        files=folder / "workdir" if given and (folder / "workdir").is_dir() else None,
    )


def _merged(task: P, step: P) -> P:
    return task.model_copy(update={key: getattr(step, key) for key in step.model_fields_set})


def _verifier_container(
    verifier: VerifierSection, tests: Mapping[Path, VerifierSection], agents: ContainerSpec
) -> ContainerSpec | None:
    """An image that is named for the tests, or built from their folder, holds them already."""
    if not verifier.is_separate:
        return None
    settings = verifier.environment or agents.settings
    for folder, section in reversed(list(tests.items())):
        image = section.environment and section.environment.docker_image
        if image or (folder / "Dockerfile").is_file():
            return ContainerSpec(settings.model_copy(update={"docker_image": image}), folder)
    image = agents.settings.docker_image
    return ContainerSpec(settings.model_copy(update={"docker_image": image}), agents.folder)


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
