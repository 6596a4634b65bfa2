"""Finds solutions, from the cheapest source to the costliest, and keeps the best for each task."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cachetools import FIFOCache

from envrig import Action, EnvironmentInfo, SetupError
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.solution import Solution, Source
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.replays import Replayer
from envrig_rigger.play.rollouts import STEPS_WITHOUT_LIMIT, Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ExpertPolicy
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.analogies import by_analogy
from envrig_rigger.solutions.checking import SolutionChecker
from envrig_rigger.solutions.editing import edit_failures
from envrig_rigger.solutions.memory import Memory
from envrig_rigger.solutions.probing import by_a_lookup
from envrig_rigger.solutions.ranking import best_of, may_beat
from envrig_rigger.solutions.report import SolutionReport
from envrig_rigger.solutions.search import search
from envrig_rigger.solutions.sources import Sources, environments_solution
from envrig_rigger.solutions.successes import bare_actions, promising_successes
from envrig_rigger.solutions.teacher import TeacherUnavailable
from envrig_rigger.solutions.trivial import trivial_route
from envrig_rigger.support.journal import Journal, remember

_TASKS_KEPT = 1024


class SolutionBank:
    """The solutions of one environment's tasks, each found when it is first needed.

    What it finds for a task depends only on what its caller passes, and so never on timing.
    With `allow_held_out`, a held-out task has the agent's own successes, and still no others.
    With `wants_grounded`, the teacher is also asked for a task whose solution is ungrounded.
    A `report` goes on from that of an earlier bank.
    """

    def __init__(
        self,
        runner: EpisodeRunner,
        journal: Journal | None,
        *,
        sources: Sources | None = None,
        report: SolutionReport | None = None,
        allow_held_out: bool = False,
        wants_grounded: bool = False,
    ) -> None:
        self._runner = runner
        self._journal = journal
        self._sources = sources or Sources()
        self._allow_held_out = allow_held_out
        self._wants_grounded = wants_grounded
        self.report = report or SolutionReport(journal, self._sources.options.file)
        self.file = self._sources.file
        self.memory = Memory(journal)
        self._checker = SolutionChecker(runner, self.memory, self._sources.options.replays)
        self._held_out: set[str] | None = None
        self._listing = asyncio.Lock()
        self._best = FIFOCache[tuple[str, int], Solution | None](_TASKS_KEPT)

    async def solve(
        self, record: TaskRecord, dear: bool = True, asks_teacher: bool = True
    ) -> Solution | None:
        """Sets `record.solution` to the best that is known, and returns it.

        Without `dear` it uses only the sources that cost a few replays: the agent's successes, the
        environment, a file, and edits of the agent's failures. With it, it goes on to the expert, a
        search among choices, and the teacher.
        Raises Fault in an outage.
        """
        if not await self._may_use(record, "agent"):
            return None
        self._keep(record, None)
        if dear and any(trace.has_choices for trace in record.bare.traces):
            await self._from_expert(record)  # It is preferred, so this saves trimming the others.
        if is_for_training := await self._may_use(record, "environment"):
            await self._from_environment(record)
        for actions in promising_successes(record, self._kinds(record)):
            await self._offer(record, actions, "agent")
        if not is_for_training:
            return record.solution
        await self._from_file(record)
        if dear:
            if not (record.solution and record.solution.grounded):
                await self._from_expert(record)
            await self._from_search(record)
            if asks_teacher:
                await self._from_teacher(record)
        elif record.bare.scored and not (record.has_choices or self._runner.info.has_expert):
            await self._from_search(record)
        return record.solution

    async def add(self, record: TaskRecord, trace: Trace) -> Solution | None:
        """Takes in a success that the record lacks, such as a fork's. Returns the task's best."""
        if trace.success and await self._may_use(record, "agent"):
            self._keep(record, None)
            await self._offer(record, bare_actions(trace, []), "agent")
        return record.solution

    async def borrow(self, record: TaskRecord, usage: Usage) -> None:
        """For a task with no solution, follows other tasks' passing plays, or tries a lookup."""

        async def work() -> list[dict[str, Any]]:
            replayer = Replayer(self._runner, record, self._sources.options.replays)
            found = await by_analogy(replayer, usage)
            for failure in [] if found else record.bare.scored[:1]:
                found = await by_a_lookup(failure, replayer, usage)
            return list(map(asdict, found.actions if found else []))

        may_search = self._sources.options.search_steps and await self._may_use(record, "search")
        if not may_search or record.solution or record.task in self.report.weak_verifiers:
            return
        if actions := _actions(await self.memory.once("analogy", record, work)):
            await self._offer(record, actions, "search")

    async def find(self, record: TaskRecord) -> list[Action]:
        """The expert's own actions, as a Stage's `expert` plays them; none unless they pass."""

        async def work() -> list[dict[str, Any]]:
            return list(map(asdict, await self._ask_expert(record, None) or []))

        if not (self._runner.info.has_expert and await self._may_use(record, "expert")):
            return []
        return _actions(await self.memory.once("solution", record, work))

    async def expert_solves(self, record: TaskRecord, candidate: Candidate) -> bool:
        """This is not one of the free checks, since an expert may plan for minutes."""

        async def work() -> bool:
            try:
                return await self._ask_expert(record, candidate) is not None
            except SetupError:  # A leg of its Chain has no expert.
                return False

        key = f"expert {record.seed} {candidate.key} {record.task}"
        return await remember(self._journal, key, work)

    async def _from_environment(self, record: TaskRecord) -> None:
        async def work() -> list[dict[str, Any]] | None:
            given = await environments_solution(self._runner, record)
            return None if given is None else list(map(asdict, given))

        info = self._runner.info
        if info.has_solution and (given := await self.memory.once("reference", record, work)):
            # It gains lookups as it is checked, so it may beat a solution that seems more careful.
            self._keep(record, await self._checker.check(record, _actions(given), "environment"))

    async def _from_file(self, record: TaskRecord) -> None:
        if not (file := self.file):
            return
        for listed in file.for_task(self._runner.info.name, record.task, record.seed):
            failed = await self._offer(record, listed.actions, "file") is False
            if failed and listed.seed in (None, record.seed):
                self.report.failed_lines.add(listed.line)

    async def _from_expert(self, record: TaskRecord) -> None:
        is_known = record.solution and record.solution.source == "expert"
        if not is_known and (actions := await self.find(record)):
            self._keep(record, await self._checker.check(record, actions, "expert"))

    async def _from_search(self, record: TaskRecord) -> None:
        async def work() -> dict[str, Any]:
            replayer = Replayer(self._runner, record, self._sources.options.replays)
            finding = (
                edit_failures(replayer, budget)
                if has_tools
                else search(self._runner, record, budget)
            )
            actions, steps = await finding
            self.report.charge(search_steps=steps)
            found = await self._checker.check(record, actions, "search") if actions else None
            if actions is None or (actions and not found):
                return {}
            if evidence := await trivial_route(
                self._runner, record, found.actions if found else []
            ):
                return {"trivial": evidence}
            return {"actions": list(map(asdict, actions))}

        budget, played = self._sources.options.search_steps, record.bare.scored
        has_tools = bool(played) and not played[0].has_choices
        if record.solution or not budget:
            return
        result = await self.memory.once(f"search {budget}", record, work)
        if "trivial" in result:
            self.report.weak_verifiers[record.task] = result["trivial"]
        elif result:
            await self._offer(record, _actions(result["actions"]), "search")

    async def _from_teacher(self, record: TaskRecord) -> None:
        if not (teacher := self._sources.teacher) or record.task in self.report.weak_verifiers:
            return
        for attempt in range(teacher.rollouts):
            if record.solution and (record.solution.grounded or not self._wants_grounded):
                return
            work = functools.partial(teacher.play, self._runner, record, attempt, self.report)
            try:
                played = await self.memory.once(
                    f"teacher {teacher.identity} {attempt}", record, work
                )
            except TeacherUnavailable as cause:
                self.report.teacher_faults[record.task] = str(cause)
                return
            if played["fault"]:
                self.report.teacher_faults[record.task] = played["fault"]
            if played["actions"]:
                await self._offer(record, _actions(played["actions"]), "teacher")

    async def _offer(
        self, record: TaskRecord, actions: Sequence[Action], source: Source
    ) -> bool | None:
        """Whether the actions pass. They get no replay, and None, unless they could be the best."""
        if not may_beat(actions, record.solution, self._kinds(record)):
            return None
        self._keep(record, found := await self._checker.check(record, actions, source))
        return found is not None

    def _keep(self, record: TaskRecord, found: Solution | None) -> None:
        key = record.task, record.seed
        record.solution = self._best[key] = best_of([record.solution, self._best.get(key), found])

    def _kinds(self, record: TaskRecord) -> ActionKinds:
        best = [record.solution.trace] if record.solution else []
        return ActionKinds([*record.bare.scored, *best], self._runner.info.tools)

    async def _may_use(self, record: TaskRecord, source: Source) -> bool:
        info = self._runner.info
        if info.replay == "never":
            return False
        async with self._listing:
            if self._held_out is None:
                splits = [split.name for split in info.splits if split.held_out]
                listed = [await self._runner.client.tasks(info.name, split) for split in splits]
                self._held_out = {task.id for tasks in listed for task in tasks}
        return record.task not in self._held_out or (self._allow_held_out and source == "agent")

    async def _ask_expert(self, record: TaskRecord, under: Candidate | None) -> list[Action] | None:
        """The expert's actions, if they pass the verifier."""
        if not self._runner.info.has_expert or self._runner.info.replay == "never":
            return None
        rollout = await self._runner.check(ExpertPolicy(self._runner.admin), record, under)
        if not (under or rollout.success) and (why := _why_it_failed(rollout, self._runner.info)):
            self.report.expert_failures[record.task] = why
        return [move.action for move, _ in rollout.turns] if rollout.success else None


def _why_it_failed(rollout: Rollout, info: EnvironmentInfo) -> str:
    """Empty if the expert had no action for the task, which is no failure."""
    if rollout.fault:
        return str(rollout.fault)
    if rollout.steps >= (info.max_steps or STEPS_WITHOUT_LIMIT):
        return f"it had not ended after {rollout.steps:,} steps"
    return "its actions fail the verifier" if rollout.steps else ""


def _actions(fields: list[dict[str, Any]]) -> list[Action]:
    return [Action(**action) for action in fields]
