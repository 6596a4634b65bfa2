"""The `search` designer, which needs no model."""

from abc import ABC, abstractmethod
from dataclasses import replace

from envrig import EnvironmentInfo
from envrig_rigger.observe.band import Band
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.write.aim import Aim, aim
from envrig_rigger.write.base import CandidateDesigner, FullBrief
from envrig_rigger.write.remedies.family import Family

# A candidate counts this many times as much if its weakness is known to lose rollouts.
_COSTLY_WEAKNESS_WEIGHT = 2

Offer = tuple[Family, Candidate]
"""A candidate with its `prospect` filled in, and the family that it is from."""


class DifficultySearch(ABC):
    """A way to find the difficulty at which a remedy puts a task within the band.

    `needs_rollouts`, `record_group` and `staleness` are those of `CandidateDesigner`.
    """

    needs_rollouts = True

    @abstractmethod
    def offers(self, brief: FullBrief) -> list[Offer]:
        """The candidates that are worth trying next."""

    def record_choice(self, task: str, offer: Offer) -> None:  # noqa: B027
        """Learns which offer the designer proposed."""

    def record_group(self, record: TaskRecord, group: HarnessedVariant, band: Band) -> None:  # noqa: B027
        """Learns how a group of the trainer's did."""

    def staleness(self, record: TaskRecord) -> float:
        return 0


class SearchDesigner(CandidateDesigner):
    """Proposes the best of the candidates that its search offers.

    `weakness` is in the user's words. If it cannot be aimed at, `prepare` says so.
    """

    def __init__(self, search: DifficultySearch, weakness: str | None = None) -> None:
        self.needs_rollouts = search.needs_rollouts
        self._search = search
        self._weakness = weakness
        self._aim: Aim | None = None

    def prepare(self, info: EnvironmentInfo) -> None:
        self._aim = aim(self._weakness, info) if self._weakness else None

    async def propose(self, brief: FullBrief) -> Candidate | None:
        if not (offers := self._search.offers(replace(brief, aim=self._aim))):
            return None
        weights = {w.name: _COSTLY_WEAKNESS_WEIGHT for w in brief.evidence.weaknesses if w.cost}
        best = max(offers, key=lambda offer: offer[1].prospect * weights.get(offer[1].weakness, 1))
        self._search.record_choice(brief.record.task, best)
        return best[1]

    def record_group(self, record: TaskRecord, group: HarnessedVariant, band: Band) -> None:
        self._search.record_group(record, group, band)

    def staleness(self, record: TaskRecord) -> float:
        return self._search.staleness(record)
