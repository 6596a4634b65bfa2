"""What the loop gives a designer, and what it expects in return."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from envrig import Action, EnvironmentInfo
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.options import RigOptions
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.repair.usage import Usage
from envrig_rigger.steering import LoopSteering
from envrig_rigger.write.aim import Aim

_TASKS_SAMPLED = 24


@dataclass(frozen=True)
class Evidence:
    """What a driver has learned from all the tasks. It does not change while a loop runs."""

    weaknesses: Sequence[Weakness] = ()
    """The diagnosis, the most costly first."""
    observed: Sequence[TaskRecord] = ()
    """Tasks whose bare rollouts are known."""
    finished: Sequence[TaskRecord] = ()
    """Tasks whose variants have their results, the oldest first."""


@dataclass(frozen=True)
class FullBrief:
    """All that a built-in designer is given. A plug-in gets the public `Brief` in its place."""

    info: EnvironmentInfo
    options: RigOptions
    record: TaskRecord
    """The task at hand, with every candidate tried on it so far."""
    evidence: Evidence
    steering: LoopSteering = field(default_factory=LoopSteering)
    aim: Aim | None = None
    """What `--weakness` means to the `search` designer."""

    @property
    def solution(self) -> list[Action]:
        """The actions of the task's solution, if it has one."""
        return self.record.solution.actions if self.record.solution else []

    @property
    def likeliest_weakness(self) -> str:
        """What a harness is taken to be aimed at, if its author does not say."""
        return next((weakness.name for weakness in self.evidence.weaknesses), "wastes-steps")

    @property
    def kinds(self) -> ActionKinds:
        return self.usage.kinds

    @functools.cached_property
    def usage(self) -> Usage:
        return Usage([*self.other_tasks[-_TASKS_SAMPLED:], self.record], self.info.tools)

    @property
    def other_tasks(self) -> list[TaskRecord]:
        """The observed tasks but this one."""
        return [other for other in self.evidence.observed if other.task != self.record.task]


class DesignerFailure(Exception):
    """The designer failed on this task. The message says how."""


class CandidateDesigner(ABC):
    """A designer as the loop sees it. The public `Designer` is wrapped in one of these."""

    needs_rollouts = True
    """If false, the live driver also asks it to ease tasks that the agent has not played."""

    def prepare(self, info: EnvironmentInfo) -> None:  # noqa: B027
        """Is called before any rollout is spent. Raises SetupError if it cannot do as asked."""

    @abstractmethod
    async def propose(self, brief: FullBrief) -> Candidate | None:
        """The next candidate to try, or None if it has no further idea."""

    def record_group(self, record: TaskRecord, group: HarnessedVariant, band: Band) -> None:  # noqa: B027
        """Live only: learns how a group of the trainer's did under one of the task's candidates."""

    def staleness(self, record: TaskRecord) -> float:
        """Live only: how far other tasks' groups have outdated this task's last candidate.

        Above 0, `propose` is asked again. It may then answer with that same candidate.
        """
        return 0

    async def explain(self, weakness: Weakness, info: EnvironmentInfo) -> str:
        """The weakness's cause, in words."""
        return ""

    async def aclose(self) -> None:  # noqa: B027
        """Frees what it holds."""
