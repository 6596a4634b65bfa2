"""Chooses the harness for one task that is outside the band, from all that the pool knows."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envrig import RequestError
from envrig_rigger.diagnose.symptoms import FINDERS
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.state import PoolState
from envrig_rigger.loop.steering import BANNED
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.write.base import DesignerFailure, FullBrief
from envrig_rigger.write.task_ladders import TaskLadder, decisive_start, task_ladders

WEAK_VERIFIER = "its verifier is weak"
DESIGNER_FAILED = "the designer failed"

_TOO_LOW = ("too-easy", "gift")
_TOO_HIGH = ("too-hard", "unsolvable")
_IN_USE = ("unfinished", "in-band")
# Strengths within this factor of each other count as alike.
_ALIKE = 1.2
# A task that the agent fails begins at no more than this share of its ladder's top strength.
_HIGHEST_START = 0.7
# A ladder's own `chance` weighs as much as this many groups.
_GUESS_WEIGHT = 4
# Offline, a rollout is not spent on a harness with less chance than this to be within the band.
_LEAST_PROSPECT = 0.05
# Offline, a ladder counts half once this many tasks have it, so that the others get their turn.
_TASKS_TO_HALVE = 4
_TRACES_OF_AN_OLD_VARIANT = 2


class Offer(NamedTuple):
    """A harness to try, with its chance to be within the band, and its offset from its level."""

    candidate: Candidate
    prospect: float = 0.5
    offset: float = 0


class Fitter:
    """The operator's own candidates come first, and then a designer's or the pool's ladders."""

    def __init__(self, pool: PoolState, may_solve: Callable[[], bool]) -> None:
        self._pool = pool
        self._may_solve = may_solve

    async def refit(self, entry: TaskEntry) -> None:
        """Replaces the task's entry. One whose harness is still in use may stay as it is."""
        pool, record, old = self._pool, entry.record, entry.variant
        found = await self._search(entry) if entry.can_be_refitted else "its task is not known"
        if found is entry:
            return
        if isinstance(found, str):
            record.dropped = found
        if new := await self._fall_back(entry) if isinstance(found, str) else found:
            pool.entries[record.task] = new
        else:
            pool.entries.pop(record.task, None)
        self._report(entry, new)
        if old is not record.bare and not pool.is_offline:
            del old.traces[_TRACES_OF_AN_OLD_VARIANT:]

    def staleness(self, entry: TaskEntry) -> float:
        """Above 0 if other tasks' groups show that its help is too much or too little by now."""
        candidate = entry.variant.candidate
        level = self._pool.levels.get(candidate.ladder) if candidate and entry.scaffold else None
        if not (candidate and level and level.value is not None and entry.can_be_refitted):
            return 0
        ratio = _ratio(math.exp(level.value + entry.offset), candidate.strength)
        return ratio if ratio >= _ALIKE else 0

    async def propose(self, brief: FullBrief, entry: TaskEntry) -> Offer | None:
        """Raises DesignerFailure."""
        pool, record = self._pool, brief.record
        ladders = [pool.ladders[name] for name in sorted(pool.ladders)]
        if entry.variant.finding not in _IN_USE or not entry.harness:
            for ladder in (ladder for ladder in ladders if ladder.is_own):
                if own := list(self._open_offers(ladder, record)):
                    return max(own, key=lambda offer: offer.prospect)
        if pool.designer:
            candidate = await pool.designer.propose(brief)
            return Offer(candidate) if candidate else None
        offers = list(self._task_offers(brief, entry))
        if pool.is_offline:
            others = (ladder for ladder in ladders if not ladder.is_own and ladder.name != "hint")
            offers += [offer for ladder in others for offer in self._open_offers(ladder, record)]
            offers = [offer for offer in offers if offer.prospect >= _LEAST_PROSPECT]
        return max(offers, key=lambda offer: self._merit(offer, record), default=None)

    def ladders_for(self, brief: FullBrief) -> list[TaskLadder]:
        """With only the rungs that are permitted, and that bear on `--weakness`."""
        pool, ladders = self._pool, []
        shown = {w.name for w in brief.weaknesses if brief.record.task in w.tasks}
        for ladder in task_ladders(brief):
            rungs = list(filter(pool.permits, ladder.rungs))
            if pool.aim:
                trained = {ladder.rungs[0].weakness, *FINDERS, *shown}
                names = [name for name in pool.aim.names if name in trained]
                rungs = [replace(rung, weakness=names[0]) for rung in rungs if names]
            if rungs and not pool.level_of(rungs[0]).care.punished:
                ladders.append(replace(ladder, rungs=rungs))
        return ladders

    async def _search(self, entry: TaskEntry) -> TaskEntry | str:
        """The first offer that passes the free checks, or else why none did."""
        pool, record = self._pool, entry.record
        current = entry.variant if entry.harness and entry.variant.finding in _IN_USE else None
        is_hard = record.bare.finding == "too-hard"
        # A success under the last harness may be the task's first solution, or a shorter one.
        if is_hard and self._may_solve():
            await pool.solutions.solve(record, asks_teacher=bool(record.bare.scored))
        if route := pool.solutions.report.weak_verifiers.get(record.task):
            return f"{WEAK_VERIFIER}: {route}"
        brief = pool.brief(record)
        while len(record.variants) < pool.options.candidates + bool(current):
            try:
                offer = await self.propose(brief, entry)
            except DesignerFailure as failure:
                pool.warn(f"{record.task}: {DESIGNER_FAILED}: {failure}")
                return f"{DESIGNER_FAILED}: {failure}"
            if offer is None:
                return (
                    f"the designer has no {'further ' * bool(record.variants)}promising candidate"
                )
            if current and offer.candidate.name == entry.harness:
                entry.offset = offer.offset
                return entry
            record.variants.append(variant := await self._screened(brief, offer.candidate))
            if variant.finding == "unfinished":
                # The one that it replaces did not fail, and so does not count against the task.
                record.variants = [other for other in record.variants if other is not current]
                return TaskEntry(
                    record, variant, scaffold=is_hard, prospect=offer.prospect, offset=offer.offset
                )
            pool.decisions.add("rejected", record.task, offer.candidate, variant.reason)
        return "it has had all its candidates"

    async def _screened(self, brief: FullBrief, candidate: Candidate) -> HarnessedVariant:
        pool = self._pool
        ladder = next((own for own, _ in pool.rungs_named(candidate.name)), None)
        if pool.steering.forbids(candidate):
            return HarnessedVariant(candidate, finding="invalid", reason=BANNED)
        if pool.designer or (ladder and ladder.is_own):
            return await pool.screener.screen(brief, candidate)
        # A start is no gift if a later one is none, and a hint takes nothing away.
        later = (v for v in brief.record.variants if v.candidate.ladder == candidate.ladder)
        is_certified = bool(ladder and ladder.certificate) or (
            candidate.ladder == "head-start"
            and any(v.certified and v.candidate.strength <= candidate.strength for v in later)
        )
        if not (is_certified or ladder or candidate.only_hints):
            return replace(await pool.screener.screen(brief, candidate), confirmed=True)
        try:
            await pool.runner.install(candidate)
        except RequestError as error:
            return HarnessedVariant(candidate, finding="invalid", reason=error.message)
        return HarnessedVariant(
            candidate, certified=is_certified, proven_solvable=is_certified, confirmed=True
        )

    async def _fall_back(self, entry: TaskEntry) -> TaskEntry | None:
        """What is drawn of a task that no harness puts within the band, if anything."""
        pool, record = self._pool, entry.record
        has_faded = entry.scaffold and entry.variant.finding in (*_IN_USE, "too-easy")
        if not pool.is_offline and entry.harness and (has_faded or not record.bare.scored):
            return TaskEntry.of_bare(record.task, record.seed)
        is_hard = record.bare.finding == "too-hard" and not record.dropped.startswith(WEAK_VERIFIER)
        brief = pool.brief(record)
        if is_hard and not pool.designer and (start := decisive_start(brief)):
            is_usable = start.layers and pool.permits(start)
            variant = await pool.screener.screen(brief, start) if is_usable else None
            if variant and variant.finding == "unfinished":
                return TaskEntry(
                    record, replace(variant, confirmed=True), scaffold=True, stays=True
                )
            return TaskEntry(record, record.bare, stays=True)
        # A bare task that is outside the band still teaches, as long as its groups are mixed.
        if not (entry.harness or entry.dry_groups):
            return entry if record.bare.scored else TaskEntry.of_bare(record.task, record.seed)
        is_rare = record.is_rarely_solved or len(record.variants) >= pool.options.candidates
        return TaskEntry.of_bare(record.task, record.seed) if is_rare and entry.harness else None

    def _open_offers(self, ladder: OpenLadder, record: TaskRecord) -> Iterator[Offer]:
        """Its untried rungs. Live, an easy task needs no entry for what is drawn on any task."""
        pool, finding = self._pool, record.bare.finding
        tried = {v.candidate.name: v.finding for v in record.variants}
        own = [tried[rung.name] for rung in ladder.rungs if rung.name in tried]
        is_meant = finding in ladder.suits and (not ladder.tasks or record.task in ladder.tasks)
        is_drawn = finding == "too-easy" and ladder.is_open and not pool.is_offline
        is_vain = record.task in ladder.skipped or tried.get(ladder.rungs[0].name) == "too-easy"
        if is_drawn or is_vain or not is_meant or set(own) - {*_TOO_HIGH, "too-easy"}:
            return
        for rung in ladder.rungs if own and ladder.rungs_in_use else ladder.rungs_in_use:
            if rung.name not in tried and pool.permits(rung):
                yield Offer(rung, ladder.chance(rung, of="in_band"))

    def _task_offers(self, brief: FullBrief, entry: TaskEntry) -> Iterator[Offer]:
        record, ladders = brief.record, {own.name: own for own in self.ladders_for(brief)}
        last = record.variants[-1] if record.variants else None
        is_live = not self._pool.is_offline
        if is_live and last and (ladder := ladders.get(last.candidate.ladder)):
            if offer := self._rung(ladder, record, [last], entry.offset):
                yield offer
            # Help stays on its ladder. With no rung left there, it has faded out.
            if offer or (record.bare.finding == "too-hard" and last.finding not in _TOO_HIGH):
                return
        for name, ladder in ladders.items():
            tried = [variant for variant in record.variants if variant.candidate.ladder == name]
            if not (is_live and tried) and (offer := self._rung(ladder, record, tried, 0)):
                yield offer

    def _rung(
        self, ladder: TaskLadder, record: TaskRecord, tried: list[HarnessedVariant], offset: float
    ) -> Offer | None:
        """The nearest to the pooled level, of those that the task's own results leave open."""
        level = self._pool.level_of(ladder.rungs[0])
        wanted, top = math.exp(level.on(ladder) + offset), ladder.rungs[-1].strength
        aimed_at, rungs = wanted, _left_open(ladder.rungs, tried, record)
        if tried and self._pool.is_offline and rungs:
            aimed_at = rungs[len(rungs) // 2].strength
        elif not tried and record.bare.scored and record.bare.finding == "too-hard":
            aimed_at = min(wanted, _HIGHEST_START * top)
        elif record.bare.finding == "too-hard" and all(v.finding in _IN_USE for v in tried):
            rungs = [] if wanted > _ALIKE * top else rungs
        if not rungs:
            return None
        rung = min(rungs, key=lambda rung: _ratio(rung.strength, aimed_at))
        if not tried or _ratio(wanted, rung.strength) >= _ALIKE:
            offset = math.log(rung.strength) - level.on(ladder)
        good = level.counts.in_band if self._pool.is_offline else level.counts.mixed
        return Offer(rung, level.counts.share(good, ladder.chance, _GUESS_WEIGHT), offset)

    def _merit(self, offer: Offer, record: TaskRecord) -> float:
        pool, name = self._pool, offer.candidate.ladder
        merit = offer.prospect * pool.bonus(offer.candidate)
        if record.bare.finding == "too-easy" and pool.is_offline:
            counts = (pool.ladders.get(name) or pool.level_of(offer.candidate)).counts
            # Tasks that choose at the same time should not all try the same untried ladder.
            spread = zlib.crc32(f"{record.task} {name}".encode(errors="replace")) / 2**32
            merit *= (1 + spread / 10) / (1 + counts.in_band / _TASKS_TO_HALVE)
        return merit

    def _report(self, old: TaskEntry, new: TaskEntry | None) -> None:
        record, before = old.record, old.variant.candidate
        after, log = new.variant.candidate if new else None, self._pool.decisions
        if not record.bare.scored and not before:
            reason = "the agent has not played this task, and has needed such help on others"
        elif old.variant.finding in _IN_USE:
            reason = "groups on other tasks show that the agent needs another strength by now"
        else:
            reason = f"{'under the harness before' if before else 'with no harness'}, "
            reason += old.variant.reason + _meaning(old)
        if after and after.name != old.harness:
            log.add("retuned" if before else "written", record.task, after, reason, before)
        elif before and not after:
            has_faded = old.scaffold and old.variant.finding in (*_IN_USE, "too-easy")
            log.add("faded" if has_faded else "retired", record.task, before, reason)


def _meaning(entry: TaskEntry) -> str:
    """Help is weakened in the band's upper half already, where "too easy" would puzzle."""
    if entry.variant.finding == "too-easy" and entry.scaffold:
        return ", and so can do with less help"
    is_miss = entry.variant.finding in ("too-easy", "too-hard")
    return f", which is {entry.variant.finding.replace('-', ' ')}" * is_miss


def _left_open(
    rungs: Sequence[Candidate], tried: Sequence[HarnessedVariant], record: TaskRecord
) -> list[Candidate]:
    """None after a finding that no strength would mend."""
    misses = [variant for variant in tried if variant.finding not in _IN_USE]
    if any(variant.finding not in _TOO_LOW + _TOO_HIGH for variant in misses):
        return []
    known = {variant.candidate.key for variant in record.variants}
    # Which place suits a hint depends on the agent, so each is tried whatever the others did.
    if misses and (untried := [r for r in rungs if r.only_hints and r.key not in known]):
        return untried
    low = max((v.candidate.strength for v in misses if v.finding in _TOO_LOW), default=0)
    high = min((v.candidate.strength for v in misses if v.finding in _TOO_HIGH), default=math.inf)
    return [rung for rung in rungs if low < rung.strength < high]


def _ratio(strength: float, other: float) -> float:
    return max(strength / other, other / strength)
