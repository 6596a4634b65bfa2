"""Replays failures, and keeps each one's repair in its task's record."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from envrig import Action
from envrig_rigger.diagnose.mistakes import mistakes_of
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.traces import Trace
from envrig_rigger.options import SolutionOptions
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair import own_edits
from envrig_rigger.repair.analogies import by_analogy
from envrig_rigger.repair.edits import Edit, digest
from envrig_rigger.repair.search import Repair, RepairSearch
from envrig_rigger.repair.usage import Usage, passing_plays
from envrig_rigger.solutions.checking import SolutionChecker
from envrig_rigger.solutions.memory import Memory
from envrig_rigger.solutions.replays import Replayer
from envrig_rigger.solutions.sources import environments_solution
from envrig_rigger.support.concurrency import together

_FAILURES_OF_A_RIGGED_TASK = 3
_FIRST_WAVE = 4
# Once this many more searches have failed than succeeded, a task gets only the suspected edits.
_PATIENCE = 8
_REPLAYS_OF_A_SEARCH = 96
_TASKS_FOR_A_LOOKUP = 2


def distinct_failures(record: TaskRecord) -> list[Trace]:
    """Its bare failures that no replay has tried. Where there are choices, plays do not splice."""
    failures = (trace for trace in record.bare.scored if not (trace.success or trace.has_choices))
    distinct = {digest(trace.play): trace for trace in failures}
    return [trace for key, trace in distinct.items() if key not in record.repairs]


async def repair_task(record: TaskRecord, runner: EpisodeRunner, memory: Memory) -> None:
    """For the rigger: repairs a few of the task's failures, by its own record alone."""
    if not (record.solution and (failures := distinct_failures(record))):
        return
    usage, replayer = Usage([record], runner.info.tools), Replayer(runner, record)
    for failure in failures[: max(0, _FAILURES_OF_A_RIGGED_TASK - len(record.repairs))]:

        async def work(failure: Trace = failure) -> list[dict[str, Any]] | None:
            if await replayer.verdict(failure.play) is not False:
                return None
            actions = await RepairSearch(failure, replayer, usage).towards(passing_plays(record))
            return None if actions is None else list(map(asdict, actions))

        found = await memory.once(f"repair {(key := digest(failure.play))}", record, work)
        record.repairs[key] = None if found is None else [Action(**action) for action in found]


class Prover:
    """Repairs the failures of many tasks. Each wave of tasks profits from those before it.

    `with_solutions` tells the tasks whose solution the environment may be asked for.
    """

    def __init__(
        self,
        runner: EpisodeRunner,
        records: Sequence[TaskRecord],
        with_solutions: Callable[[str], bool] = lambda _: True,
        most_replays: float = math.inf,
    ) -> None:
        self.unrepeated = 0
        """How many of the failures did not fail again."""
        self._runner = runner
        self._records = records
        self._with_solutions = with_solutions
        self._most_replays = most_replays
        self._replayers = {id(r): Replayer(runner, r, _REPLAYS_OF_A_SEARCH) for r in records}
        self._patience = _PATIENCE
        self._analogies = 0

    def replayer(self, record: TaskRecord) -> Replayer:
        return self._replayers[id(record)]

    @property
    def replays(self) -> int:
        return sum(replayer.count for replayer in self._replayers.values())

    async def run(self, on_progress: Callable[[int, int], None] = lambda *_: None) -> None:
        """Raises Fault in an outage. `on_progress` gets the failing tasks done, and all."""
        waiting = [record for record in self._records if distinct_failures(record)]
        done, tools = itertools.count(1), self._runner.info.tools

        async def repair(record: TaskRecord, usage: Usage, is_patient: bool) -> None:
            await self._repair(record, usage, is_patient)
            on_progress(next(done), len(waiting))

        for wave in self._waves(waiting):
            usage, is_patient = Usage(self._records, tools), self._patience > 0
            await together(repair(record, usage, is_patient) for record in wave)
        await together(map(self._find_lookups, self._without_a_cause(Usage(self._records, tools))))

    def _waves(self, waiting: list[TaskRecord]) -> Iterator[list[TaskRecord]]:
        """Each is up to three times all before it, and no more than the replays seem to cover."""
        start = 0
        while start < len(waiting) and (left := self._most_replays - self.replays) > 0:
            affordable = left * start / max(1, self.replays)
            size = max(1, int(min(3 * start, affordable))) if start else _FIRST_WAVE
            yield waiting[start : start + size]
            start += size

    async def _repair(self, record: TaskRecord, usage: Usage, is_patient: bool) -> None:
        replayer, failures = self.replayer(record), distinct_failures(record)
        if not passing_plays(record) and self._with_solutions(record.task):
            given = await environments_solution(self._runner, record)
            record.references += [] if given is None else [given]
        if not passing_plays(record) and (is_patient or self._analogies):
            record.analogy = await by_analogy(replayer, usage)
            self._analogies += record.analogy is not None
        # The failure that got furthest is the likeliest to be one edit from passing.
        for failure in sorted(failures, key=lambda f: -sum(map(usage.writes, f.play))):
            repaired = None
            if (verdict := await replayer.verdict(failure.play)) is False:
                search = RepairSearch(failure, replayer, usage)
                if plays := passing_plays(record) or list(filter(None, record.repairs.values())):
                    repaired = await search.towards(plays)
                if repaired is None:
                    repaired = await search.among(_own_edits(failure, usage, replayer, is_patient))
            self.unrepeated += verdict is not False
            record.repairs[digest(failure.play)] = repaired
        has_searched = is_patient and not passing_plays(record)
        self._patience += has_searched * (1 if any(record.repairs.values()) else -1)

    def _without_a_cause(self, usage: Usage) -> Iterator[tuple[TaskRecord, list[Action]]]:
        """A few repairs for each needed call that no play of the agent's shows the way to."""
        chosen = Counter[object]()
        for record in self._records:
            for failure in (trace for trace in record.bare.scored if not trace.success):
                if not (repaired := record.repairs.get(digest(failure.play))) or record.solution:
                    continue
                found = (
                    m
                    for m in mistakes_of(failure, Repair(repaired, True), record, usage)
                    if m.is_untraced
                )
                if (mistake := next(found, None)) and chosen[mistake.key] < _TASKS_FOR_A_LOOKUP:
                    chosen[mistake.key] += 1
                    yield record, repaired
                    break

    async def _find_lookups(self, wanted: tuple[TaskRecord, list[Action]]) -> None:
        """The repaired play as a solution gains the lookups and checks that lead to its calls."""
        record, repaired = wanted
        checker = SolutionChecker(self._runner, Memory(None), SolutionOptions.replays)
        record.solution = await checker.check(record, repaired, "environment")
        self.replayer(record).count += checker.replays


def _own_edits(
    failure: Trace, usage: Usage, replayer: Replayer, is_patient: bool
) -> Iterator[list[Edit]]:
    suspected = list(own_edits.suspected(failure, usage))
    yield from ([edit] for edit in suspected)
    yield suspected
    for edits in own_edits.blind(failure, usage) if is_patient else ():
        if not replayer.afford(failure.play):
            return
        # An agent that gave up has left out what was to follow, too.
        yield (
            suspected + edits if edits[0].at >= max((e.at for e in suspected), default=0) else edits
        )
