"""What a proxy counts of one environment. Plain numbers, since every step adds to them."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import FIFOCache

from envrig import Fault
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin

BOUNDS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
# Any further kind that a backend names counts as "other", so that labels stay bounded.
FAULT_KINDS = ("environment", "verifier", "harness", "transport", "capacity", "other")
_MOST_GROUPS = 10_000


class Latencies:
    """A histogram of durations, with a bucket for each of `BOUNDS` and one beyond."""

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0


@dataclass(slots=True)
class _Group:
    """A group's first score, and whether it has been counted, and counted as mixed."""

    first: float
    counted: bool = False
    mixed: bool = False


class EnvironmentCounters:
    """The counts of one environment's episodes, steps, faults and groups, for `/metrics`."""

    def __init__(self) -> None:
        self.open = self.groups = self.mixed_groups = 0
        self.own, self.backend = Latencies(), Latencies()
        self.episodes: Counter[tuple[str, ...]] = Counter()
        """By kind and outcome."""
        self.faults = Counter(dict.fromkeys(FAULT_KINDS, 0))
        self.fired = {"rule": 0, "hook": 0}
        self._groups = FIFOCache[int, _Group](_MOST_GROUPS)

    def count_step(self, own_seconds: float, backend_seconds: float, fired: Sequence[str]) -> None:
        own, backend = self.own, self.backend
        own.counts[bisect.bisect_left(BOUNDS, own_seconds)] += 1
        own.seconds += own_seconds
        backend.counts[bisect.bisect_left(BOUNDS, backend_seconds)] += 1
        backend.seconds += backend_seconds
        if fired:
            self.count_fired(fired)

    def count_fired(self, locations: Sequence[str]) -> None:
        for location in locations:
            self.fired["rule" if ".rules[" in location else "hook"] += 1

    def count_fault(self, fault: Fault) -> None:
        self.faults[fault.kind if fault.kind in FAULT_KINDS else "other"] += 1

    def count_end(self, group: str, harnessed: bool, outcome: str, score: float | None) -> None:
        kind = "check" if group == CHECK_GROUP else "harnessed" if harnessed else "bare"
        self.episodes[kind, outcome] += 1
        if group and kind != "check" and score is not None:
            self._count_in_group(hash(group), score)

    def _count_in_group(self, group: int, score: float) -> None:
        """A group counts at its second verdict, and as mixed at the first score that differs."""
        if (seen := self._groups.get(group)) is None:
            self._groups[group] = _Group(score)
            return
        self.groups += not seen.counted
        self.mixed_groups += not seen.mixed and score != seen.first
        seen.counted, seen.mixed = True, seen.mixed or score != seen.first


def outcome_of(ending: admin.Ending, success: bool) -> str:
    if ending == admin.ENDING_VERIFIED:
        return "success" if success else "failure"
    return admin.Ending.Name(ending).removeprefix("ENDING_").lower()
