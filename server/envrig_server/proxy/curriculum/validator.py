"""Checks a curriculum against the tasks and harnesses that this proxy has."""

import asyncio
import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from envrig import Fault, RequestError
from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig_common.steering.bans import Bans
from envrig_server.proxy.backends.backend import Backend, Backends
from envrig_server.proxy.curriculum.sampler import CheckedEntry, CheckedPin, CurriculumSampler
from envrig_server.proxy.curriculum.tasks import TaskList, TrainingTasks
from envrig_server.proxy.harnesses import Harnesses, ServedHarness

USUAL_BARE_SHARE = 0.2
_LEAST_BARE_SHARE = 0.01
_HEAVIEST = 1e12
# Checking this many entries takes about a millisecond, and then steps get their turn.
_ENTRIES_AT_ONCE = 64


class CurriculumError(Exception):
    """A part of a curriculum cannot be drawn from here."""


class CurriculumValidator:
    """Checks one environment's curricula, and makes a sampler of each."""

    def __init__(self, backend: Backend, backends: Backends, harnesses: Harnesses) -> None:
        self._backend = backend
        self._backends = backends
        self._harnesses = harnesses
        self._tasks = TrainingTasks(backend)
        self.pins: Sequence[CheckedPin] = ()
        self.bans: Mapping[str, Bans] = {}
        """By environment, since a Chain's leg may be of another."""

    async def check(self, curriculum: admin.Curriculum) -> CurriculumSampler:
        """Checks a new curriculum, and turns harness names into digests. Raises CurriculumError."""
        curriculum.bare_share = curriculum.bare_share or USUAL_BARE_SHARE
        if not _LEAST_BARE_SHARE <= curriculum.bare_share <= 1:
            raise CurriculumError(f"bare_share must be from {_LEAST_BARE_SHARE} to 1")
        known = [split.name for split in self._backend.info.splits]
        for split in curriculum.splits:
            if split not in known:
                raise CurriculumError(f"there is no split {split[:80]!r}; {suggest(split, known)}")
            if split in self._backend.held_out:
                raise CurriculumError(f"the split {split!r} is held out")
        splits, skipped = curriculum.splits, curriculum.skipped_tasks
        if not await asyncio.to_thread(lambda: self.training_tasks(splits).without(skipped)):
            raise CurriculumError("it leaves no task for bare draws")
        entries, problems = await self._check_entries(curriculum)
        for index, problem in problems.items():
            raise CurriculumError(f"entries[{index}]: {problem}")
        return await asyncio.to_thread(self._sampler, curriculum, entries)

    async def restore(self, curriculum: admin.Curriculum) -> tuple[CurriculumSampler, list[str]]:
        """A sampler of a stored curriculum, and why it omits any entry that is now unplayable."""
        entries, problems = await self._check_entries(curriculum)
        return await asyncio.to_thread(self._sampler, curriculum, entries), [*problems.values()]

    async def _check_entries(
        self, curriculum: admin.Curriculum
    ) -> tuple[list[CheckedEntry], dict[int, str]]:
        entries, problems = [], {}
        for index, entry in enumerate(curriculum.entries):
            try:
                entries.append(checked := await self.check_entry(entry))
                entry.harness = checked.harness_digest
            except CurriculumError as problem:
                problems[index] = str(problem)
            if index % _ENTRIES_AT_ONCE == 0:
                await asyncio.sleep(0)
        return entries, problems

    async def check_entry(self, entry: admin.CurriculumEntry) -> CheckedEntry:
        """Raises CurriculumError unless the harness fits and every task may be trained on."""
        if not (math.isfinite(entry.weight) and 0 <= entry.weight <= _HEAVIEST):
            raise CurriculumError(f"a weight must be from 0 to {_HEAVIEST:g}, not {entry.weight}")
        if entry.task:
            _require_trainable(self._backend, entry.task)
            if entry.tag or entry.skipped_tasks:
                raise CurriculumError("`tag` and `skipped_tasks` are for an entry with no `task`")
        elif entry.seed:
            raise CurriculumError("with no `task`, the seed is drawn too; leave out `seed`")
        elif entry.tag and entry.tag not in self._backend.tagged:
            fix = suggest(entry.tag, self._backend.tagged)
            raise CurriculumError(f"no task has the tag {entry.tag[:80]!r}; {fix}")
        return await self.check_harness(entry)

    async def check_harness(self, entry: admin.CurriculumEntry) -> CheckedEntry:
        """As `check_entry`, for all but the entry's own task and weight."""
        served = await self._harness(entry.harness)
        changes_tools, legs = False, set()
        for leg in served.compiled.legs:
            backend = self._backends.of_leg(leg.env, self._backend.name)
            if leg.task:
                _require_trainable(backend, leg.task)
            legs.add((backend.name, leg.task or entry.task))
            changes_tools |= leg.changes_tools or backend.info.tools != self._backend.info.tools
        about = served.name, served.digest, changes_tools, entry.weight, frozenset(legs)
        return CheckedEntry(entry.task, entry.seed, *about, entry.tag, tuple(entry.skipped_tasks))

    def _sampler(
        self, curriculum: admin.Curriculum, entries: Sequence[CheckedEntry]
    ) -> CurriculumSampler:
        banned = self.bans.get(self._backend.name, Bans()).tasks
        splits, left_out = frozenset(curriculum.splits), banned.union(curriculum.skipped_tasks)

        @functools.cache
        def tagged(tag: str) -> TaskList:
            return self._tasks.select(splits, tag, left_out)

        bare_tasks = tagged("") or self.training_tasks().without(banned)
        allowed = [e for e in entries if not e.is_banned(self._backend.name, self.bans)]
        return CurriculumSampler(curriculum, bare_tasks, tagged, allowed, self.pins)

    async def _harness(self, harness: str) -> ServedHarness:
        try:
            return await self._harnesses.for_episode(harness, self._backend.name)
        except RequestError as error:
            raise CurriculumError(error.message) from None
        except Fault as fault:
            if fault.kind != "harness":
                raise
            raise CurriculumError(fault.message) from None

    def training_tasks(self, splits: Iterable[str] = ()) -> TaskList:
        """Those of these splits, or else all that are not held out."""
        return self._tasks.listed(frozenset(splits), "")


def _require_trainable(backend: Backend, task: str) -> None:
    split = backend.tasks.get(task)
    if split is None or split in backend.held_out:
        why = "does not exist" if split is None else f"is in the held-out split {split!r}"
        raise CurriculumError(f"{backend.name}'s task {task[:200]!r} {why}")
