"""The environment that serves Harbor's tasks."""

import dataclasses
import logging
import math
import time
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig_adapters.harbor.containers import Containers, Engine, Images
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.harbor.splits import with_splits
from envrig_adapters.harbor.tasks import HarborTask, UnservedTask, task_folders
from envrig_adapters.harbor.transfers import upload
from envrig_adapters.harbor.verifier import NoRewardError, Verifier
from envrig_adapters.sandbox import runtime_need
from envrig_adapters.sandbox.lasting import LastingContainer
from envrig_adapters.shared.needs import require
from envrig_adapters.shared.splits import TEST_PERCENT, Percent
from envrig_server import Environment, tool

_log = logging.getLogger(__name__)
_HOUR = 3600.0


class Harbor(Environment):
    """Do the task in a Linux container, with the tool `shell`. Then submit.

    Each command has a new shell. Files last, and so does a process that you start with `&`.
    """

    # Each build, command and test has a limit of its own, which is to be met first.
    timeout = 6 * _HOUR
    max_episodes = 16

    folder: ClassVar[Path]
    _tasks: ClassVar[dict[str, HarborTask]]
    _containers: ClassVar[Containers]

    def __init__(
        self,
        network: bool = False,
        test_percent: Percent = TEST_PERCENT,
        reward: str = "reward",
        pass_score: float = 1,
        max_steps: PositiveInt = 100,
        command_seconds: PositiveFloat = 600,
    ) -> None:
        # What is sent out cannot be taken back.
        self.replay = "never" if network else "outcome"
        self.max_steps = max_steps
        self._test_percent = test_percent
        self._reward, self._pass_score = reward, pass_score
        self._command_seconds = command_seconds
        self._container: LastingContainer | None = None

    @classmethod
    def setup(
        cls,
        runtime: Engine = "podman",
        network: bool = False,
        variables: list[str] | None = None,
        build: bool = False,
        memory_mib: PositiveInt = 4096,
    ) -> None:
        permissions = Permissions(network, variables or [])
        cls._tasks = _servable_tasks(cls.folder, permissions)
        require([runtime_need(runtime)])
        cls._containers = Containers(Images(runtime, build), permissions, memory_mib)

    def tasks(self) -> list[Task]:
        return with_splits(self._tasks, self._test_percent)

    def reset(self, task: Task, seed: int) -> str:
        self._task = own = self._tasks[task.id]
        agent = own.config.agent
        self._container = self._containers.start(own.agent_container, agent, with_files=True)
        self._verifier = Verifier(own, self._containers, self._container)
        self._agent = self._container.acting_as(agent.user)
        self.after_stage()
        return own.instruction

    def after_stage(self) -> None:
        self._seconds_left = self._task.config.agent.timeout_sec or math.inf

    @tool
    def shell(self, command: str) -> Outcome:
        """Run a Bash command, and see what it prints."""
        # Only the commands' time counts. A trainer that samples slowly must not change a score.
        seconds, began = min(self._command_seconds, self._seconds_left), time.monotonic()
        limits = dataclasses.replace(self._agent.limits, seconds=round(seconds, 1))
        result = self._agent.shell(command, limits)
        self._seconds_left -= time.monotonic() - began
        return Outcome(result.text, truncated=self._seconds_left <= 0)

    @tool
    def submit(self) -> Outcome:
        """Say that the task is done. This ends the episode."""
        return Outcome("Submitted.", terminated=True)

    def verify(self) -> Verdict:
        rewards = self._verifier.rewards()
        if self._reward not in rewards and len(rewards) != 1:
            problem = f"the rewards {sorted(rewards)} have no {self._reward!r}"
            raise NoRewardError(f"{problem}; name one with --option reward=NAME")
        score = rewards.get(self._reward, next(iter(rewards.values())))
        return Verdict(score >= self._pass_score, score, {"rewards": rewards})

    def apply_reference(self) -> bool:
        config, folder = self._task.config, self._task.solution
        if not (folder / "solve.sh").is_file():
            return False
        upload(self._agent, folder, "/solution", "solve.sh")
        variables = self._containers.permissions.resolve(config.solution.env)
        solver = self._agent.acting_as(
            config.agent.user, {"DEBIAN_FRONTEND": "noninteractive"} | variables
        )
        seconds = config.agent.timeout_sec or _HOUR
        solver.shell("/solution/solve.sh", dataclasses.replace(solver.limits, seconds=seconds))
        return True

    def close(self) -> None:
        if self._container is not None:
            self._container.close()


def _servable_tasks(root: Path, permissions: Permissions) -> dict[str, HarborTask]:
    """By their paths from the root. Warns of the others, with the reason for each."""
    if not root.is_dir():
        raise SetupError(f"there is no folder {root}")
    tasks, reasons = {}, []
    for folder in task_folders(root):
        name = folder.name if folder == root else folder.relative_to(root).as_posix()
        try:
            permissions.require_enough_for(task := HarborTask.read(folder))
            tasks[name] = task
        except UnservedTask as reason:
            reasons.append(f"\n  {name}: {reason}")
    if not tasks:
        raise SetupError(f"{root} has no task to serve:{''.join(reasons) or ' no task.toml'}")
    if reasons:
        _log.warning("these tasks of %s are not served:%s", root, "".join(reasons))
    return tasks
