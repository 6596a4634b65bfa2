"""One version of a curriculum, checked and ready to draw from."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_common.steering.bans import Bans, is_banned
from envrig_server.service import draws


@dataclass(frozen=True)
class CheckedEntry:
    """A curriculum's entry that is known to be playable, with the facts about its harness."""

    task: str
    seed: int
    harness: str
    harness_digest: str
    changes_tools: bool
    weight: float
    legs: frozenset[tuple[str, str]]
    """The environment and the task of each leg, the first one included."""

    def is_banned(self, env: str, bans: Mapping[str, Bans]) -> bool:
        return is_banned(bans, env, self.harness, self.harness_digest, self.legs)


@dataclass(frozen=True)
class CheckedPin:
    """A pin of the steering. Its entry's weight is its share of all draws."""

    entry: CheckedEntry
    has_seed: bool


class _WeightedEntries:
    """Picks among entries in proportion to their weights, given a number in [0, 1)."""

    def __init__(self, entries: Sequence[CheckedEntry]) -> None:
        self._entries = [entry for entry in entries if entry.weight]
        self._totals = list(itertools.accumulate(entry.weight for entry in self._entries))

    def pick(self, number: float) -> CheckedEntry | None:
        if not self._entries:
            return None
        last = len(self._entries) - 1
        return self._entries[bisect.bisect(self._totals, number * self._totals[-1], hi=last)]


class CurriculumSampler:
    """Draws from one version of a curriculum. A draw depends on the group's name alone.

    The pins come first, and the curriculum has the draws that they leave.
    """

    def __init__(
        self,
        curriculum: admin.Curriculum,
        bare_tasks: Sequence[str],
        entries: Sequence[CheckedEntry],
        pins: Sequence[CheckedPin],
    ) -> None:
        self.curriculum = curriculum
        self.digests = {e.harness: e.harness_digest for e in [*entries, *(p.entry for p in pins)]}
        """Of its harnesses, by name."""
        self._bare_tasks = bare_tasks
        self._pins = pins
        self._all = _WeightedEntries(entries)
        self._same_tools = _WeightedEntries([entry for entry in entries if not entry.changes_tools])

    def draw(self, request: rpc.ResetRequest) -> rpc.Draw:
        if self._pins and (pinned := self._pinned(request)):
            return pinned
        numbers = draws.DrawNumbers.of(request)
        entry = None if numbers.bare < self.curriculum.bare_share else self._all.pick(numbers.entry)
        # Redraw only if need be, so that clients with and without fixed tools mostly agree.
        if entry and entry.changes_tools and request.fixed_tools:
            entry = self._same_tools.pick(numbers.other_entry)
        if entry is None:
            return draws.bare(numbers, self._bare_tasks, request.env, self.curriculum.version)
        return self._draw_of(entry, entry.seed)

    def _pinned(self, request: rpc.ResetRequest) -> rpc.Draw | None:
        numbers = draws.SteeringNumbers.of(request)
        totals = itertools.accumulate(pin.entry.weight for pin in self._pins)
        pin = next(
            (p for p, end in zip(self._pins, totals, strict=True) if numbers.pin < end), None
        )
        if pin is None or (pin.entry.changes_tools and request.fixed_tools):
            return None
        seed = pin.entry.seed if pin.has_seed else draws.seed_from(numbers.seed)
        return self._draw_of(pin.entry, seed)

    def _draw_of(self, entry: CheckedEntry, seed: int) -> rpc.Draw:
        return rpc.Draw(
            task=entry.task,
            seed=seed,
            harness=entry.harness,
            harness_digest=entry.harness_digest,
            curriculum_version=self.curriculum.version,
        )
