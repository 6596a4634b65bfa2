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
# The harnesses that fit any task get this many draws for each that repeats one of the run's tasks.
_OPEN_DRAWS_FOR_A_REPEAT = 4

_FileName = Annotated[str, Field(pattern=r"^[^/\x00]+$")]

log = logging.getLogger(__name__)


class _Accepted(BaseModel):
    """A task that the rigger kept, with its harness if it has one."""

    task: str
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    harness: _FileName | None = None
    weakness: str = ""
    successes: int = 0
    trials: int = 0
    weight: object = None
    """The rigger never writes this, and it has no effect."""


class _Rung(BaseModel):
    """One harness of a ladder. It has a file if it has a weight."""

    harness: _FileName
    strength: float = 1
    successes: int = 0
    trials: int = 0
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0


class _Ladder(BaseModel):
    """Harnesses that fit any task."""

    name: str
    weakness: str = ""
    scaffold: bool = False
    skipped_tasks: list[str] = []
    rungs: list[_Rung]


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
    ladders: list[_Ladder] = []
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
    """Each task that the rigger kept is an entry, as is each rare one, and each rung in use."""
    file = folder if folder.is_file() else folder / "summary.json"
    summary = _read_summary(file)
    if any(kept.weight is not None for kept in summary.accepted + summary.rare):
        log.warning("%s: `weight` has no effect; pin the task in a file for --steer", file)
    rungs = [(ladder, rung) for ladder in summary.ladders for rung in ladder.rungs if rung.weight]
    named = [kept.harness for kept in summary.accepted + summary.rare]
    harnesses = {
        name: load_paths([file.parent / "harnesses" / f"{name}.yaml"], limits)[0]
        for name in dict.fromkeys([*named, *(rung.harness for _, rung in rungs)])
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
    total = _OPEN_DRAWS_FOR_A_REPEAT * max(1, sum(entry.weight for entry in entries))
    for ladder, rung in rungs:
        weight = total * rung.weight / sum(each.weight for _, each in rungs)
        digest, skipped = harnesses[rung.harness].digest, ladder.skipped_tasks
        entries.append(admin.CurriculumEntry(harness=digest, weight=weight, skipped_tasks=skipped))
    curriculum = admin.Curriculum(
        env=summary.env,
        splits=[summary.split] if summary.split else [],
        skipped_tasks=summary.flagged,
        entries=entries,
    )
    digest = hashlib.sha256(curriculum.SerializeToString(deterministic=True)).hexdigest()
    # The notes are left out of the digest, so that a change in their format does not change it.
    too_hard = {task.task for task in summary.tasks if task.bare.finding == "too-hard"}
    notes = [
        _notes(kept, harnesses.get(kept.harness or ""), kept.weakness, kept.task in too_hard)
        for kept in summary.accepted + summary.rare
    ]
    for ladder, rung in rungs:
        notes.append(_notes(rung, harnesses[rung.harness], ladder.weakness, ladder.scaffold))
        notes[-1].ladder, notes[-1].strength = ladder.name, rung.strength
    for entry, own in zip(curriculum.entries, notes, strict=True):
        entry.notes_json = own.model_dump_json()
    return RiggerOutput(folder, curriculum, list(harnesses.values()), digest)


def _notes(
    kept: _Accepted | _Rung, harness: LoadedHarness | None, weakness: str, scaffold: bool
) -> EntryNotes:
    """The notes that a live rigger would have written, so that one knows which must fade."""
    notes = EntryNotes(state="promoted", successes=kept.successes, trials=kept.trials)
    if harness:
        notes.harness, notes.description = harness.name, harness.spec.description or ""
        notes.weakness, notes.scaffold = weakness, scaffold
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
