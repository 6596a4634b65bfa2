"""Stands in for a trainer: plays the policy on a list of tasks, and feeds the loop its groups.

Each task is played in batches of four rollouts until its success rate is clear, up to sixteen. Hard
tasks go first, since their failures show what to ask of the easy ones. Any budget that is left is
used to try the perturbations that have not been played yet.
"""

from collections import defaultdict
from collections.abc import Sequence

from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.groups import Group
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.pool import Pool
from envrig_rigger.observe.band import GROUP, Band, Tally
from envrig_rigger.play.budget import OutOfBudget, RolloutBudget
from envrig_rigger.records import HarnessedVariant, TaskRecord, Variant
from envrig_rigger.report.advice import OUT_OF_BUDGET
from envrig_rigger.support.concurrency import together
from envrig_rigger.workbench.designer import ModelDesigner

_BATCH = 4
_MOST_IN_A_WAVE = 32
# A task is begun only if the budget has this many rollouts left for it.
_ROLLOUTS_FOR_A_TASK = 16
_FIRST_COHORT = 3
# A task's rollouts share its luck, so trouble that goes two ways needs several tasks to show.
_TASKS_FOR_LUCK = 4
# A rate is clear once it is this near the band's centre, or this far, in halves of the band.
_NEAR, _FAR = 0.5, 1.2
_NOTHING_TO_AIM_AT = "no task outside the band shows it, or has a call with which to provoke it"
_NEVER_VARIES = (
    "the policy played every task the same way each time. Only a policy that varies can be within "
    "the band, so sample it at a temperature above 0, or use its seed"
)


class Player:
    """Plays a wave of tasks bare, and then those outside the band under what the loop gives them.

    The loop sees each cohort's groups in the order of its tasks. So no decision depends on timing,
    which is what lets a journal resume a run.
    """

    def __init__(
        self,
        pool: Pool,
        budget: RolloutBudget,
        tasks: Sequence[str],
        seed: int,
        model: ModelDesigner | None = None,
    ) -> None:
        self.records = {task: TaskRecord(task, seed) for task in tasks}
        self.history: dict[str, list[tuple[float, Tally]]] = defaultdict(list)
        """For each open ladder, the strength and the result of each of its groups."""
        self._pool = pool
        self._budget = budget
        self._model = model
        self._is_spent = False

    async def run(self) -> None:
        """Afterwards each record is either kept or dropped."""
        waiting = list(self.records)
        while waiting and not self._is_spent and (size := self._wave_size(waiting[0])):
            wave, waiting = waiting[:size], waiting[size:]
            await self._play([(self.records[task], self.records[task].bare) for task in wave])
            if self._model and self._model.is_due(self._pool, len(self.records)):
                await self._model.design(self._pool, self._budget)
            await self._rig(wave)
        if not self._is_spent:
            await together(map(self._measure_again, self.records.values()))
            await self._measure_ladders()
        records, aimed_at = self.records.values(), self._pool.options.weakness
        if aimed_at and not any(record.variants for record in records):
            self._pool.warn(f"no harness could be aimed at {aimed_at!r}: {_NOTHING_TO_AIM_AT}")
        if _never_varies(list(records)):
            self._pool.warn(_NEVER_VARIES)
        for record in records:
            reason = record.bare.reason if record.bare.finding == "fault" else OUT_OF_BUDGET
            record.dropped = "" if record.kept else record.dropped or reason

    async def _rig(self, wave: list[str]) -> None:
        """Hard tasks go first, since their failures show what to ask of the easy ones."""
        pool, size = self._pool, _FIRST_COHORT
        waiting = sorted(wave, key=lambda task: self.records[task].bare.finding != "too-hard")
        while not self._is_spent and (waiting := list(filter(self._is_unsettled, waiting))):
            cohort, waiting, size = waiting[:size], [*waiting[size:], *waiting[:size]], size + 1
            await together(pool.fitter.refit(pool.entries[task]) for task in cohort)
            fitted = (pool.entries[task] for task in cohort if not self.records[task].dropped)
            await self._play([(entry.record, entry.variant) for entry in fitted])

    def _is_unsettled(self, task: str) -> bool:
        entry = self._pool.entries.get(task)
        return bool(entry and entry.needs_refitting and not self.records[task].dropped)

    async def _play(self, due: list[tuple[TaskRecord, Variant]]) -> None:
        """One round of the loop."""
        pool, entries = self._pool, []
        groups = await together(self._measure(record, variant) for record, variant in due)
        for (record, variant), group in zip(due, groups, strict=True):
            if group is None:
                continue
            if fault := not variant.candidate and group.fault():
                variant.conclude("fault", fault)
            elif entry := self._observe(group):
                entries.append(entry)
                self.records[record.task] = entry.record
        await together(map(pool.review, entries))
        await together(self._explain_defeat(e.record, e.variant) for e in entries)
        pool.diagnose()
        await pool.writer.write()

    async def _measure(self, record: TaskRecord, variant: Variant, least: int = 0) -> Group | None:
        """Adds rollouts until their rate is clear. None if the budget runs out first."""
        pool, candidate = self._pool, variant.candidate
        rungs = pool.rungs_named(candidate.name) if candidate else []
        # Four alike should not undo someone's own design, or what is in the band on other tasks.
        is_promising = bool(candidate and (pool.designer or candidate.is_designed)) or any(
            ladder.is_own or ladder.chance(rung, of="in_band") > 0.5 for ladder, rung in rungs
        )
        least = least or _BATCH * (1 + is_promising)
        while True:
            group = Group(
                record.task, record.seed, candidate.name if candidate else "", variant.traces[:]
            )
            usual = pool.usual_faults if candidate else None
            if group.fault(usual) or _is_clear(group.by_score, pool.options.band, least):
                return group
            try:
                await self._budget.spend(
                    record, candidate, variant.traces, _BATCH - len(group.scored) % _BATCH
                )
            except OutOfBudget:
                self._is_spent = True
                return None

    async def _measure_again(self, record: TaskRecord) -> None:
        """With budget to spare, since a task solved a third of the time may fail its first four."""
        is_unsure = record.bare.finding == "too-hard" or record.bare.tally.mixed
        if is_unsure and not record.kept and record.bare.finding not in ("fault", "unfinished"):
            await self._measure(record, record.bare, GROUP)
            bare = record.bare
            bare.judge(self._pool.options.band, bare.tally, bare.tally_by_score)

    async def _measure_ladders(self) -> None:
        """With budget to spare, tries all trouble on the first mastered tasks that were kept.

        A task stops at the first harness that suits it. So a ladder may have had only the tasks
        that others left over, or none.
        """
        pool = self._pool
        kept = [r for r in self.records.values() if r.kept and r.bare.finding == "too-easy"]
        for _, ladder in sorted(pool.ladders.items()):
            if not (ladder.certificate and pool.rung_weights(ladder)) or ladder.is_own:
                continue
            top = ladder.rungs[0]
            wanted = _TASKS_FOR_LUCK if top.is_designed or draws_luck(top.layers) else 1
            for record in [r for r in kept if r.task not in ladder.skipped][:wanted]:
                await self._descend(ladder, record)

    async def _descend(self, ladder: OpenLadder, record: TaskRecord) -> None:
        """From its hardest rung, for as long as that is too hard."""
        if any(variant.candidate.ladder == ladder.name for variant in record.variants):
            return
        for rung in filter(self._pool.permits, ladder.rungs):
            variant = HarnessedVariant(rung, certified=True, proven_solvable=True)
            is_over = self._is_spent or len(record.variants) >= self._pool.options.candidates
            if is_over or not (group := await self._measure(record, variant)):
                return
            record.variants.append(variant)
            self._observe(group)
            if fault := group.fault(self._pool.usual_faults):
                variant.conclude("fault", fault)
            else:
                variant.judge(self._pool.options.band, group.tally, group.by_score)
            if variant.finding != "too-hard":
                return

    def _observe(self, group: Group) -> TaskEntry | None:
        for ladder, rung in self._pool.rungs_named(group.harness) if group.scored else ():
            self.history[ladder.name].append((rung.strength, group.tally))
        return self._pool.observe(group)

    async def _explain_defeat(self, record: TaskRecord, variant: Variant) -> None:
        """A hint takes nothing away, so the task is as solvable under it as it is bare."""
        if not (isinstance(variant, HarnessedVariant) and variant.finding == "too-hard"):
            return
        is_solved = variant.tally.wins or variant.proven_solvable or variant.candidate.only_hints
        if not (is_solved or await self._pool.solutions.expert_solves(record, variant.candidate)):
            tried = f"no replay, no expert and none of the agent's {variant.tally.total} rollouts"
            variant.conclude("unsolvable", f"{tried} has passed the verifier under it")

    def _wave_size(self, first: str) -> int:
        """It is journaled, since a resumed run has less of its budget left at this point."""
        key, journal = f"wave {first}", self._budget.journal
        if key not in journal.values and self._budget.left:
            journal.put(
                key, min(_MOST_IN_A_WAVE, max(1, self._budget.left // _ROLLOUTS_FOR_A_TASK))
            )
        return int(journal.values.get(key, 0))


def _is_clear(winners: Tally, band: Band, least: int) -> bool:
    if winners.total < least or (winners.mixed and winners.total < 2 * _BATCH):
        return False
    distance = abs(winners.rate - band.centre) / (band.high - band.centre)
    return not winners.mixed or not _NEAR < distance <= _FAR or winners.total >= GROUP


def _never_varies(records: Sequence[TaskRecord]) -> bool:
    """An agent may well pass an easy task in the same way each time, and still vary in trouble."""
    variants = [
        v for r in records for v in (r.bare, *r.variants) if r.variants or r.bare.tally.losses
    ]
    repeated = [variant.scored for variant in variants if len(variant.scored) > 1]
    return bool(repeated) and all(t.actions == own[0].actions for own in repeated for t in own)
