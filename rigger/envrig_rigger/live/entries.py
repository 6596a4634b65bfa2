"""The pool as a curriculum's entries, and back. All that a new rigger needs is in them."""

import json

from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_rigger.live.shares import Shares
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.pool import Pool
from envrig_rigger.observe.band import Tally
from envrig_rigger.records import Candidate, HarnessedVariant


async def entries_of(pool: Pool, shares: Shares) -> list[admin.CurriculumEntry]:
    """Every rung is listed, with no weight while it is not in use."""
    listed: list[tuple[admin.CurriculumEntry, Candidate | None]] = []
    for task, weight in shares.tasks.items():
        entry = pool.entries[task]
        notes = _notes(entry.variant.candidate, entry.tally, entry.variant.lesson)
        notes.state, notes.scaffold = entry.state, entry.scaffold
        stored = _stored(weight, notes)
        stored.task, stored.seed = task, entry.record.seed
        listed.append((stored, entry.variant.candidate))
    for name, ladder in sorted(pool.ladders.items()):
        for rung in ladder.rungs if ladder.is_open else ():
            notes = _notes(rung, ladder.tally_of(rung), ladder.lesson)
            notes.state, notes.scaffold = ladder.state, "too-easy" not in ladder.suits
            notes.ladder, notes.strength = name, rung.strength
            stored = _stored(shares.rungs.get((name, rung.name), 0), notes)
            stored.tag = ladder.tag
            stored.skipped_tasks.extend(sorted(ladder.skipped) if stored.weight else ())
            listed.append((stored, rung))
    # Nothing waits until here, so reviews that run meanwhile cannot leave the list half changed.
    for stored, candidate in listed:
        stored.harness = await pool.runner.install(candidate) if candidate else ""
    return [stored for stored, _ in listed]


async def adopt(pool: Pool, source: AdminConnection, curriculum: admin.Curriculum) -> None:
    """Takes in what an earlier rigger, or anyone else, has left."""
    digests = dict.fromkeys(stored.harness for stored in curriculum.entries if stored.harness)
    contents = {digest: (await source.harness(digest)).content_json for digest in digests}
    for stored in curriculum.entries:
        notes = EntryNotes.of(stored)
        candidate = _candidate(contents[stored.harness], notes) if stored.harness else None
        if candidate and not stored.task and (stored.weight or notes.ladder):
            _add_rung(pool, stored, notes, candidate)
        elif stored.task and stored.weight and stored.task not in pool.entries:
            entry = pool.entries[stored.task] = TaskEntry.of_bare(stored.task, stored.seed)
            entry.state, entry.scaffold = notes.state, notes.scaffold
            entry.prospect = min(1, stored.weight)
            if candidate:
                entry.variant = HarnessedVariant(candidate, lesson=notes.lesson, confirmed=True)


def _add_rung(
    pool: Pool, stored: admin.CurriculumEntry, notes: EntryNotes, rung: Candidate
) -> None:
    name = notes.ladder or rung.name
    new = OpenLadder(name=name, rungs=[], is_open=True, tag=stored.tag, state=notes.state)
    ladder = pool.ladders.setdefault(name, new)
    ladder.suits, ladder.lesson = ("too-hard" if notes.scaffold else "too-easy",), notes.lesson
    ladder.skipped.update(dict.fromkeys(stored.skipped_tasks))
    ladder.rungs = sorted([*ladder.rungs, rung], key=lambda each: -each.strength)


def _candidate(content_json: str, notes: EntryNotes) -> Candidate:
    content = json.loads(content_json)
    return Candidate(
        remedy=content["name"].rpartition("-")[0] or content["name"],
        layers=content["layers"],
        description=content.get("description", ""),
        weakness=notes.weakness,
        ladder=notes.ladder,
        strength=notes.strength,
        recorded=content_json,
    )


def _notes(candidate: Candidate | None, tally: Tally, lesson: str) -> EntryNotes:
    notes = EntryNotes(successes=tally.wins, trials=tally.total)
    if candidate:
        notes.harness, notes.weakness = candidate.name, candidate.weakness
        notes.description, notes.lesson = candidate.description, lesson
    return notes


def _stored(weight: float, notes: EntryNotes) -> admin.CurriculumEntry:
    return admin.CurriculumEntry(weight=round(weight, 3), notes_json=notes.model_dump_json())
