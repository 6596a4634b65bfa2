"""Takes a fixed list of tasks through the loop, as far as the budget reaches."""

import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.loop import TaskLoop
from envrig_rigger.offline import pricing
from envrig_rigger.offline.advice import OUT_OF_BUDGET
from envrig_rigger.offline.budget import OutOfBudget, RolloutBudget
from envrig_rigger.offline.judge import FIRST_ROLLOUTS, RolloutJudge, measure
from envrig_rigger.records import TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.validate import beliefs
from envrig_rigger.validate.sequential import BandTest
from envrig_rigger.write.base import DesignerFailure, Evidence
from envrig_rigger.write.search.bisection import is_shrugged_off

# A task is begun only if the budget has this many rollouts left for it.
_ROLLOUTS_FOR_A_TASK = 16
_FIRST_COHORT = 3
_FAILURES_REPAIRED = 16
# Rollouts that are left over have no other use, so a task is then worth this many times as much.
_PATIENCE_WITH_LEFTOVERS = 4
# Hard tasks go first, since they show the real failures that easy ones are then given.
_MISSES = ("too-hard", "too-easy")
_NOTHING_TO_AIM_AT = "no task outside the band shows it, or has a call with which to provoke it"
_NEVER_VARIES = (
    "the policy played every task the same way each time. Only a policy that varies can be within "
    "the band, so sample it at a temperature above 0, or use its seed"
)


@dataclass
class OfflineRigger:
    """Plays a wave of tasks bare, and then rigs those that are outside the band, cohort by cohort.

    A cohort's tasks are rigged at once. They learn from earlier cohorts and not from each other,
    so no decision depends on timing, which is what lets a journal resume a run.
    """

    records: Sequence[TaskRecord]
    loop: TaskLoop
    budget: RolloutBudget
    warn: Callable[[str], None]
    observed: list[TaskRecord] = field(default_factory=list)
    finished: list[TaskRecord] = field(default_factory=list)

    async def run(self) -> None:
        """Afterwards each of the records is either kept or dropped."""
        waiting = list(self.records)
        while wave := self._take(waiting, "wave", len(waiting)):
            await self.observe(wave)
            pending = {miss: [r for r in wave if r.bare.finding == miss] for miss in _MISSES}
            while any([await self._rig_cohort(records) for records in pending.values()]):
                pass
        await self.spend_what_is_left()
        if (text := self.loop.options.weakness) and not any(r.variants for r in self.records):
            self.warn(f"no harness could be aimed at {text!r}: {_NOTHING_TO_AIM_AT}")
        for record in self.records:
            if not (record.kept or record.dropped):
                faulted = record.bare.finding == "fault"
                record.dropped = record.bare.reason if faulted else OUT_OF_BUDGET

    async def observe(self, wave: list[TaskRecord]) -> None:
        """Gives each task's bare variant its finding."""
        spend = self.budget.spend
        await _for_each(wave, lambda r: spend(r, r.seed, None, r.bare.traces, FIRST_ROLLOUTS))
        if not self.observed and _never_varies(wave):
            self.warn(_NEVER_VARIES)
        self.observed += wave
        prior = beliefs.learn(record.bare.tally_by_score for record in self.observed)
        test = BandTest(self.loop.options.band, prior, self._worth(), FIRST_ROLLOUTS)
        await _for_each(wave, lambda record: measure(self.budget, record, record.bare, test))
        await self.loop.repair(wave, self.observed[: -len(wave)], _FAILURES_REPAIRED)

    async def rig(self, record: TaskRecord, judge: RolloutJudge) -> None:
        """Runs the loop on one task, and drops the task if nothing is accepted."""
        wants_solution = not record.wins
        try:
            result = await self.loop.run(record, judge.evidence, judge, wants_solution)
        except DesignerFailure as failure:
            result = f"the designer failed: {failure}"
            self.warn(f"{record.task}: {result}")
        if isinstance(result, str):
            record.dropped = result

    async def spend_what_is_left(self) -> None:
        """Gives the dropped tasks a second, more patient try, with all that was learned since."""
        if _never_varies(self.observed):
            return
        dropped = [record for record in self.finished if not record.kept]
        # A task that has had both outcomes under some variant is the likeliest to be kept.
        dropped.sort(key=lambda r: not any(v.tally_by_score.mixed for v in [r.bare, *r.variants]))
        count = len(dropped)
        while cohort := self._take(dropped, "leftovers", _FIRST_COHORT + count - len(dropped)):
            judge = self._judge(_PATIENCE_WITH_LEFTOVERS * self._worth())
            judge = dataclasses.replace(judge, patient=True)
            await _for_each(cohort, functools.partial(self._try_again, judge=judge))

    async def _try_again(self, record: TaskRecord, judge: RolloutJudge) -> None:
        # The first pass rejects after two or three rollouts, which may have been bad luck.
        misses = [variant for variant in record.variants if variant.finding in _MISSES]
        misses = [v for v in misses if v.scored and not v.candidate.has("chain")]
        others = [variant for other in judge.evidence.finished for variant in other.variants]
        misses = [v for v in misses if not is_shrugged_off(v.candidate, record, others)]
        record.dropped = ""
        # Help that was too much, or a rare outcome, suggests that the task is nearer the band.
        was_too_much = any(v.finding == "too-easy" and v.candidate.only_hints for v in misses)
        if record.bare.tally_by_score.mixed or (record.bare.finding == "too-hard" and was_too_much):
            await judge.measure_bare_again(record)
            if record.bare.finding not in _MISSES:
                return
        for variant in sorted(
            misses, key=lambda v: (not v.tally_by_score.mixed, v.starts_elsewhere)
        ):
            if await judge.accepts(record, variant):
                return
        await self.rig(record, judge)

    def _judge(self, worth: float) -> RolloutJudge:
        # Copies, so that what one task of a cohort finds cannot change what another decides.
        observed, finished = (tuple(map(_snapshot, r)) for r in (self.observed, self.finished))
        return RolloutJudge(
            self.loop,
            self.budget,
            Evidence(diagnose(observed, self.loop.runner.info.tools), observed, finished),
            worth,
        )

    async def _rig_cohort(self, pending: list[TaskRecord]) -> bool:
        """Rigs the next few of these tasks, which share a finding. False if none is begun."""
        alike = [r for r in self.finished if pending and r.bare.finding == pending[0].bare.finding]
        if cohort := self._take(pending, "cohort", _FIRST_COHORT + len(alike)):
            judge = self._judge(self._worth())
            await _for_each(cohort, lambda record: self.rig(record, judge))
            self.finished += cohort
        return bool(cohort)

    def _worth(self) -> float:
        return pricing.worth(self.loop.options.band, len(self.records), self.finished)

    def _take(self, waiting: list[TaskRecord], what: str, most: int) -> list[TaskRecord]:
        """Removes and returns as many of the first tasks as the budget seems to cover."""
        if not waiting:
            return []
        # The size is journaled, since a resumed run has less of its budget left at this point.
        key = f"{what} {waiting[0].task}"
        if (size := self.budget.journal.values.get(key)) is None:
            if not self.budget.left:
                return []
            size = min(most, max(1, self.budget.left // _ROLLOUTS_FOR_A_TASK))
            self.budget.journal.put(key, size)
        taken, waiting[:] = waiting[:size], waiting[size:]
        return taken


def _snapshot(record: TaskRecord) -> TaskRecord:
    variants = [dataclasses.replace(v, traces=list(v.traces)) for v in record.variants]
    bare = dataclasses.replace(record.bare, traces=list(record.bare.traces))
    return dataclasses.replace(record, bare=bare, variants=variants)


async def _for_each(tasks: list[TaskRecord], work: Callable[[TaskRecord], Awaitable[None]]) -> None:
    """Works on all at once. One that finds the budget spent leaves the others to finish."""

    async def attempt(record: TaskRecord) -> None:
        with contextlib.suppress(OutOfBudget):
            await work(record)

    await together(map(attempt, tasks))


def _never_varies(records: Sequence[TaskRecord]) -> bool:
    repeated = [record.bare.scored for record in records if len(record.bare.scored) > 1]
    return bool(repeated) and all(t.actions == own[0].actions for own in repeated for t in own)
