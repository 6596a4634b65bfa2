"""Gathers the episodes that end at the proxies into groups.

Successes tend to end first, so part of a group would look too easy. Forks and held-out episodes are
ignored. Rollouts with no group are pooled by task, which tells little on a large data set. If a
group spans several proxies, each proxy's part is judged by itself. When the trainer is faster than
the rigger, only a sample of the groups is read.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cachetools import FIFOCache

from envrig import Fault
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.live.proxies import FollowedProxy, Proxies
from envrig_rigger.loop.groups import Group
from envrig_rigger.observe.traces import Trace

_FEWEST_ROLLOUTS = 4
_MOST_TRACES = 16
_BACKLOG = 512
# Most of the groups that wait are of harnesses that have been replaced, and never fill.
_MOST_WAITING = 4096
_MOST_PAGES = 50
_JUDGED = (admin.ENDING_VERIFIED, admin.ENDING_FAULTED)


@dataclass
class EndedGroup:
    """The ended episodes of one group, which share a task and a harness.

    Where groups are small or there are none, it pools several. `headers` are trajectories without
    their steps.
    """

    task: str
    harness_digest: str
    headers: list[admin.Trajectory] = field(default_factory=list)
    sources: dict[str, AdminConnection] = field(default_factory=dict)
    """The proxy that has each episode, by its id."""

    @property
    def seed(self) -> int:
        scored = [header for header in self.headers if header.HasField("verdict")]
        return (scored or self.headers)[-1].seed

    @property
    def was_drawn(self) -> bool:
        """Whether the curriculum chose its task."""
        return self.headers[-1].HasField("curriculum_version") and not self.headers[-1].rigged


class GroupFeed:
    """Follows the proxies' trajectories, and gives each group once all of it has ended."""

    def __init__(
        self,
        proxies: Proxies,
        splits: Collection[str],
        skipped: Collection[str],
        has_many_tasks: bool,
    ) -> None:
        self.episodes = 0
        self.drawn = 0
        self._proxies = proxies
        self._splits = splits
        self._skipped = set(skipped)
        self._has_many_tasks = has_many_tasks
        self._unfinished = FIFOCache[tuple[str, str], list[admin.Trajectory]](_MOST_WAITING)
        self._too_small = FIFOCache[tuple[str, str, int], EndedGroup](_MOST_WAITING)

    async def read(self, banned: Collection[str]) -> list[EndedGroup]:
        """The groups that have ended since the last call, each proxy's oldest first.

        Of a group that spans proxies, each one's share counts once it has ended.
        """
        groups: list[EndedGroup] = []
        await self._proxies.ask_all(lambda proxy: self._read(proxy, groups))
        return [group for group in groups if group.task not in banned]

    async def _read(self, proxy: FollowedProxy, groups: list[EndedGroup]) -> None:
        source = proxy.admin
        for _ in range(_MOST_PAGES):
            page = await source.follow(self._proxies.env, proxy.cursor, _BACKLOG)
            proxy.cursor = page.cursor
            for header in filter(self._counts, page.trajectories):
                group_key = source.address, header.group
                self._unfinished.setdefault(group_key, []).append(_detached(header))
            # Any ending may be the one that a group was waiting for.
            ended = {header.group for header in page.trajectories} - set(page.unfinished_groups)
            for name in sorted(ended):
                groups += self._gather(self._unfinished.pop((source.address, name), []), source)
            if not page.more:
                return

    async def with_steps(self, groups: Sequence[EndedGroup], longest: int | None) -> list[Group]:
        """One group at a time, since a burst of reads would hold up the trainer's steps."""
        return [await self._with_steps(group, longest) for group in groups]

    async def _with_steps(self, group: EndedGroup, longest: int | None) -> Group:
        """Of a large group it reads an even sample, which is mixed if the group is."""
        sample = [header for header in group.headers if header.HasField("verdict")]
        if len(sample) > _MOST_TRACES:
            sample.sort(key=lambda header: (wire.score_of(header.verdict), header.verdict.success))
            stride = (len(sample) - 1) / (_MOST_TRACES - 1)
            sample = [sample[round(n * stride)] for n in range(_MOST_TRACES)]
        found = []
        for source in dict.fromkeys(group.sources[header.episode_id] for header in sample):
            own = [header for header in sample if group.sources[header.episode_id] is source]
            found += [
                (t.seed == group.seed, Trace.of(t, longest)) for t in await _read(source, own)
            ]
        traces, others = ([t for is_own, t in found if is_own is own] for own in (True, False))
        # They are sorted so that the order does not depend on which ended first.
        traces.sort(key=lambda trace: [turn.observation.key for turn in trace.turns])
        faults = (header.fault for header in group.headers if header.HasField("fault"))
        traces += [Trace(fault_kind=fault.kind, fault=fault.message) for fault in faults]
        may_recur = group.was_drawn or not self._has_many_tasks
        return Group(group.task, group.seed, group.headers[-1].harness, traces, may_recur, others)

    def _counts(self, header: admin.Trajectory) -> bool:
        """Whether to learn from it. A fork is left out, since it began with another's moves."""
        return (
            header.ending in _JUDGED
            and not (header.held_out or header.forked_from or header.group == CHECK_GROUP)
            and header.task.id not in self._skipped
            # A Reset that failed early has no split.
            and (not self._splits or header.task.split in (*self._splits, ""))
        )

    def _gather(self, headers: list[admin.Trajectory], source: AdminConnection) -> list[EndedGroup]:
        grown = {}
        for header in headers:
            self.episodes += 1
            self.drawn += header.HasField("curriculum_version")
            # Bare draws each have a seed of their own, so theirs are pooled.
            key = header.task.id, header.harness_digest, header.seed if header.harness_digest else 0
            empty = EndedGroup(header.task.id, header.harness_digest)
            grown[key] = self._too_small.setdefault(key, empty)
            grown[key].headers.append(header)
            grown[key].sources[header.episode_id] = source
        enough = {key: group for key, group in grown.items() if self._is_enough(group)}
        for key in enough:
            self._too_small.pop(key, None)
        return list(enough.values())

    def _is_enough(self, group: EndedGroup) -> bool:
        """Among many tasks, a small group would wait for ever for more rollouts of its own."""
        harness_faulted = any(header.fault.kind == "harness" for header in group.headers)
        return harness_faulted or len(group.headers) >= (
            2 if self._has_many_tasks else _FEWEST_ROLLOUTS
        )


async def _read(source: AdminConnection, headers: list[admin.Trajectory]) -> list[admin.Trajectory]:
    """Their whole records, but for those that a full store has dropped."""
    opened = {header.episode_id: header.opened_at for header in headers}
    request = admin.GetTrajectoriesRequest(episode_ids=opened)
    try:
        found = (await source.call(request, admin.GetTrajectoriesResponse)).trajectories
    except Fault:  # Their proxy has gone.
        return []
    # An id may have been used again, even for a held-out task.
    return [each for each in found if each.opened_at == opened[each.episode_id]]


def _detached(header: admin.Trajectory) -> admin.Trajectory:
    """A copy, since a part of a protobuf message keeps the whole message in memory."""
    return admin.Trajectory.FromString(header.SerializeToString())
