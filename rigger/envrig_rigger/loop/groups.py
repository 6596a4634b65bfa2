"""A group of rollouts, and the counts that pool many groups."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import tally_by_score
from envrig_rigger.records import Finding, finding_of

# Older groups were played by a weaker agent, so counts are of about the latest 16.
_KEPT_BY_A_GROUP = 15 / 16
_MOST_FAULTS = 3


@dataclass(frozen=True)
class Group:
    """Rollouts of one task, seed and harness, faults included. `harness` is a name, or empty."""

    task: str
    seed: int
    harness: str
    traces: Sequence[Trace]
    may_recur: bool = True
    """False if the trainer chose the task itself, among so many that it will not soon again."""
    of_other_seeds: Sequence[Trace] = ()
    """Where a trainer has no groups, the task's other rollouts. Only their verdicts count."""

    @functools.cached_property
    def scored(self) -> list[Trace]:
        return [trace for trace in self.traces if trace.success is not None]

    @functools.cached_property
    def tally(self) -> Tally:
        return Tally.of(trace.success for trace in (*self.scored, *self.of_other_seeds))

    @functools.cached_property
    def by_score(self) -> Tally:
        return tally_by_score([*self.scored, *self.of_other_seeds])

    def finding(self, band: Band) -> Finding:
        return finding_of(self.tally, self.by_score, band)

    def fault(self, usual: Collection[str] | None = None) -> str:
        """Describes one of too many faults, or one of a kind that is not `usual`, if any."""
        faults = [trace for trace in self.traces if trace.fault_kind]
        are_many = len(faults) >= _MOST_FAULTS and len(faults) > len(self.scored)
        culprits = (t for t in faults if are_many or not (usual is None or t.fault_kind in usual))
        return next((f"{trace.fault_kind} fault: {trace.fault}" for trace in culprits), "")


@dataclass
class GroupCounts:
    """How the latest groups of some kind went, whatever their tasks."""

    groups: float = 0
    mixed: float = 0
    in_band: float = 0
    too_hard: float = 0
    too_easy: float = 0
    all_passed: float = 0
    success: float = 0
    """The sum of their success rates."""

    def add(self, group: Group, band: Band) -> None:
        self.age()
        finding = group.finding(band)
        self.groups += 1
        self.mixed += group.by_score.mixed
        self.in_band += finding == "in-band"
        self.too_hard += finding == "too-hard"
        self.too_easy += finding == "too-easy"
        self.all_passed += finding == "too-easy" and not group.by_score.mixed
        self.success += group.tally.rate

    def age(self) -> None:
        for count in fields(self):
            setattr(self, count.name, getattr(self, count.name) * _KEPT_BY_A_GROUP)

    def share(self, count: float, guess: float = 0, weight: float = 0.01) -> float:
        """A count as a share of the groups, with a guess that weighs as `weight` groups."""
        return (count + guess * weight) / (self.groups + weight)
