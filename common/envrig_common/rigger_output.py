"""Reads the output folder of `envrig rig` as a curriculum."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from envrig.errors import SetupError
from envrig.harness.legs import spell_location
from envrig.harness.load import LoadedHarness, load_paths
from envrig.protocol.limits import DEFAULT_LIMITS, Limits
from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes

SUMMARY_VERSION = 2
"""Version 2 only added keys."""
RARE_TASK_WEIGHT = 2
"""A task that is solved only rarely is drawn this many times as often."""
log = logging.getLogger(__name__)


class _Accepted(BaseModel):
    """A task that the rigger kept, with its harness if it has one."""

    task: str
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    harness: Annotated[str, Field(pattern=r"^[^/\x00]+$")] | None = None
    weakness: str = ""
    successes: int = 0
    trials: int = 0
    weight: object = None
    """The rigger never writes this, and it has no effect."""


class _BareResult(BaseModel):
    """What the rigger concluded about a bare task."""

    finding: str


class _Task(BaseModel):
    """One of the tasks that the rigger worked on."""

    task: str
    bare: _BareResult


class _Versioned(BaseModel):
    """A summary of any version, read only for that version's number."""

    version: int


class _Summary(_Versioned):
    """The keys of `summary.json` that a curriculum needs."""

    env: str
    accepted: list[_Accepted]
    rare: list[_Accepted] = []
    split: str | None = None
    flagged: list[str] = []
    tasks: list[_Task] = []


@dataclass(frozen=True)
class RiggerOutput:
    """An output folder as a curriculum, which names the `harnesses` by their digests."""

    folder: Path
    curriculum: admin.Curriculum
    harnesses: list[LoadedHarness]
    digest: str


def read_rigger_output(folder: Path, limits: Limits = DEFAULT_LIMITS) -> RiggerOutput:
    """Each task that the rigger kept is an entry, and so is each rarely solved one, bare."""
    file = folder if folder.is_file() else folder / "summary.json"
    summary = _read_summary(file)
    if any(kept.weight is not None for kept in summary.accepted + summary.rare):
        log.warning("%s: `weight` has no effect; pin the task in a file for --steer", file)
    harnesses = {
        name: load_paths([file.parent / "harnesses" / f"{name}.yaml"], limits)[0]
        for name in dict.fromkeys(kept.harness for kept in summary.accepted)
        if name
    }
    entries = [
        admin.CurriculumEntry(
            task=kept.task,
            seed=kept.seed,
            harness=harnesses[kept.harness].digest if kept.harness else "",
            weight=weight,
        )
        for listed, weight in [(summary.accepted, 1), (summary.rare, RARE_TASK_WEIGHT)]
        for kept in listed
    ]
    curriculum = admin.Curriculum(
        env=summary.env,
        splits=[summary.split] if summary.split else [],
        skipped_tasks=summary.flagged,
        entries=entries,
    )
    digest = hashlib.sha256(curriculum.SerializeToString(deterministic=True)).hexdigest()
    # The notes are left out of the digest, so that a change in their format does not change it.
    too_hard = {task.task for task in summary.tasks if task.bare.finding == "too-hard"}
    for entry, kept in zip(curriculum.entries, summary.accepted + summary.rare, strict=True):
        notes = _notes(kept, harnesses.get(kept.harness or ""), kept.task in too_hard)
        entry.notes_json = notes.model_dump_json()
    return RiggerOutput(folder, curriculum, list(harnesses.values()), digest)


def _notes(kept: _Accepted, harness: LoadedHarness | None, too_hard: bool) -> EntryNotes:
    """The notes that a live rigger would have written, so that one knows which must fade."""
    notes = EntryNotes(state="promoted", successes=kept.successes, trials=kept.trials)
    if harness:
        notes.harness, notes.description = harness.name, harness.spec.description or ""
        notes.weakness, notes.scaffold = kept.weakness, too_hard
    return notes


def _read_summary(file: Path) -> _Summary:
    try:
        text = file.read_text("utf-8-sig", errors="replace")
        if (version := _Versioned.model_validate_json(text).version) not in range(
            1, SUMMARY_VERSION + 1
        ):
            versions = f"has version {version}, and this envrig reads {SUMMARY_VERSION}"
            raise SetupError(f"{file} {versions}; upgrade envrig")
        return _Summary.model_validate_json(text)
    except OSError as error:
        hint = "a curriculum is the --out folder of `envrig rig`"
        raise SetupError(f"cannot read {file}: {error.strerror}; {hint}") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [spell_location(first["loc"]), first["msg"]]))
        raise SetupError(f"{file} is no summary of `envrig rig`: {problem}") from None
