"""What share of an environment's draws each thing gets, by its curriculum and its steering."""

from collections.abc import Callable
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.steering.bans import Bans


@dataclass(frozen=True)
class DrawnEntry:
    """A pin, or an entry of the curriculum."""

    task: str
    harness_digest: str
    share: float
    seed: int | None
    """None if each group gets its own."""
    notes: EntryNotes | None = None
    is_pinned: bool = False

    @property
    def state(self) -> str:
        return "pinned" if self.is_pinned else self.notes.state if self.notes else ""

    @property
    def description(self) -> str:
        return self.notes.description if self.notes else ""


def shares(
    curriculum: admin.Curriculum, steering: admin.EnvironmentSteering, name_of: Callable[[str], str]
) -> tuple[float, list[DrawnEntry]]:
    """The share of uniform draws; and the pins, and then the entries from the largest share on.

    `name_of` gives a harness's name by its digest.
    """
    bans = Bans.of(steering)
    entries = [
        entry
        for entry in sorted(curriculum.entries, key=lambda entry: -entry.weight)
        if entry.task not in bans.tasks
        and not (entry.harness and bans.forbids(name_of(entry.harness), entry.harness))
    ]
    left = max(0, 1 - sum(pin.share for pin in steering.pins))
    total = sum(entry.weight for entry in entries)
    uniform = left * curriculum.bare_share if total else left
    drawn = [
        DrawnEntry(
            p.task, p.harness, p.share, p.seed if p.HasField("seed") else None, is_pinned=True
        )
        for p in steering.pins
    ]
    for entry in entries:
        share = (left - uniform) * entry.weight / (total or 1)
        notes = EntryNotes.of(entry) if entry.notes_json else None
        drawn.append(DrawnEntry(entry.task, entry.harness, share, entry.seed, notes))
    return uniform, drawn
