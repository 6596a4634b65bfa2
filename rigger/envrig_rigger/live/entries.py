"""The live rigger's own record of a curriculum entry, and its stored form."""

import json
import math
from collections import deque
from dataclasses import dataclass, field

from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes, State
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant

# An entry keeps this many outcomes, since older ones were played by a weaker agent.
_WINDOW = 16


@dataclass(eq=False)
class LiveEntry:
    """One task's entry in the curriculum, with its latest outcomes."""

    record: TaskRecord
    variant: Variant
    """What is being drawn: the bare task, or the record's last variant."""
    harness_digest: str = ""
    state: State = "trial"
    scaffold: bool = False
    """Whether the harness makes the task easier, and so must fade."""
    prospect: float = 0.5
    """The chance of a mixed group, until it has rollouts of its own."""
    outcomes: deque[bool] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    wins: deque[bool] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    """For the same rollouts, whether each was among its group's winners by score."""
    groups: int = 0
    traces: deque[Trace] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    """Its latest rollouts under a harness, from which that harness's lesson is read."""

    @classmethod
    def of_bare(cls, record: TaskRecord) -> "LiveEntry":
        """A new entry for the record's task and seed, with no harness and no history."""
        fresh = TaskRecord(record.task, record.seed)
        return cls(fresh, fresh.bare)

    @property
    def can_be_redesigned(self) -> bool:
        """False for an entry adopted from another rigger, whose bare finding is not known."""
        return self.record.bare.finding != "unfinished"

    @property
    def is_only_a_head_start(self) -> bool:
        layers = self.variant.candidate.layers if self.variant.candidate else []
        return self.scaffold and all("stage" in layer for layer in layers)

    @property
    def tally(self) -> Tally:
        return Tally.of(self.outcomes)

    @property
    def tally_by_score(self) -> Tally:
        return Tally.of(self.wins)

    def add(self, successes: Tally, by_score: Tally) -> None:
        """Counts a group. Its wins are spread evenly, since only its end may fit in the window."""
        for window, tally in ((self.outcomes, successes), (self.wins, by_score)):
            wins, total = tally.wins, tally.total
            window.extend((n + 1) * wins // total > n * wins // total for n in range(total))
        self.groups += 1

    def chance_of_mixed_group(self, group_size: int) -> float:
        """The chance that its next group is mixed, by a Beta belief about its success rate."""
        if not self.outcomes:
            return self.prospect
        wins, losses = (count + 0.5 for count in self.tally_by_score)

        def all_alike(alike: float) -> float:
            return math.prod((alike + n) / (wins + losses + n) for n in range(group_size))

        return 1 - all_alike(wins) - all_alike(losses)

    def to_proto(self, weight: float) -> admin.CurriculumEntry:
        notes = EntryNotes(
            state=self.state,
            scaffold=self.scaffold,
            successes=self.tally.wins,
            trials=self.tally.total,
        )
        if candidate := self.variant.candidate:
            notes.harness, notes.weakness = candidate.name, candidate.weakness
            notes.description, notes.lesson = candidate.description, self.variant.lesson
        return admin.CurriculumEntry(
            task=self.record.task,
            seed=self.record.seed,
            harness=self.harness_digest,
            weight=round(weight, 3),
            notes_json=notes.model_dump_json(),
        )


async def adopt(source: AdminConnection, curriculum: admin.Curriculum) -> list[LiveEntry]:
    """Entries for a curriculum that an earlier rigger, or anyone else, has left."""
    drawn = [stored for stored in curriculum.entries if stored.weight]
    digests = dict.fromkeys(stored.harness for stored in drawn if stored.harness)
    contents = {d: json.loads((await source.harness(d)).content_json) for d in digests}
    entries = []
    for stored in drawn:
        notes, record = EntryNotes.of(stored), TaskRecord(stored.task, stored.seed)
        entry = LiveEntry(record, record.bare, stored.harness, notes.state, notes.scaffold)
        if content := contents.get(stored.harness):
            candidate = Candidate(
                remedy=content["name"].rpartition("-")[0] or content["name"],
                layers=content["layers"],
                description=content.get("description", ""),
                weakness=notes.weakness,
            )
            entry.variant = HarnessedVariant(candidate, lesson=notes.lesson)
        entry.prospect = min(1, stored.weight)
        entries.append(entry)
    return entries
