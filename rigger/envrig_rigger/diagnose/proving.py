"""Replays failures, and keeps each one's repair in its task's record.

A failure that does not fail again in a replay gets no repair. For a task with no passing play, a
search for one follows the successes of similar tasks, tries unused tools as lookups, and then edits
one call at a time. Such searches stop once many more have failed than succeeded.
"""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from envrig import Action, SetupError
from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.diagnose.explaining import mistakes_of
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.play.replays import Allowance, OutOfReplays, Replayer
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair import own_edits
from envrig_rigger.repair.edits import Edit
from envrig_rigger.repair.passing import passing_plays, passing_traces, successes_of
from envrig_rigger.repair.search import Repair, RepairSearch
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.analogies import by_analogy
from envrig_rigger.solutions.checking import SolutionChecker
from envrig_rigger.solutions.memory import Memory
from envrig_rigger.solutions.probing import by_a_lookup
from envrig_rigger.solutions.sources import environments_solution
from envrig_rigger.support.concurrency import together

_SUCCESSES_TRIED = 3
_FIRST_WAVE = 4
# A wave searches this many tasks that have no passing play: one more for each search that has
# succeeded, and one less for each that has failed.
_PATIENCE = 8
_REPLAYS_OF_A_SEARCH = 96
_TASKS_FOR_A_LOOKUP = 2
_MOST_TASKS_FOR_LOOKUPS = 8


def distinct_failures(record: TaskRecord) -> list[Trace]:
    """Its bare failures that no replay has tried. Where there are choices, plays do not splice."""
    failures = (trace for trace in record.bare.scored if not (trace.success or trace.has_choices))
    distinct = {digest(trace.play): trace for trace in failures}
    return [trace for key, trace in distinct.items() if key not in record.repairs]


async def repair_task(record: TaskRecord, runner: EpisodeRunner, memory: Memory, most: int) -> None:
    """For the rigger: repairs the first few of the task's failures, by its own record alone."""
    if not (passing_plays(record) and (failures := distinct_failures(record))):
        return
    usage, replayer = Usage([record], runner.info.tools), Replayer(runner, record)
    for failure in failures[:most]:

        async def work(failure: Trace = failure) -> list[dict[str, Any]] | None:
            if await replayer.verdict(failure.play) is not False:
                return None
            actions = await RepairSearch(failure, replayer, usage).towards(passing_plays(record))
            return None if actions is None else list(map(asdict, actions))

        found = await memory.once(f"repair {(key := digest(failure.play))}", record, work)
        record.repairs[key] = None if found is None else [Action(**action) for action in found]


class Prover:
    """Repairs the failures of many tasks. Each wave of tasks profits from those before it.

    `with_solutions` tells the tasks whose solution the environment may be asked for. Failures that
    `most_replays` does not reach are left as they were. So are those under a harness that draws
    luck, unless `despite_luck` says that the caller checks their repairs for it.
    """

    def __init__(
        self,
        runner: EpisodeRunner,
        records: Sequence[TaskRecord],
        with_solutions: Callable[[str], bool] = lambda _: True,
        most_replays: float = math.inf,
        despite_luck: bool = False,
    ) -> None:
        self.unrepeated = 0
        """How many of the failures did not fail again."""
        self.has_skipped_luck = False
        self._runner = runner
        self._records = records
        self._with_solutions = with_solutions
        self._despite_luck = despite_luck
        self._allowance = allowance = Allowance(most_replays)
        self._replayers = {
            id(record): Replayer(runner, record, _REPLAYS_OF_A_SEARCH, allowance)
            for record in records
        }
        self._patience = _PATIENCE
        self._has_found_any = False

    def replayer(self, record: TaskRecord) -> Replayer:
        return self._replayers[id(record)]

    @property
    def replays(self) -> int:
        return self._allowance.spent

    async def run(self, on_progress: Callable[[int, int], None] = lambda *_: None) -> None:
        """`on_progress` gets the failing tasks done, and all.

        Raises Fault in an outage, and SetupError if the episodes do not replay in this environment.
        """
        waiting = [r for r in self._records if distinct_failures(r)]
        if not self._despite_luck:
            self.has_skipped_luck = any(map(_depends_on_luck, waiting))
            waiting = [r for r in waiting if not _depends_on_luck(r)]
        done, tools = itertools.count(1), self._runner.info.tools

        async def repair(record: TaskRecord, usage: Usage, is_patient: bool) -> None:
            with contextlib.suppress(OutOfReplays):
                await self._repair(record, usage, is_patient)
            on_progress(next(done), len(waiting))

        if waiting:
            await self._require_the_same_environment()
        for wave in self._waves(waiting):
            await together(map(self._ask_for_a_solution, wave))
            unpassed = [id(record) for record in wave if not passing_plays(record)]
            usage, searched = Usage(self._records, tools), set(unpassed[: max(0, self._patience)])
            await together(repair(record, usage, id(record) in searched) for record in wave)
        untraced = self._without_a_cause(Usage(self._records, tools))
        chosen = itertools.islice(untraced, _MOST_TASKS_FOR_LOOKUPS)
        await together(itertools.starmap(self._find_lookups, chosen))

    async def _require_the_same_environment(self) -> None:
        """Elsewhere every play would fail, and that would be put down to the agent."""
        info, records = self._runner.info, self._records
        bare = (trace for r in records if not r.bare.candidate for trace in r.bare.scored)
        calls = Counter(turn.action.tool for trace in bare for turn in trace.turns if turn.acted)
        unknown = Counter(
            {name: calls[name] for name in calls.keys() - {t.name for t in info.tools}}
        )
        successes = [(record, win) for record in records for win in successes_of(record)[:1]]
        for record, success in successes[:_SUCCESSES_TRIED]:
            if await self.replayer(record).verdict(success.play):
                return
        if 2 * unknown.total() > calls.total():
            raise SetupError(f"{info.name} lacks the episodes' tools, such as {min(unknown)!r}")
        if successes:
            tried = len(successes[:_SUCCESSES_TRIED])
            raise SetupError(f"no recorded success passes again in {info.name}, of {tried} tried")

    def _waves(self, waiting: list[TaskRecord]) -> Iterator[list[TaskRecord]]:
        """Each is up to three times all before it, and no more than the replays seem to cover."""
        start = 0
        while start < len(waiting) and (left := self._allowance.most - self.replays) > 0:
            affordable = left * start / max(1, self.replays)
            size = max(1, int(min(3 * start, affordable))) if start else _FIRST_WAVE
            yield waiting[start : start + size]
            start += size

    async def _ask_for_a_solution(self, record: TaskRecord) -> None:
        if not (successes_of(record) or record.references) and self._with_solutions(record.task):
            given = await environments_solution(self._runner, record)
            record.references += [] if given is None else [given]

    async def _repair(self, record: TaskRecord, usage: Usage, is_patient: bool) -> None:
        """With `is_patient`, a task that has no passing play gets a search for one."""
        replayer = self.replayer(record)
        # The failure that got furthest is the likeliest to be one edit from passing.
        failures = sorted(distinct_failures(record), key=lambda f: -sum(map(usage.writes, f.play)))
        if not passing_plays(record) and (is_patient or self._has_found_any):
            record.found = await by_analogy(replayer, usage)
            if is_patient and not record.found:
                record.found = await by_a_lookup(failures[0], replayer, usage)
        for failure in failures:
            repaired = None
            if (verdict := await replayer.verdict(failure.play)) is False:
                search = RepairSearch(failure, replayer, usage)
                plays = passing_plays(record) or list(filter(None, record.repairs.values()))
                if (repaired := await search.towards(plays)) is None:
                    repaired = await search.among(_own_edits(failure, usage, replayer, is_patient))
            self.unrepeated += verdict is not False
            # A fault says nothing of the failure, which keeps its likely repair.
            if verdict is not None:
                record.repairs[digest(failure.play)] = repaired
        self._has_found_any |= record.found is not None
        self._patience += is_patient * (1 if any(record.repairs.values()) else -1)

    def _without_a_cause(self, usage: Usage) -> Iterator[tuple[TaskRecord, list[Action]]]:
        """For each needed call that no play of the agent's leads up to, a few plays with it."""
        chosen = Counter[object]()
        for record in (record for record in self._records if not passing_traces(record)):
            failures = {digest(t.play): t for t in record.bare.scored if not t.success}
            repairs = ((failures.get(key), play) for key, play in record.repairs.items())
            untraced = (
                (mistake.key, play)
                for failure, play in repairs
                if failure and play
                for mistake in mistakes_of(failure, Repair(play, True), record, usage)
                if mistake.is_untraced and chosen[mistake.key] < _TASKS_FOR_A_LOOKUP
            )
            for key, play in itertools.islice(untraced, 1):
                chosen[key] += 1
                yield record, min([*record.references, play], key=len)

    async def _find_lookups(self, record: TaskRecord, play: list[Action]) -> None:
        """As a solution, the play gains the lookups and checks that lead to its calls."""
        checker = SolutionChecker(self._runner, Memory(None), allowance=self._allowance)
        with contextlib.suppress(OutOfReplays):
            record.solution = await checker.check(record, play, "environment")


def _depends_on_luck(record: TaskRecord) -> bool:
    """An edit may move a call to a step with other luck, and pass by that alone."""
    return bool(record.bare.candidate and draws_luck(record.bare.candidate.layers))


def _own_edits(
    failure: Trace, usage: Usage, replayer: Replayer, is_patient: bool
) -> Iterator[list[Edit]]:
    suspected = list(own_edits.suspected(failure, usage))
    yield from ([edit] for edit in suspected)
    yield suspected
    last = max((edit.at for edit in suspected), default=0)
    for edits in own_edits.blind(failure, usage) if is_patient else ():
        if not replayer.afford(failure.play):
            return
        # An agent that gave up has left out what was to follow, too.
        yield suspected + edits if edits[0].at >= last else edits
