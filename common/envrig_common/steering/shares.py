"""What share of an environment's draws each thing gets, by its curriculum and its steering."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.steering.bans import bans_of, chained_tasks, is_banned
from envrig_common.steering.messages import of_environment


@dataclass(frozen=True)
class DrawnEntry:
    """A pin, or an entry of the curriculum."""

    task: str
    """Empty for an open entry."""
    harness_digest: str
    share: float
    seed: int | None
    """None if each group gets its own."""
    notes: EntryNotes | None = None
    is_pinned: bool = False
    tag: str = ""
    """What an open entry's tasks must have; empty for any task."""

    @property
    def tasks(self) -> str:
        """In words, the task or tasks that it draws."""
        return self.task or (f"any task tagged {self.tag}" if self.tag else "any task")

    @property
    def state(self) -> str:
        return "pinned" if self.is_pinned else self.notes.state if self.notes else ""

    @property
    def description(self) -> str:
        return self.notes.description if self.notes else ""


def shares(
    curriculum: admin.Curriculum,
    steering: admin.Steering,
    harness_of: Callable[[str], admin.Harness],
) -> tuple[float, list[DrawnEntry]]:
    """The share of uniform draws; and the pins, and then the entries from the largest share on.

    An entry that is banned, or has weight 0, is left out.
    `harness_of` finds a harness by its digest, and is asked only if there are bans.
    """
    env, pins = curriculum.env, of_environment(steering, curriculum.env).pins
    bans = bans_of(steering)

    def is_allowed(entry: admin.CurriculumEntry) -> bool:
        harness = harness_of(entry.harness) if entry.harness and bans else admin.Harness()
        layers = json.loads(harness.content_json or "{}").get("layers", [])
        legs = [(env, entry.task), *chained_tasks(layers, env)]
        return not is_banned(bans, env, harness.name, entry.harness, legs)

    entries = [entry for entry in curriculum.entries if entry.weight and is_allowed(entry)]
    entries.sort(key=lambda entry: -entry.weight)
    left = max(0, 1 - sum(pin.share for pin in pins))
    total = sum(entry.weight for entry in entries)
    uniform = left * curriculum.bare_share if total else left
    drawn = [
        DrawnEntry(
            p.task, p.harness, p.share, p.seed if p.HasField("seed") else None, is_pinned=True
        )
        for p in pins
    ]
    for entry in entries:
        share = (left - uniform) * entry.weight / total
        notes = EntryNotes.of(entry) if entry.notes_json else None
        seed = entry.seed if entry.task else None
        drawn.append(DrawnEntry(entry.task, entry.harness, share, seed, notes, tag=entry.tag))
    return uniform, drawn
