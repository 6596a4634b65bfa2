"""What the loop gives a designer, and what it expects in return."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from envrig import Action, EnvironmentInfo
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.options import RigOptions
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.repair.usage import Usage

_TASKS_SAMPLED = 24


@dataclass(frozen=True)
class FullBrief:
    """One task, and what is known from the others. A plug-in gets the public `Brief` instead."""

    info: EnvironmentInfo
    options: RigOptions
    record: TaskRecord
    """The task at hand, with every candidate tried on it so far."""
    weaknesses: Sequence[Weakness] = ()
    """The diagnosis, the most costly first."""
    observed: Sequence[TaskRecord] = ()
    """Tasks whose bare rollouts are known, the latest last."""

    @property
    def solution(self) -> list[Action]:
        """The actions of the task's solution, if it has one."""
        return self.record.solution.actions if self.record.solution else []

    @property
    def likeliest_weakness(self) -> str:
        """What a harness is taken to be aimed at, if its author does not say."""
        return next((weakness.name for weakness in self.weaknesses), "wastes-steps")

    @functools.cached_property
    def usage(self) -> Usage:
        return Usage([*self.other_tasks, self.record], self.info.tools)

    @property
    def other_tasks(self) -> list[TaskRecord]:
        """The latest observed tasks but this one."""
        return [other for other in self.observed if other.task != self.record.task][
            -_TASKS_SAMPLED:
        ]


class DesignerFailure(Exception):
    """The designer failed. The message says how."""


class CandidateDesigner(ABC):
    """Writes harnesses for one task at a time, in place of the loop's own ladders."""

    @abstractmethod
    async def propose(self, brief: FullBrief) -> Candidate | None:
        """The next candidate to try, or None if it has no further idea."""
