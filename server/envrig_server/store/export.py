"""The lines of `envrig export`."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from envrig.protocol.trajectories import Json, as_plain
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.reader import StoreReader

DROPPED = "dropped by the full store meanwhile"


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
    for number, _ in selection.episodes(reader):
        # It is read afresh, since it may have gone on, or been dropped, while the caller waited.
        if trajectory := reader.numbered(number):
            yield as_plain(trajectory, trajectory.steps)
        elif left_out is not None:
            left_out[DROPPED] += 1
