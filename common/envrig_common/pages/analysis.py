"""What the dashboard asks of the rigger's diagnosis. The server may not import the rigger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.proofs import Proof


@dataclass(frozen=True)
class DiagnosedWeakness:
    """One weakness of some episodes."""

    name: str
    habit: str
    """It tells apart the weaknesses of one name, however they are worded."""
    description: str
    steps_at_fault: Mapping[int, int]
    """For each episode that shows it, by its place among those given, a step or else 0."""
    proofs: Sequence[Proof]


class Analyst(Protocol):
    """Reads episodes that have a verdict."""

    def weaknesses(
        self, bare: Sequence[admin.Trajectory], replays: Sequence[admin.Trajectory]
    ) -> list[DiagnosedWeakness]:
        """The most costly first. A repair that is among the passing `replays` is proven."""

    def lesson(self, group: Sequence[admin.Trajectory]) -> str:
        """What the winners did that the losers did not. Empty unless there are both."""

    def winner_and_loser(self, group: Sequence[admin.Trajectory]) -> list[int]:
        """Of a mixed group, the places of the two that show its lesson best."""
