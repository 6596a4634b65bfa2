"""The lines of `envrig export`."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from envrig.protocol.replay import CHECK_GROUP
from envrig.trajectories import Json, as_plain
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.reader import StoreReader

DROPPED = "dropped by the full store meanwhile"
CHECKED = "played by envrig as a check"


@dataclass(frozen=True)
class Selection:
    """Which episodes to export. The times are those of their opening."""

    wanted: admin.ListTrajectoriesRequest
    since: float = -math.inf
    until: float = math.inf
    harnessed: bool | None = None
    marks: frozenset[str] = frozenset()
    without_marks: frozenset[str] = frozenset()

    def episodes(self, reader: StoreReader) -> Iterator[tuple[int, admin.Trajectory]]:
        for number, head in reader.episodes(self.wanted):
            is_in_time = self.since <= head.opened_at < self.until
            fits = self.marks.issubset(head.marks) and self.without_marks.isdisjoint(head.marks)
            if is_in_time and fits and self.harnessed in (None, bool(head.harness_digest)):
                yield number, head


def exported(
    reader: StoreReader, selection: Selection, left_out: Counter[str] | None = None
) -> Iterator[Json]:
    return (as_plain(episode, episode.steps) for episode in selected(reader, selection, left_out))


def selected(
    reader: StoreReader, selection: Selection, left_out: Counter[str] | None = None
) -> Iterator[admin.Trajectory]:
    """envrig's own checks are no agent's episodes, and come only if their group is asked for."""
    left_out = Counter() if left_out is None else left_out
    for number, head in selection.episodes(reader):
        if head.group == CHECK_GROUP != selection.wanted.group:
            left_out[CHECKED] += 1
        # It is read afresh, since it may have gone on, or been dropped, while the caller waited.
        elif trajectory := reader.numbered(number):
            yield trajectory
        else:
            left_out[DROPPED] += 1
