"""The live rigger's rounds: read the groups that ended, give them to the loop, and publish."""

import asyncio
from collections import deque
from collections.abc import Collection, Coroutine
from dataclasses import dataclass
from typing import Any

from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.live.changes import LadderChanges
from envrig_rigger.live.entries import adopt, entries_of
from envrig_rigger.live.feed import GroupFeed
from envrig_rigger.live.proxies import Proxies
from envrig_rigger.live.scouts import Scouts
from envrig_rigger.live.shares import shares
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.pool import Pool
from envrig_rigger.loop.state import MOST_TASKS
from envrig_rigger.loop.steering import BANNED
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.workbench.designer import ModelDesigner

# Work beyond this is skipped, so that the rigger never falls behind a fast trainer.
_MOST_JOBS = 64
# This keeps the free checks in proportion to the training.
_REFRESHES_FOR_A_GROUP = 2
_LATEST_GROUPS = 200
_LADDERS, _DESIGN = "", "\0"
"""They stand in place of a task, for the job that writes the open ladders and for a model's."""


@dataclass(frozen=True)
class CurriculumBounds:
    """What the curriculum may hold. With no splits, it keeps those of the one in force."""

    splits: Collection[str] = ()
    skipped_tasks: Collection[str] = ()
    bare_share: float | None = None

    def within(self, curriculum: admin.Curriculum) -> "CurriculumBounds":
        skipped = sorted({*self.skipped_tasks, *curriculum.skipped_tasks})
        return CurriculumBounds(sorted(self.splits or curriculum.splits), skipped, self.bare_share)

    async def tasks(self, runner: EpisodeRunner) -> set[str]:
        splits = self.splits or [split.name for split in runner.info.splits if not split.held_out]
        tasks = await runner.client.tasks(runner.info.name)
        return {task.id for task in tasks if task.split in splits} - set(self.skipped_tasks)


class LiveRigger:
    """Keeps one environment's curriculum fresh, with one job for a task at a time.

    All that it must not lose is in the curriculum, so a new rigger can take over from there.
    """

    def __init__(
        self,
        pool: Pool,
        bounds: CurriculumBounds,
        proxies: Proxies,
        found: admin.Curriculum,
        tasks: Collection[str],
        model: ModelDesigner | None,
    ) -> None:
        self.pool = pool
        self.proxies = proxies
        self.curriculum = found
        self.mixed: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        self.feed = GroupFeed(proxies, bounds.splits, bounds.skipped_tasks, len(tasks) > MOST_TASKS)
        self._bounds = bounds
        self._model = model
        self._task_count = len(tasks)
        self._group_size = 8
        self._scouts = Scouts(tasks)
        self._changes = LadderChanges(pool)
        self._jobs: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def take_over(
        cls,
        pool: Pool,
        bounds: CurriculumBounds,
        proxies: Proxies | None = None,
        model: ModelDesigner | None = None,
    ) -> "LiveRigger":
        """A rigger that goes on from the newest curriculum that any proxy has.

        The free checks run on the proxy of the pool's runner, which by default is the only one.
        """
        runner = pool.runner
        proxies = proxies or Proxies(runner.info.name, lambda: [runner.admin], lambda _: None)
        source, found, agreed = await proxies.newest()
        bounds = bounds.within(found)
        allowed = await bounds.tasks(runner)
        await adopt(pool, source, found)
        for task in pool.entries.keys() - allowed:
            del pool.entries[task]
        rigger = cls(pool, bounds, proxies, found, allowed, model)
        draft = await rigger._draft()
        if agreed and _same(draft, found):
            await rigger._publish(found, source)
        else:
            await rigger._publish(draft, runner.admin)
        return rigger

    async def round(self, patience: float | None = None) -> None:
        """Does one round. A job that takes over `patience` seconds counts in a later one."""
        pool = self.pool
        ended = await self.feed.read(pool.steering.bans.tasks)
        groups = await self.feed.with_steps(ended[-_MOST_JOBS:], pool.runner.longest_text)
        self._scouts.record_groups(ended, groups, self.curriculum.version)
        due: dict[str, TaskEntry] = {}
        for group in groups:
            if len(group.scored) > 1:
                self.mixed.append(group.by_score.mixed)
                self._group_size = len(group.scored)
            if entry := pool.observe(group, is_busy=group.task in self._jobs):
                due[group.task] = entry
        pool.allowance.settle(forgive=pool.is_starved)
        for task, entry in due.items():
            self._begin(task, self._review(entry))
        await self._collect(patience)

        pool.diagnose()
        pool.allowance.settle(forgive=pool.is_starved)
        self._begin(_LADDERS, pool.writer.write())
        if self._model and self._model.is_due(pool, self._task_count):
            self._begin(_DESIGN, self._model.design(pool, None))
        self._begin_scouting()
        self._begin_refreshing(_REFRESHES_FOR_A_GROUP * len(groups))
        await self._collect(patience)

        self._retire_banned()
        self._changes.report()
        draft = await self._draft()
        await self._publish(None if _same(draft, self.curriculum) else draft, pool.runner.admin)

    async def aclose(self) -> None:
        await self.proxies.aclose()
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)

    async def _review(self, entry: TaskEntry) -> None:
        await self.pool.review(entry)
        if entry.needs_refitting and self.pool.entries.get(entry.record.task) is entry:
            await self.pool.fitter.refit(entry)

    def _begin_scouting(self) -> None:
        pool = self.pool
        candidates = (entry.variant.candidate for entry in pool.entries.values())
        if not pool.designer and any(c and c.remedy == "head-start" for c in candidates):
            taken = {*pool.entries, *self._jobs, *pool.steering.bans.tasks}
            for record in self._scouts.choose(_MOST_JOBS - len(self._jobs), taken, pool.may_solve):
                self._begin(record.task, self._scout(record))

    async def _scout(self, record: TaskRecord) -> None:
        """Gives a task with no rollouts the help that others need, or none if it is short."""
        if await self.pool.solutions.solve(record, asks_teacher=False):
            self.pool.decisions.counts["scouted"] += 1
            record.bare.finding = "too-hard"
            await self.pool.fitter.refit(TaskEntry(record, record.bare))

    def _begin_refreshing(self, most: int) -> None:
        fitter, entries = self.pool.fitter, sorted(self.pool.entries.items())
        stale = [
            entry for task, entry in entries if task not in self._jobs and fitter.staleness(entry)
        ]
        for entry in sorted(stale, key=fitter.staleness, reverse=True)[:most]:
            self._begin(entry.record.task, fitter.refit(entry))

    def _begin(self, task: str, job: Coroutine[Any, Any, None]) -> None:
        is_busy = task not in (_LADDERS, _DESIGN) and len(self._jobs) >= 2 * _MOST_JOBS
        if task in self._jobs or is_busy:
            job.close()
        else:
            self._jobs[task] = asyncio.create_task(job)

    async def _collect(self, patience: float | None) -> None:
        if self._jobs:
            await asyncio.wait(self._jobs.values(), timeout=patience)
        for task in [task for task, job in self._jobs.items() if job.done()]:
            self._jobs.pop(task).result()

    def _retire_banned(self) -> None:
        pool = self.pool
        for task, entry in sorted(pool.entries.items()):
            candidate = entry.variant.candidate
            if task in pool.steering.bans.tasks or (candidate and pool.steering.forbids(candidate)):
                pool.decisions.add("retired", task, candidate, BANNED)
                del pool.entries[task]

    async def _publish(self, update: admin.Curriculum | None, source: AdminConnection) -> None:
        if update:
            await self.proxies.add_version(update, source)
            self.curriculum = update
        await self.proxies.update_all()

    async def _draft(self) -> admin.Curriculum:
        bounds = self._bounds
        drawn = shares(
            self.pool, self._scouts, self._task_count, bounds.bare_share, self._group_size
        )
        return admin.Curriculum(
            env=self.proxies.env,
            version=self.curriculum.version + 1,
            bare_share=drawn.bare,
            splits=bounds.splits,
            skipped_tasks=bounds.skipped_tasks,
            entries=await entries_of(self.pool, drawn),
        )


def _same(draft: admin.Curriculum, other: admin.Curriculum) -> bool:
    """Whether they differ in their versions alone."""
    copy = admin.Curriculum.FromString(draft.SerializeToString())
    copy.version = other.version
    return copy == other
