"""One attempt at a task, step by step: an agent's, or that of the task's own solution."""

import dataclasses
import math
import time
from typing import Self

from envrig_adapters.harbor.containers import ContainerGroup, Host, NotReadyError, await_health
from envrig_adapters.harbor.tasks import HarborTask, TaskStep
from envrig_adapters.harbor.transfers import upload
from envrig_adapters.harbor.verifier import Verifier
from envrig_adapters.sandbox import CommandResult

HOUR = 3600.0


class Trial:
    """It begins at the first step.

    Attributes:
        number: That of the current step, from 0.
        agents: The container, as the agent's user.
        seconds_left: Of the step's time for the agent's commands.
    """

    def __init__(self, task: HarborTask, host: Host) -> None:
        self.task, self.number = task, 0
        self._host = host
        phases = [phase for s in task.steps for phase in (s.config.agent, s.config.verifier)]
        self._group = ContainerGroup(host, task.agent_container, phases)
        try:
            self._begin_step()
            self.verifier = Verifier(task, host, self._group)
        except BaseException:
            self.close()
            raise

    @property
    def step(self) -> TaskStep:
        return self.task.steps[self.number]

    @property
    def has_next_step(self) -> bool:
        return self.number + 1 < len(self.task.steps)

    def next_step(self) -> None:
        self.verifier.hide_tests()
        self.number += 1
        self._begin_step()

    def restart_clock(self) -> None:
        self.seconds_left = self.step.config.agent.timeout_sec or math.inf

    def shell(self, command: str, most_seconds: float) -> CommandResult:
        # Only the commands' time counts. A trainer that samples slowly must not change a score.
        seconds, began = min(most_seconds, self.seconds_left), time.monotonic()
        limits = dataclasses.replace(self.agents.limits, seconds=round(seconds, 1))
        result = self.agents.lasting_shell(command, limits)
        self.seconds_left -= time.monotonic() - began
        return result

    def apply_solution(self) -> None:
        """Runs the current step's `solve.sh`, with the network that an agent has."""
        agent = self.step.config.agent
        upload(self.agents, self.step.solution, "/solution", "solve.sh")
        variables = self._host.permissions.resolve(self.task.config.solution.env)
        solver = self.agents.acting_as(
            agent.user, {"DEBIAN_FRONTEND": "noninteractive"} | variables
        )
        limits = dataclasses.replace(solver.limits, seconds=agent.timeout_sec or HOUR)
        solver.shell("/solution/solve.sh", limits)

    def close(self) -> None:
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _begin_step(self) -> None:
        step = self.step
        self.agents = agents = self._group.main.acting_as(step.config.agent.user)
        if step.files:
            upload(agents, step.files, agents.folder, "setup.sh")
        if step.files and (step.files / "setup.sh").is_file():
            limits = dataclasses.replace(agents.limits, seconds=HOUR)
            if not (result := agents.shell('bash "$PWD/setup.sh"', limits)).ok:
                problem = f"the setup.sh of the step {step.config.name} failed"
                raise NotReadyError(f"{problem}: {result.text[-500:]}")
        await_health(agents, step.config.healthcheck)
        self._group.enter(step.config.agent)
        self.restart_clock()
