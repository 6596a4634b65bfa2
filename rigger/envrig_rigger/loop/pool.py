"""The loop: it pools what groups show, and keeps each harness at a strength that teaches.

A driver calls, round after round: `observe` for each group, `review` for each entry that this
gives, `diagnose`, and `writer.write` for the ladders that fit any task. What is drawn then follows
from `ladders` and `entries`.
"""

from collections.abc import Callable

from envrig_rigger.diagnose.proving import repair_task
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.fitting import Fitter
from envrig_rigger.loop.groups import Group
from envrig_rigger.loop.ladders import Level, OpenLadder
from envrig_rigger.loop.retiring import CareTest
from envrig_rigger.loop.state import PoolState
from envrig_rigger.loop.writing import LadderWriter
from envrig_rigger.observe.lessons import lesson
from envrig_rigger.options import RigOptions
from envrig_rigger.play.runner import OUTAGE_FAULTS, EpisodeRunner
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.base import CandidateDesigner

_FAILURES_REPAIRED, _FAILURES_REPAIRED_OFFLINE = 2, 16
_DIAGNOSE_EVERY = 8
_GROUPS_TO_PROMOTE = 2
_MOST_FAULTY_GROUPS = 3
# A group moves its task's offset by this multiple of its success rate's error.
_OFFSET_GAIN = 0.5
# About how many replays it takes to solve a task, and to repair a failure.
_REPLAYS_TO_SOLVE, _REPLAYS_TO_REPAIR = 30, 6
_UNCHANGED = "it changed nothing in the agent's rollouts"


class Pool(PoolState):
    """Takes in groups, and has its `fitter` and its `writer` act on what they show."""

    def __init__(
        self,
        runner: EpisodeRunner,
        options: RigOptions,
        warn: Callable[[str], None],
        designer: CandidateDesigner | None = None,
        solutions: SolutionBank | None = None,
        journal: Journal | None = None,
    ) -> None:
        super().__init__(runner, options, warn, designer, solutions, journal)
        self.fitter, self.writer = Fitter(self, self.may_solve), LadderWriter(self)
        self.usual_faults = set(OUTAGE_FAULTS)
        self._undiagnosed = 0

    def observe(self, group: Group, is_busy: bool = False) -> TaskEntry | None:
        """Counts a group, and gives its task's entry if that needs a review.

        With `is_busy` a review of the task is running, and only the pooled counts change.
        """
        self.allowance.earn(group)
        entry = self.entries.get(group.task)
        is_drawn = entry is not None and entry.was_drawn_for(group)
        if not group.harness:
            self.usual_faults.update(trace.fault_kind for trace in group.traces)
        if group.scored and (is_drawn or not group.harness):
            (self.of_entries if is_drawn else self.bare).add(group, self.options.band)
        if not group.harness:
            return None if is_busy else self._observe_bare(group, entry)
        for ladder, rung in self.rungs_named(group.harness):
            self._observe_rung(group, ladder, rung)
        return self._observe_entry(group, entry) if entry and is_drawn and not is_busy else None

    async def review(self, entry: TaskEntry) -> None:
        """Does the replays that the entry's latest group calls for."""
        if isinstance(variant := entry.variant, HarnessedVariant):
            await self.screener.confirm(self.brief(entry.record), variant)
            if variant.finding == "unsound" and (own := self.ladders.get(variant.candidate.ladder)):
                own.retire(variant.reason)
        else:
            await self._study(entry.record)

    def diagnose(self) -> None:
        if self._undiagnosed >= (_DIAGNOSE_EVERY if self.weaknesses and not self.is_offline else 1):
            records, tools = list(self.observed.values()), self.runner.info.tools
            self.weaknesses, self.usage = diagnose(records, tools), Usage(records, tools)
            self._undiagnosed = 0

    def rung_weights(self, ladder: OpenLadder) -> dict[str, float]:
        """How much each rung that may be drawn for any task should be, by name."""
        top = ladder.rungs[0]
        if not (ladder.is_open and self.permits(top)):
            return {}
        weights, bonus = ladder.weights(self.bare), self.bonus(top)
        permitted = (rung.name for rung in ladder.rungs_in_use if self.permits(rung))
        return {name: bonus * weights[name] for name in permitted}

    def entry_weight(self, entry: TaskEntry, group_size: int) -> float:
        return entry.weight(group_size)

    def may_solve(self) -> bool:
        return self.is_starved or self.allowance.take(_REPLAYS_TO_SOLVE, self.writer.reserve)

    def _observe_bare(self, group: Group, entry: TaskEntry | None) -> TaskEntry | None:
        if not group.scored:
            if entry and group.fault(self.usual_faults):
                del self.entries[group.task]
            return None
        record = TaskRecord(group.task, group.seed, Variant(None, list(group.traces)))
        fresh = entry.with_record(record) if entry and entry.was_drawn_for(group) else None
        fresh = fresh or TaskEntry(record, record.bare)
        self._add(fresh, group)
        # A cache lists a key where it was first set, and the latest task must come last.
        self.observed.pop(group.task, None)
        self.observed[group.task] = record
        self._undiagnosed += 1
        if entry and (candidate := entry.variant.candidate):
            if record.bare.finding == ("too-hard" if entry.scaffold else "too-easy"):
                return None
            kind = "faded" if entry.scaffold else "retired"
            self.decisions.add(
                kind, group.task, candidate, f"with no harness, {record.bare.reason}"
            )
        if group.may_recur:
            self.entries[group.task] = fresh
        return fresh

    def _observe_rung(self, group: Group, ladder: OpenLadder, rung: Candidate) -> None:
        if fault := group.fault(self.usual_faults):
            ladder.skipped[group.task] = None
            ladder.faults += 1
            if ladder.faults >= max(_MOST_FAULTY_GROUPS, ladder.counts.groups):
                ladder.retire(fault)
        elif group.scored:
            ladder.faults = max(0, ladder.faults - 1)
            ladder.add(rung, group, self.options.band)
            if _is_inert(rung, group) and rung is ladder.rungs[0]:
                ladder.skipped[group.task] = None
            if punished := self._test_care(ladder.care, group):
                ladder.retire(punished)
            if group.finding(self.options.band) == "in-band":
                ladder.lesson = lesson(group.scored, self.usage.kinds)
            self.writer.note(ladder, rung, group)
            self.writer.designs.note(ladder, rung, group)

    def _observe_entry(self, group: Group, entry: TaskEntry) -> TaskEntry | None:
        variant = entry.variant
        assert isinstance(variant, HarnessedVariant)
        variant.traces, candidate = list(group.traces), variant.candidate
        if fault := group.fault(self.usual_faults):
            variant.conclude("fault", fault)
            return entry
        if not group.scored:
            return None
        # A second group that was drawn before the refit would move the level twice for one miss.
        was_a_miss = entry.needs_refitting
        self._add(entry, group)
        self._undiagnosed += self.is_offline
        variant.lesson = lesson(group.scored, self.usage.kinds) or variant.lesson
        if _is_inert(candidate, group):
            variant.conclude("never-fires", _UNCHANGED)
        level, open_ladder = self.level_of(candidate), self.ladders.get(candidate.ladder)
        if not (open_ladder and self.rungs_named(candidate.name)):
            level.counts.add(group, self.options.band)
            if not was_a_miss:
                self._move(level, entry, candidate, group)
            if punished := self._test_care(level.care, group):
                variant.conclude("unsound", punished)
        elif open_ladder.state == "retired":
            variant.conclude("unsound", open_ladder.reason)
        return entry

    def _add(self, entry: TaskEntry, group: Group) -> None:
        band, variant = self.options.band, entry.variant
        entry.add(group, band)
        if self._fades_early(entry) and entry.tally.rate >= band.centre:
            variant.finding = "too-easy"
        is_proven = variant.finding == "in-band" and entry.groups >= _GROUPS_TO_PROMOTE
        if is_proven and entry.state == "trial":
            entry.state = "promoted"
            reason = f"{variant.reason}, which is within the band"
            self.decisions.add("promoted", group.task, variant.candidate, reason)

    def _fades_early(self, entry: TaskEntry) -> bool:
        """An agent in training improves while a start is in use, so that aims at a low success."""
        candidate = entry.variant.candidate
        is_start = entry.scaffold and candidate is not None and not candidate.only_hints
        return is_start and not (self.is_offline or entry.stays)

    def _move(self, level: Level, entry: TaskEntry, candidate: Candidate, group: Group) -> None:
        band = self.options.band
        aimed_at = (band.low + band.centre) / 2 if self._fades_early(entry) else band.centre
        # The step from the weakest hint to none is steep, so hints stay until they are mastered.
        aimed_at = band.high if candidate.only_hints and not self.is_offline else aimed_at
        error = group.tally.rate - aimed_at
        offset, entry.offset = entry.offset, entry.offset + _OFFSET_GAIN * error
        level.move(candidate.strength, offset, entry.offset, error)

    def _test_care(self, test: CareTest, group: Group) -> str:
        """Why its harness must go, if it must. Among choices, no action is a mere check."""
        if group.tally.mixed and not group.scored[0].has_choices:
            usage, played = self.usage, [t for r in self.observed.values() for t in r.bare.scored]
            calls = (action for trace in (*played, *group.scored) for action in trace.play)
            checks = (usage.kinds.of(call) for call in calls if self.writer.is_check(call))
            test.add(group.scored, checks, usage.kinds.of)
        check = test.punished
        return f"rollouts that call {check.quoted} do worse under it" if check else ""

    async def _study(self, record: TaskRecord) -> None:
        """Finds the task a solution if that is cheap, and repairs some of its failures."""
        if record.has_choices:
            return
        offline, bank = self.is_offline, self.solutions
        if offline or (record.bare.finding == "too-hard" and self.may_solve()):
            if not await bank.solve(record, dear=False):
                await bank.borrow(record, self.brief(record).usage)
        elif not (record.bare.tally.mixed and self.allowance.take(_REPLAYS_TO_REPAIR, self._spare)):
            return
        most = _FAILURES_REPAIRED_OFFLINE if offline else _FAILURES_REPAIRED
        await repair_task(record, self.runner, bank.memory, most)

    @property
    def _spare(self) -> float:
        """A likely repair costs nothing, so proofs leave room for what has no such stand-in."""
        return self.writer.reserve + 2 * _REPLAYS_TO_SOLVE


def _is_inert(candidate: Candidate, group: Group) -> bool:
    """Whether it has only rules and code, none of which fired."""
    is_limited = any("max_steps" in layer.get("contract", {}) for layer in candidate.layers)
    has_fired = any(trace.fired for trace in group.scored)
    return not (
        has_fired or is_limited or candidate.has("stage", "chain") or candidate.changes_tools
    )
