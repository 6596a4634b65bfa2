"""The environment that serves Harbor's tasks."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from envrig import Action, Observation, Outcome, SetupError, Task, Tool, Verdict
from envrig_adapters.harbor.containers import Host, NotReadyError
from envrig_adapters.harbor.images import Engine, Images
from envrig_adapters.harbor.judge import BrokenTestsError, Judge, Judgement
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.harbor.solutions import solution_commands
from envrig_adapters.harbor.splits import with_splits
from envrig_adapters.harbor.tasks import HarborTask, UnservedTask, task_folders
from envrig_adapters.harbor.trial import HOUR, Trial
from envrig_adapters.harbor.verifier import Rewards
from envrig_adapters.sandbox import runtime_need
from envrig_adapters.shared.needs import require
from envrig_adapters.shared.splits import TEST_PERCENT, Percent
from envrig_server import Environment, tool

if TYPE_CHECKING:
    from envrig_adapters.harbor.mcp_servers import McpServers

_log = logging.getLogger(__name__)
# What `timeout` gives for a command that it stops.
_STOPPED = 124
_SKILLS = 'for file in "$1"/*/SKILL.md; do if [ -f "$file" ]; then echo "$file"; fi; done'


class Harbor(Environment):
    """Do the task in a Linux container, with the tool `shell`. Then submit.

    The shell keeps its directory and variables. A process that you start with `&` goes on.
    """

    # Each build, command and test has a limit of its own, which is to be met first.
    timeout = 6 * HOUR
    max_episodes = 16
    replay = "outcome"

    folder: ClassVar[Path]
    _tasks: ClassVar[dict[str, HarborTask]]
    _judges: ClassVar[dict[str, Judge]]
    _host: ClassVar[Host]

    def __init__(
        self,
        test_percent: Percent = TEST_PERCENT,
        reward: str = "reward",
        pass_score: float = 1,
        max_steps: PositiveInt = 100,
        command_seconds: PositiveFloat = 600,
    ) -> None:
        """Takes the options of an episode.

        Args:
            test_percent: The share of the tasks that is held out. If the folder holds one named
                `train`, its folders are the splits instead.
            reward: Which of several rewards is the score. If none is named `reward`, the least
                counts, provided that the task's solution passes by that.
            pass_score: The least score that is a success.
            max_steps: The step limit of an episode.
            command_seconds: The time limit of each of the agent's commands.
        """
        self.max_steps = max_steps
        self._test_percent = test_percent
        self._reward, self._pass_score = reward, pass_score
        self._command_seconds = command_seconds
        self._open: Trial | None = None
        self._mcp: McpServers | None = None
        self._judgements: list[Judgement] = []
        self._is_reference = False

    @classmethod
    def setup(
        cls,
        runtime: Engine = "podman",
        network: bool = False,
        task_network: bool = True,
        variables: list[str] | None = None,
        protect_tests: bool = True,
        reward: str = "reward",
        build: bool = False,
        memory_mib: PositiveInt = 4096,
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            runtime: The container engine.
            network: Whether the agent may have the network.
            task_network: Whether the task's start, its services' start and its tests may have the
                network. Building an image uses it in any case.
            variables: The server's environment variables that a task may ask for, as `${NAME}`.
            protect_tests: With false, the tests trust the agent's container, as in Harbor.
            reward: As in `__init__`.
            build: Builds a task's Dockerfile even if the task names a `docker_image`.
            memory_mib: The memory limit of a service, and of a task that gives none.
        """
        permissions = Permissions(network, task_network, variables or [])
        cls._tasks = servable_tasks(cls.folder, permissions)
        require([runtime_need(runtime)])
        cls._host = host = Host(Images(runtime, build), permissions, memory_mib)
        cls._judges = {
            name: Judge(t, host, reward, protect_tests) for name, t in cls._tasks.items()
        }

    def tasks(self) -> list[Task]:
        return with_splits(self._tasks, self._test_percent)

    def tools(self) -> list[Tool]:
        tasks = [self._open.task] if self._open else self._tasks.values()
        has_servers = any(task.config.environment.mcp_servers for task in tasks)
        declared: Any = super().tools()
        return [each for each in declared if has_servers or each.name != "call_mcp"]

    def reset(self, task: Task, seed: int) -> str:
        own, self._judge = self._tasks[task.id], self._judges[task.id]
        self._open = self._trial = Trial(own, self._host)
        if servers := own.config.environment.mcp_servers:
            from envrig_adapters.harbor.mcp_servers import McpServers

            self._mcp = McpServers(servers, self._host.permissions, self._command_seconds)
        return "\n".join([own.instruction, *self._equipment()])

    def after_stage(self) -> None:
        self._trial.restart_clock()

    @tool
    def shell(self, command: str) -> Outcome:
        """Run a Bash command, and see what it prints."""
        result = self._trial.shell(command, self._command_seconds)
        text, data = result.text, {"exit_code": _STOPPED if result.stopped else result.status}
        is_over = self._trial.seconds_left <= 0
        if is_over and self._go_on():
            text += f"\n\nThe time for this step is up. The next:\n\n{self._trial.step.instruction}"
            is_over = False
        return Outcome(Observation(text, data=data), truncated=is_over)

    @tool
    def call_mcp(self, server: str, tool: str, arguments: dict[str, Any] = {}) -> Outcome:  # noqa: B006
        """Call one of the MCP tools that the task lists."""
        assert self._mcp
        return self._mcp.call(self._trial.agents, server, tool, arguments)

    @tool
    def submit(self) -> Outcome:
        """Say that the task is done. This ends the episode, unless the task has a further step."""
        if self._go_on():
            return Outcome(f"Submitted. The next step:\n\n{self._trial.step.instruction}")
        return Outcome("Submitted.", terminated=True)

    def verify(self) -> Verdict:
        # The steps that the agent did not reach are judged too, or stopping early would pay.
        while self._go_on():
            pass
        self._judge_step()
        steps = [judgement.rewards for judgement in self._judgements]
        rewards = self._trial.task.combined(steps)
        details: dict[str, Any] = {"rewards": rewards} | ({"steps": steps} if steps[1:] else {})
        for judgement in self._judgements:
            details |= judgement.remarks
        if not rewards or "tampered" in details:
            return Verdict(False, min([0, *rewards.values()]), details)
        score = self._score(rewards)
        return Verdict(score >= self._pass_score, score, details)

    def solution(self) -> list[Action] | None:
        calls = [Action("shell", {"command": text}) for text in solution_commands(self._trial.task)]
        return [action for call in calls for action in (call, Action("submit"))] or None

    def apply_reference(self) -> bool:
        if not self._trial.task.has_solution:
            return False
        self._is_reference = True
        self._trial.apply_solution()
        while self._go_on():
            self._trial.apply_solution()
        return True

    def close(self) -> None:
        try:
            if self._mcp:
                self._mcp.close()
        finally:
            if self._open:
                self._open.close()

    def _score(self, rewards: Rewards) -> float:
        """Where none has the name, the least counts, if the task's solution passes by that."""
        if self._reward in rewards or len(rewards) == 1:
            return rewards.get(self._reward, min(rewards.values()))
        least, number = min(rewards.values()), self._trial.number
        best = rewards if least >= self._pass_score else self._judge.solution_rewards(number)
        if self._reward != "reward" or not best or min(best.values()) < self._pass_score:
            problem = f"the rewards {sorted(rewards)} have no {self._reward!r}"
            raise BrokenTestsError(f"{problem}; name one with --option reward=NAME")
        return least

    def _equipment(self) -> Iterator[str]:
        """The lines that tell of the task's skills and MCP tools, which Harbor gives its agents."""
        agents = self._trial.agents
        if folder := self._trial.task.config.environment.skills_dir:
            yield "Your skills are in these files. Read one before you use it."
            yield agents.as_root(_SKILLS, folder)
        if self._mcp:
            yield "You can call these MCP tools with `call_mcp`:"
            yield from self._mcp.describe(agents)

    def _go_on(self) -> bool:
        """Begins the next step, if there is one and this one's rewards allow it."""
        trial = self._trial
        if not trial.has_next_step:
            return False
        rewards = self._judge_step().rewards
        if not (rewards and trial.step.may_go_on(rewards)):
            return False
        try:
            trial.next_step()
        except NotReadyError as error:
            # It may lack what the agent was to make, if the solution gets through it.
            if self._is_reference or not self._judge.solution_rewards(trial.number):
                raise
            self._judgements.append(Judgement({}, {"problem": str(error)}))
            return False
        return True

    def _judge_step(self) -> Judgement:
        if len(self._judgements) == self._trial.number:
            if self._mcp:
                self._mcp.close()
            judge = self._judge.judge_solution if self._is_reference else self._judge.judge
            self._judgements.append(judge(self._trial))
        return self._judgements[-1]


def servable_tasks(root: Path, permissions: Permissions) -> dict[str, HarborTask]:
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
