"""What a designer is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from envrig import Action, EnvironmentInfo
from envrig_rigger.band import Band
from envrig_rigger.cases import LAYER_KINDS, Candidate, Case
from envrig_rigger.diagnosis.weaknesses import Weakness


@dataclass(frozen=True, kw_only=True)
class Brief:
    info: EnvironmentInfo
    band: Band
    case: Case
    """The task at hand, with every candidate tried on it so far."""
    solution: Sequence[Action] = ()
    """The expert's, if the task is too hard and the policy has none of its own."""
    weaknesses: Sequence[Weakness] = ()
    observed: Sequence[Case] = ()
    finished: Sequence[Case] = ()
    allow: Collection[str] = LAYER_KINDS
    target: str | None = None
    """The weakness that the user named, in the user's words."""


class NoProposal(Exception):
    """The designer failed on this task. The message says how."""


class Designer(ABC):
    needs_rollouts = True
    """In training, if false, it is also asked to ease tasks that the agent has not played."""

    @abstractmethod
    async def propose(self, brief: Brief) -> Candidate | None:
        """The next candidate to try, or None if it has no further idea."""

    def take_note(self, case: Case, band: Band) -> None:  # noqa: B027
        """In training: hears how a group went. The case has that one trial."""

    def drift(self, case: Case) -> float:
        """In training: how far other tasks' groups have outdated the case's last candidate.

        Above 0, `propose` is asked again. It may then answer with that same candidate.
        """
        return 0

    async def explain(self, weakness: Weakness, info: EnvironmentInfo) -> str:
        """The weakness's cause, in words."""
        return ""

    async def aclose(self) -> None:  # noqa: B027
        """Frees what it holds."""
