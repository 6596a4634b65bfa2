"""What the rigger keeps in a curriculum's entries, and how that is shown."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from envrig.v1 import admin_pb2 as admin

State = Literal["trial", "promoted", "retired"]
NOTES_VERSION = 2
"""Version 2 added `ladder`, `strength` and the state "retired"."""


class EntryNotes(BaseModel):
    """The content of an entry's `notes_json`: its state, its harness and its latest results."""

    version: int = NOTES_VERSION
    state: State = "trial"
    harness: str | None = None
    description: str = ""
    weakness: str = ""
    lesson: str = ""
    scaffold: bool = False
    successes: int = 0
    trials: int = 0
    ladder: str = ""
    """For an open entry, the ladder that its harness is a rung of, such as "lost-reply"."""
    strength: float = 1
    """Its place on that ladder, from 0 to 1. Higher is harder."""

    @classmethod
    def of(cls, entry: admin.CurriculumEntry) -> "EntryNotes":
        try:
            return cls.model_validate_json(entry.notes_json)
        except ValidationError:  # Someone other than the rigger wrote these notes.
            return cls()
