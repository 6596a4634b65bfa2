"""Decides, after each group, whether a task's entry is promoted, retuned or retired."""

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence

from envrig_common.rigger_output import RARE_TASK_WEIGHT
from envrig_rigger.diagnose.weaknesses import Weakness, diagnose
from envrig_rigger.live import reasons
from envrig_rigger.live.decisions import DecisionLog
from envrig_rigger.live.entries import LiveEntry
from envrig_rigger.live.feed import FEWEST_ROLLOUTS, GroupResult
from envrig_rigger.loop import CandidateJudge, TaskLoop
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.runner import OUTAGE_FAULTS
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import tally_by_score
from envrig_rigger.records import (
    Finding,
    HarnessedVariant,
    TaskRecord,
    Variant,
    describe,
    miss,
)
from envrig_rigger.repair.usage import Usage
from envrig_rigger.validate import provocation
from envrig_rigger.validate.faults import disqualifying_fault
from envrig_rigger.validate.lessons import lesson
from envrig_rigger.write.base import DesignerFailure, Evidence

_GROUPS_TO_PROMOTE = 2
_DIAGNOSED_TASKS = 24
_DIAGNOSE_EVERY = 8
# Replays take capacity from the trainer, so the other failures of a group get likely repairs.
_FAILURES_REPAIRED = 2
_RESULTS_KEPT = 192


class TaskController:
    """Judges entries by the trainer's groups, and runs the loop for a task that needs a harness."""

    def __init__(self, loop: TaskLoop, warn: Callable[[str], None]) -> None:
        self.decisions = DecisionLog()
        self.weaknesses: list[Weakness] = []
        self.loop = loop
        self._options = loop.options
        self._warn = warn
        self._usual_faults = set(OUTAGE_FAULTS)
        self._observed: deque[TaskRecord] = deque(maxlen=_DIAGNOSED_TASKS)
        self._results: deque[TaskRecord] = deque(maxlen=_RESULTS_KEPT)
        self._new_results: list[TaskRecord] = []
        self._undiagnosed = 0
        self._kinds = ActionKinds([])

    def update_evidence(self) -> None:
        """Makes the latest reviews' results part of the evidence that other tasks get."""
        for record in sorted(self._new_results, key=lambda record: record.task):
            # Bare results go in too, so that those of a remedy that is not in use still age out.
            self._results.append(record)
            if not record.variants:
                self._observed.append(record)
                self._undiagnosed += 1
        self._new_results.clear()
        if self._undiagnosed >= (_DIAGNOSE_EVERY if self.weaknesses else 1):
            info, self._undiagnosed = self.loop.runner.info, 0
            self.weaknesses = diagnose(self._observed, info.tools)
            self._kinds = Usage(self._observed, info.tools).kinds

    def observe(self, record: TaskRecord) -> None:
        """Adds a task's bare rollouts to the next diagnosis."""
        self._new_results.append(dataclasses.replace(record, variants=[]))

    def report_groups(self, entry: LiveEntry, groups: Sequence[GroupResult]) -> None:
        """Tells the designer how the entry's harness has done, ahead of the entry's review."""
        endings = [trace for group in groups for trace in group.endings]
        if entry.variant.candidate and not disqualifying_fault(endings, self._usual_faults):
            played = HarnessedVariant(entry.variant.candidate, endings)
            self.loop.designer.record_group(entry.record, played, self._options.band)

    def weight(self, entry: LiveEntry, group_size: int) -> float:
        """How often the entry should be drawn, relative to others."""
        rare = not entry.harness_digest and entry.outcomes and self._finding(entry) == "too-hard"
        draws = RARE_TASK_WEIGHT if rare and entry.tally.wins else 1
        return draws * entry.chance_of_mixed_group(group_size)

    def staleness(self, entry: LiveEntry) -> float:
        return self.loop.designer.staleness(entry.record)

    async def scout(self, record: TaskRecord) -> LiveEntry | None:
        """An entry for a task with no rollouts, which is presumed to be too hard like others."""
        if self.loop.designer.needs_rollouts or "stage" not in self._options.allow:
            return None
        if not await self.loop.solutions.solve(record, asks_teacher=False):
            return None
        record.bare.finding = "too-hard"
        self.decisions.counts["scouted"] += 1
        return await self.rig(record) or LiveEntry.of_bare(record)

    async def refresh(self, entry: LiveEntry) -> LiveEntry | None:
        """Retunes a scaffold that other tasks' groups show to be too easy or too hard by now."""
        if successor := await self.rig(entry.record, in_place_of=entry):
            return successor
        self.decide("faded", entry, reasons.NO_LONGER_FITS)
        return LiveEntry.of_bare(entry.record)

    async def review_bare(
        self, entry: LiveEntry | None, group: GroupResult, traces: list[Trace]
    ) -> LiveEntry | None:
        """The task's entry from now on, if any, after a group that had no harness."""
        self._usual_faults.update(trace.fault_kind for trace in group.endings)
        if not traces or group.tally.total < FEWEST_ROLLOUTS:
            return None if disqualifying_fault(group.endings, None) else entry
        record = TaskRecord(group.task, group.seed, Variant(None, traces))
        fresh = LiveEntry(record, record.bare)
        if entry and not entry.harness_digest and entry.record.seed == group.seed:
            fresh.outcomes, fresh.wins, fresh.groups = entry.outcomes, entry.wins, entry.groups
        self._add_outcomes(fresh, group)
        await self.loop.repair([record], list(self._observed), _FAILURES_REPAIRED)
        self.observe(record)
        if entry and entry.harness_digest:
            if record.bare.finding == ("too-hard" if entry.scaffold else "too-easy"):
                return entry
            self.decide("faded" if entry.scaffold else "retired", entry, reasons.of_bare(record))
        if record.bare.finding == "in-band":
            return fresh
        # A bare task that is out of the band still teaches, as long as its groups are mixed.
        return await self.rig(record) or (fresh if tally_by_score(group.endings).mixed else None)

    async def review_harnessed(
        self, entry: LiveEntry, group: GroupResult, traces: list[Trace]
    ) -> LiveEntry | None:
        """The task's entry from now on, if any, after a group under this entry's harness."""
        variant, record = entry.variant, entry.record
        assert isinstance(variant, HarnessedVariant)
        variant.traces = traces
        if fault := disqualifying_fault(group.endings, self._usual_faults):
            variant.conclude("fault", fault)
        elif not traces:
            return entry
        else:
            self._add_outcomes(entry, group)
            if variant.finding == "in-band" and provocation.is_inert(variant.candidate, traces):
                variant.conclude("never-fires", "it changed nothing in the agent's rollouts")
            await self._check_soundness(entry, variant)
            if variant.candidate.only_hints:
                self._show_to_diagnosis(record, variant)
            played = dataclasses.replace(variant, traces=group.endings)
            self._new_results.append(TaskRecord(record.task, record.seed, record.bare, [played]))
        if variant.finding == "in-band":
            return entry
        if entry.can_be_redesigned and (successor := await self.rig(record)):
            return successor
        faded = entry.scaffold and variant.finding == "too-easy"
        self.decide("faded" if faded else "retired", entry, reasons.of(record, variant))
        exhausted = len(record.variants) >= self._options.candidates
        return LiveEntry.of_bare(record) if faded or exhausted or not record.bare.scored else None

    async def rig(
        self, record: TaskRecord, in_place_of: LiveEntry | None = None
    ) -> LiveEntry | None:
        """Runs the loop on one task, and makes an entry of the variant that it accepts."""
        scaffold, tried = record.bare.finding == "too-hard", len(record.variants)
        others = {other.task: other for other in self._observed if other.task != record.task}
        evidence = Evidence(self.weaknesses, (*others.values(), record), tuple(self._results))
        current = in_place_of.variant if in_place_of else None
        reason = reasons.for_a_new_harness(record)
        try:
            result = await self.loop.run(record, evidence, CandidateJudge(), scaffold, current)
        except DesignerFailure as failure:
            self._warn(result := f"the designer failed: {failure}")
        for rejected in (new for new in record.variants[tried:] if new is not result):
            self.decisions.add("rejected", record.task, rejected, rejected.reason)
        if result is current:
            return in_place_of
        if not isinstance(result, HarnessedVariant):
            return None
        digest = await self.loop.runner.install(result.candidate)
        # The variant that it replaces did not fail, and so does not count against the task.
        record.variants = [variant for variant in record.variants if variant is not current]
        prospect = result.candidate.prospect
        entry = LiveEntry(record, result, digest, scaffold=scaffold, prospect=prospect)
        reason = reasons.for_a_refresh(current, result) if current else reason
        self.decide("retuned" if tried else "written", entry, reason)
        return entry

    def decide(self, kind: str, entry: LiveEntry, reason: str) -> None:
        self.decisions.add(kind, entry.record.task, entry.variant, reason, entry.harness_digest)

    def _show_to_diagnosis(self, record: TaskRecord, hinted: HarnessedVariant) -> None:
        """Rollouts under a hint get further than bare ones, and may show the next flaw."""
        for observed in self._observed:
            if observed.bare is record.bare:
                observed.variants = [dataclasses.replace(hinted)]

    async def _check_soundness(self, entry: LiveEntry, variant: HarnessedVariant) -> None:
        await self.loop.screener.confirm(entry.record, variant)
        if variant.finding == "unsound":
            self.decisions.counts["unsound"] += 1
        entry.traces.extend(variant.traces)
        variant.lesson = lesson(list(entry.traces), self._kinds) or variant.lesson

    def _add_outcomes(self, entry: LiveEntry, group: GroupResult) -> None:
        entry.add(group.tally, tally_by_score(group.endings))
        finding = self._finding(entry)
        entry.variant.conclude(finding, f"the agent {describe(entry.tally, entry.tally_by_score)}")
        if finding == "in-band" and entry.groups >= _GROUPS_TO_PROMOTE and entry.state == "trial":
            entry.state = "promoted"
            self.decide("promoted", entry, reasons.of(entry.record, entry.variant))

    def _finding(self, entry: LiveEntry) -> Finding:
        """A scaffold, unless it is a hint, counts as too easy in the band's upper half."""
        band, candidate = self._options.band, entry.variant.candidate
        fades_early = entry.scaffold and not (candidate and candidate.only_hints)
        if fades_early and entry.tally.rate >= band.centre:
            return "too-easy"
        if (rate := entry.tally_by_score.rate) in band:
            return "in-band"
        return miss("too-hard" if rate < band.low else "too-easy", entry.tally)
