"""The live loop: follow the rollouts, review the tracks that they bear on, and publish."""

import asyncio
import json
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_rigger.live.feed import Feed, Look
from envrig_rigger.live.tracks import NOTES_VERSION, Track, adopt
from envrig_rigger.live.tutor import Tutor
from envrig_rigger.workbench import Workbench

# The rigger samples a trainer that is faster than it, and never falls behind.
_MOST_REVIEWS = 64
_MOST_TRACKS = 512
# Bare draws weigh as much as this many good entries, so a few entries never take all the draws.
_BARE_WEIGHT = 4
_LATEST_GROUPS = 200


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the curriculum may hold. With no splits, it keeps those of the one in force."""

    splits: Collection[str] = ()
    skipped_tasks: Collection[str] = ()
    bare_share: float = 0.2


class LiveRigger:
    """All that it must not lose is in the curriculum, so a new one takes over from there."""

    def __init__(self, bench: Workbench, tutor: Tutor, scope: Scope, found: admin.Curriculum):
        self.tutor = tutor
        self.tracks: list[Track] = []
        self.curriculum = found
        self.mixed: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        self._bench = bench
        self._least_bare_share = scope.bare_share
        self._splits = sorted(scope.splits or found.splits)
        self._skipped = sorted({*scope.skipped_tasks, *found.skipped_tasks})
        self.feed = Feed(bench.admin, bench.info.name, self._splits, set(self._skipped))
        self._group_size = 8
        self._reviews: dict[asyncio.Task[Track | None], tuple[str, Track | None]] = {}

    @classmethod
    async def take_over(cls, bench: Workbench, tutor: Tutor, scope: Scope) -> "LiveRigger":
        found = await bench.admin.curriculum(bench.info.name)
        rigger = cls(bench, tutor, scope, found)
        tasks = await bench.client.tasks(bench.info.name)
        held_out = {split.name for split in bench.info.splits if split.held_out}
        splits = rigger._splits
        allowed = {
            t.id for t in tasks if t.split not in held_out and t.split in (splits or [t.split])
        }
        allowed -= set(rigger._skipped)
        rigger.tracks = [t for t in await adopt(bench.admin, found) if t.case.task in allowed]
        await rigger._publish()
        return rigger

    async def round(self, patience: float | None = None) -> None:
        """Reviews that take longer than `patience` go on, and count in a later round."""
        self._begin_reviews(await self.feed.news())
        if self._reviews:
            await asyncio.wait(self._reviews, timeout=patience)
        for review in [review for review in self._reviews if review.done()]:
            self._replace(self._reviews.pop(review)[1], review.result())
        self.tutor.take_stock()
        await self._publish()

    async def aclose(self) -> None:
        for review in self._reviews:
            review.cancel()
        await asyncio.gather(*self._reviews, return_exceptions=True)

    def _begin_reviews(self, looks: list[Look]) -> None:
        for look in looks:
            if look.tally.trials > 1:
                self.mixed.append(look.tally.mixed)
                self._group_size = look.tally.trials
        by_task: dict[str, list[Track]] = {}
        for track in self.tracks:
            by_task.setdefault(track.case.task, []).append(track)
        busy = {task for task, _ in self._reviews.values()}
        for look in reversed(looks):
            if look.task in busy or len(busy) >= _MOST_REVIEWS:
                continue
            own = _track_of(look, by_task.get(look.task, []))
            # Another harness is the user's own, or one that has been replaced since.
            if own or not look.harness_digest:
                busy.add(look.task)
                self._reviews[asyncio.create_task(self._review(own, look))] = look.task, own

    async def _review(self, track: Track | None, look: Look) -> Track | None:
        return await self.tutor.review(track, look, await self.feed.traces(look))

    def _replace(self, old: Track | None, new: Track | None) -> None:
        if old in self.tracks:
            self.tracks.remove(old)
        elif new and len(self.tracks) >= _MOST_TRACKS:
            del self.tracks[0]  # the one that was drawn least lately
        if new:
            self.tracks.append(new)

    async def _publish(self) -> None:
        entries = [track.entry(self.tutor.weight(track, self._group_size)) for track in self.tracks]
        scarcity = _BARE_WEIGHT / (_BARE_WEIGHT + sum(entry.weight for entry in entries))
        weaknesses = [
            {"name": weakness.name, "description": weakness.description, "extent": weakness.extent}
            for weakness in self.tutor.weaknesses
        ]
        update = admin.Curriculum(
            env=self._bench.info.name,
            version=self.curriculum.version,
            bare_share=max(self._least_bare_share, round(scarcity, 3)),
            splits=self._splits,
            skipped_tasks=self._skipped,
            entries=entries,
            notes_json=json.dumps({"version": NOTES_VERSION, "weaknesses": weaknesses}),
        )
        if update != self.curriculum:
            update.version += 1
            await self._bench.admin.put_curriculum(update)
            self.curriculum = update


def _track_of(look: Look, tracks: list[Track]) -> Track | None:
    """The track that was drawn; or for a bare draw, the task's first."""
    drawn = (
        t for t in tracks if (t.harness_digest, t.case.seed) == (look.harness_digest, look.seed)
    )
    return next(drawn, None) or (tracks[0] if tracks and not look.harness_digest else None)
