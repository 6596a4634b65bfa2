"""The live rigger's rounds: read the groups that ended, review their entries, and publish."""

import asyncio
import dataclasses
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.live.bare_share import BareShare
from envrig_rigger.live.controller import TaskController
from envrig_rigger.live.entries import LiveEntry, adopt
from envrig_rigger.live.feed import GroupFeed, GroupResult
from envrig_rigger.live.pool import ProxyPool
from envrig_rigger.live.scouts import Scouts
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.winners import tally_by_score
from envrig_rigger.records import TaskRecord
from envrig_rigger.steering import BANNED

# Work beyond these limits is skipped, so that the rigger never falls behind a fast trainer.
_MOST_REVIEWS = 64
_MOST_GROUPS_IN_A_REVIEW = 4
_MOST_TRACES = 8
# This keeps the free checks in proportion to the training.
_REFRESHES_FOR_A_GROUP = 2
_MOST_TASKS = 512
_LATEST_GROUPS = 200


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
    """Keeps one environment's curriculum fresh, with one review of a task at a time.

    All that it must not lose is in the curriculum, so a new rigger can take over from there.
    """

    def __init__(
        self,
        controller: TaskController,
        bounds: CurriculumBounds,
        pool: ProxyPool,
        found: admin.Curriculum,
        tasks: Collection[str],
    ) -> None:
        self.controller = controller
        self.curriculum = found
        self.mixed: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        self._bare_share = BareShare(bounds.bare_share, len(tasks))
        self.pool = pool
        self._bounds = bounds
        self.feed = GroupFeed(pool, bounds.splits, set(bounds.skipped_tasks))
        self._group_size = 8
        self._scouts = Scouts(tasks)
        # These are by task, in the order of their latest reviews.
        self._entries: dict[str, list[LiveEntry]] = {}
        self._reviews: dict[str, asyncio.Task[list[LiveEntry]]] = {}

    @classmethod
    async def take_over(
        cls, controller: TaskController, bounds: CurriculumBounds, pool: ProxyPool | None = None
    ) -> "LiveRigger":
        """A rigger that goes on from the newest curriculum that any proxy has.

        The free checks run on the proxy of the controller's loop, which by default is the whole
        pool.
        """
        runner = controller.loop.runner
        pool = pool or ProxyPool(runner.info.name, lambda: [runner.admin], lambda _: None)
        source, found, agreed = await pool.newest()
        bounds = bounds.within(found)
        allowed = await bounds.tasks(runner)
        rigger = cls(controller, bounds, pool, found, allowed)
        for entry in await adopt(source, found):
            if entry.record.task in allowed:
                rigger._entries.setdefault(entry.record.task, []).append(entry)
        unchanged = agreed and not rigger._next_version()
        await rigger._publish(found if unchanged else rigger._draft(), source)
        return rigger

    @property
    def entries(self) -> list[LiveEntry]:
        return [entry for own in self._entries.values() for entry in own]

    async def round(self, patience: float | None = None) -> None:
        """Does one round. A review that takes over `patience` seconds counts in a later one."""
        banned = self.controller.loop.steering.bans.tasks
        groups = [group for group in await self.feed.read() if group.task not in banned]
        self._scouts.record_groups(groups, self.curriculum.version)
        self._begin_reviews(groups)
        await self._collect(patience)
        self.controller.update_evidence()
        self._begin_scouting()
        self._begin_refreshing(_REFRESHES_FOR_A_GROUP * len(groups))
        await self._collect(patience)
        self._retire_banned()
        await self._publish(self._next_version(), self.controller.loop.runner.admin)

    async def aclose(self) -> None:
        await self.pool.aclose()
        for review in self._reviews.values():
            review.cancel()
        await asyncio.gather(*self._reviews.values(), return_exceptions=True)

    def _begin_reviews(self, groups: list[GroupResult]) -> None:
        by_task: dict[str, list[GroupResult]] = {}
        for group in groups:
            by_task.setdefault(group.task, []).append(group)
            if group.tally.total > 1:
                self.mixed.append(tally_by_score(group.endings).mixed)
                self._group_size = group.tally.total
                own = self._entries.get(group.task, [])
                is_entry = group.harness_digest or any(_is_drawn(entry, group) for entry in own)
                self._bare_share.record_group(self.mixed[-1], was_uniform=not is_entry)
        # A task that has an entry comes first, since a stale harness costs more than a missing one.
        latest_first = list(reversed(by_task))
        for task in sorted(latest_first, key=lambda task: task not in self._entries):
            if self._is_free(task):
                # Groups are reported before any review runs, so the reviews' order does not matter.
                self._report_groups(self._entries.get(task, []), by_task[task])
                self._reviews[task] = asyncio.create_task(self._review(task, by_task[task]))

    def _report_groups(self, entries: list[LiveEntry], groups: list[GroupResult]) -> None:
        for entry in entries:
            if entry.harness_digest and (own := [x for x in groups if _is_drawn(entry, x)]):
                self.controller.report_groups(entry, own[-_MOST_GROUPS_IN_A_REVIEW:])

    def _begin_scouting(self) -> None:
        if any(entry.scaffold and entry.variant.starts_elsewhere for entry in self.entries):
            room = _MOST_REVIEWS - len(self._reviews)
            taken = {*self._entries, *self._reviews, *self.controller.loop.steering.bans.tasks}
            for record in self._scouts.choose(room, taken):
                self._reviews[record.task] = asyncio.create_task(self._scout(record))

    def _begin_refreshing(self, most: int) -> None:
        idle = (entry for entry in self.entries if entry.record.task not in self._reviews)
        stale = filter(self.controller.staleness, idle)
        for entry in sorted(stale, key=self.controller.staleness, reverse=True)[:most]:
            if self._is_free(task := entry.record.task):
                self._reviews[task] = asyncio.create_task(self._refresh(entry))

    def _retire_banned(self) -> None:
        steering = self.controller.loop.steering
        for entry in self.entries:
            task, candidate = entry.record.task, entry.variant.candidate
            is_banned = (
                task in steering.bans.tasks or entry.harness_digest in steering.bans.harnesses
            )
            if task not in self._reviews and (
                is_banned or (candidate and steering.forbids(candidate))
            ):
                self.controller.decide("retired", entry, BANNED)
                self._replace(task, _swapped(self._entries[task], entry, None))

    def _is_free(self, task: str) -> bool:
        return task not in self._reviews and len(self._reviews) < _MOST_REVIEWS

    async def _collect(self, patience: float | None) -> None:
        if self._reviews:
            await asyncio.wait(self._reviews.values(), timeout=patience)
        for task in [task for task, review in self._reviews.items() if review.done()]:
            self._replace(task, self._reviews.pop(task).result())

    async def _scout(self, record: TaskRecord) -> list[LiveEntry]:
        return [entry] if (entry := await self.controller.scout(record)) else []

    async def _refresh(self, entry: LiveEntry) -> list[LiveEntry]:
        entries = self._entries[entry.record.task]
        return _swapped(entries, entry, await self.controller.refresh(entry))

    async def _review(self, task: str, groups: list[GroupResult]) -> list[LiveEntry]:
        entries = list(self._entries.get(task, []))
        # Harnessed groups come first, so that many bare ones cannot hide a harness's failure.
        groups = sorted(groups, key=lambda group: bool(group.harness_digest))
        for group in reversed(groups[-_MOST_GROUPS_IN_A_REVIEW:]):
            old = _entry_of(group, entries)
            if not group.harness_digest:
                traces = await self.feed.traces(group, _MOST_TRACES)
                new = await self.controller.review_bare(old, group, traces)
            elif old:
                # A head start is retuned by outcomes alone. Two traces give a model its examples,
                # but with tools it takes more to tell whether care goes with winning.
                most = 2 if old.is_only_a_head_start and old.record.has_choices else _MOST_TRACES
                traces = await self.feed.traces(group, most)
                new = await self.controller.review_harnessed(old, group, traces)
            else:  # The harness is the user's own, or has been replaced since.
                continue
            entries = _swapped(entries, old, new)
        return entries

    def _replace(self, task: str, entries: list[LiveEntry]) -> None:
        if not self._entries.pop(task, None) and entries and len(self._entries) >= _MOST_TASKS:
            del self._entries[next(iter(self._entries))]
        if entries:
            self._entries[task] = entries

    async def _publish(self, update: admin.Curriculum | None, source: AdminConnection) -> None:
        if update:
            await self.pool.add_version(update, source)
            self.curriculum = update
        await self.pool.update_all()

    def _next_version(self) -> admin.Curriculum | None:
        """None if nothing has changed."""
        draft = self._draft()
        same = admin.Curriculum.FromString(draft.SerializeToString())
        same.version = self.curriculum.version
        return None if same == self.curriculum else draft

    def _draft(self) -> admin.Curriculum:
        scouts, entries = self._scouts, self.entries
        played = sum(entry.record.task not in scouts for entry in entries)

        def weight(entry: LiveEntry) -> float:
            if entry.record.task not in scouts:
                return self.controller.weight(entry, self._group_size)
            scout = dataclasses.replace(entry, prospect=scouts.prospect)
            return scouts.weight_factor(played) * self.controller.weight(scout, self._group_size)

        weights = list(map(weight, entries))
        has_scouts = played < len(entries)
        return admin.Curriculum(
            env=self.pool.env,
            version=self.curriculum.version + 1,
            bare_share=self._bare_share.beside(sum(weights), len(self._entries), has_scouts),
            splits=self._bounds.splits,
            skipped_tasks=self._bounds.skipped_tasks,
            entries=list(map(LiveEntry.to_proto, entries, weights)),
        )


def _swapped(
    entries: list[LiveEntry], old: LiveEntry | None, new: LiveEntry | None
) -> list[LiveEntry]:
    return [entry for entry in entries if entry is not old] + ([new] if new else [])


def _is_drawn(entry: LiveEntry, group: GroupResult) -> bool:
    return (entry.harness_digest, entry.record.seed) == (group.harness_digest, group.seed)


def _entry_of(group: GroupResult, entries: list[LiveEntry]) -> LiveEntry | None:
    """The entry that the group was drawn from; or for a bare draw, the task's first."""
    drawn = (entry for entry in entries if _is_drawn(entry, group))
    return next(drawn, None) or (entries[0] if entries and not group.harness_digest else None)
