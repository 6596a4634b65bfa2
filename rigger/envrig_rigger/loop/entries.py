"""An entry for one task: what only that task can teach, such as a rare failure or a head start."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

from envrig_common.curriculum_notes import State
from envrig_common.rigger_output import RARE_TASK_WEIGHT
from envrig_rigger.loop.groups import Group
from envrig_rigger.observe.band import GROUP, Band, Tally
from envrig_rigger.records import TaskRecord, Variant

# An entry's weight is halved by this many groups in a row that were not mixed.
_DRY_GROUPS_TO_HALVE = 4


@dataclass(eq=False)
class TaskEntry:
    """A task and seed, with the variant of it that is drawn, and its latest outcomes.

    Attributes:
        variant: The bare task, or the record's last variant.
        scaffold: Its harness makes the task easier, and so must fade.
        stays: It is drawn though it is too hard, since no help has worked.
        prospect: The chance of a mixed group, until it has rollouts of its own.
        offset: How far the task's strength is from its ladder's level.
    """

    record: TaskRecord
    variant: Variant
    state: State = "trial"
    scaffold: bool = False
    stays: bool = False
    prospect: float = 0.5
    offset: float = 0
    groups: int = 0
    dry_groups: int = 0
    _successes: deque[bool] = field(default_factory=lambda: deque(maxlen=GROUP))
    _wins: deque[bool] = field(default_factory=lambda: deque(maxlen=GROUP))

    @classmethod
    def of_bare(cls, task: str, seed: int) -> "TaskEntry":
        record = TaskRecord(task, seed)
        return cls(record, record.bare)

    def with_record(self, record: TaskRecord) -> "TaskEntry":
        """For a bare task's newer rollouts. The outcomes so far go on counting."""
        return replace(self, record=record, variant=record.bare)

    @property
    def can_be_refitted(self) -> bool:
        """False for an entry adopted from another rigger, whose bare finding is not known."""
        return self.record.bare.finding != "unfinished"

    @property
    def needs_refitting(self) -> bool:
        finding = self.variant.finding
        return finding not in ("unfinished", "in-band") and not (
            self.stays and finding == "too-hard"
        )

    @property
    def harness(self) -> str:
        return self.variant.candidate.name if self.variant.candidate else ""

    @property
    def tally(self) -> Tally:
        return Tally.of(self._successes)

    def was_drawn_for(self, group: Group) -> bool:
        return (self.harness, self.record.seed) == (group.harness, group.seed)

    def add(self, group: Group, band: Band) -> None:
        """Judges the variant anew. Wins are spread evenly, since only a group's end may fit."""
        for window, (wins, losses) in (
            (self._successes, group.tally),
            (self._wins, group.by_score),
        ):
            total = wins + losses
            window.extend((n + 1) * wins // total > n * wins // total for n in range(total))
        self.groups += 1
        self.dry_groups = 0 if group.by_score.mixed else self.dry_groups + 1
        self.variant.judge(band, self.tally, Tally.of(self._wins))

    def weight(self, group_size: int) -> float:
        """The chance that its next group is mixed, by a Beta belief about its success rate.

        A success that is rare with no help counts double, as the only example of what is lacking.
        """
        if not self._wins:
            return self.prospect
        wins, losses = (count + 0.5 for count in Tally.of(self._wins))

        def all_alike(alike: float) -> float:
            return math.prod((alike + n) / (wins + losses + n) for n in range(group_size))

        is_rare = self.variant.finding == "too-hard" and (self.stays or not self.harness)
        chance = 1 - all_alike(wins) - all_alike(losses)
        return (
            chance
            * (RARE_TASK_WEIGHT if is_rare else 1)
            / (1 + self.dry_groups / _DRY_GROUPS_TO_HALVE)
        )
