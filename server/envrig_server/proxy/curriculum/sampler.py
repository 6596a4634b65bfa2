"""One version of a curriculum, checked and ready to draw from."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_common.steering.bans import Bans, is_banned
from envrig_server.proxy.curriculum.tasks import TaskList
from envrig_server.service import draws


@dataclass(frozen=True)
class CheckedEntry:
    """A curriculum's entry that is known to be playable, with the facts about its harness."""

    task: str
    """Empty for an open entry."""
    seed: int
    harness: str
    harness_digest: str
    changes_tools: bool
    weight: float
    legs: frozenset[tuple[str, str]]
    """The environment and the task of each leg, the first one included."""
    tag: str
    skipped_tasks: tuple[str, ...]

    def is_banned(self, env: str, bans: Mapping[str, Bans]) -> bool:
        return is_banned(bans, env, self.harness, self.harness_digest, self.legs)


@dataclass(frozen=True)
class CheckedPin:
    """A pin of the steering. Its entry's weight is its share of all draws."""

    entry: CheckedEntry
    has_seed: bool


@dataclass(frozen=True, slots=True)
class _Choice:
    """An entry with the weight that it has in one kind of draw. With no entry, the draw is bare."""

    entry: CheckedEntry | None
    weight: float
    tasks: TaskList | None = None
    """What an open entry may take."""

    @property
    def changes_tools(self) -> bool:
        return self.entry is not None and self.entry.changes_tools


class _WeightedChoices:
    """Picks among choices in proportion to their weights, given a number in [0, 1)."""

    def __init__(self, choices: Iterable[_Choice]) -> None:
        self.choices = [choice for choice in choices if choice.weight]
        self._totals = list(itertools.accumulate(choice.weight for choice in self.choices))
        self.total = self._totals[-1] if self._totals else 0.0

    def pick(self, number: float) -> _Choice:
        if not self.choices:
            return _Choice(None, 0)
        last = len(self.choices) - 1
        return self.choices[bisect.bisect(self._totals, number * self.total, hi=last)]

    def with_same_tools(self) -> "_WeightedChoices":
        """The entries that take the place of one that changes the tools."""
        return _WeightedChoices(c for c in self.choices if c.entry and not c.changes_tools)


class CurriculumSampler:
    """Draws from one version of a curriculum. A draw's chance comes from the group's name alone.

    The pins come first, and the curriculum has the draws that they leave. `tagged` gives the tasks
    that an open entry with some tag may take.
    """

    def __init__(
        self,
        curriculum: admin.Curriculum,
        bare_tasks: TaskList,
        tagged: Callable[[str], TaskList],
        entries: Sequence[CheckedEntry],
        pins: Sequence[CheckedPin],
    ) -> None:
        self.curriculum = curriculum
        self.digests = {e.harness: e.harness_digest for e in [*entries, *(p.entry for p in pins)]}
        """Of its harnesses, by name."""
        self._bare_tasks = bare_tasks
        self._pins = pins
        choices = []
        self._open: list[tuple[CheckedEntry, TaskList]] = []
        self._of_task: dict[tuple[str, int], list[CheckedEntry]] = {}
        for entry in filter(lambda entry: entry.weight, entries):
            if entry.task:
                choices.append(_Choice(entry, entry.weight))
                self._of_task.setdefault((entry.task, entry.seed), []).append(entry)
            elif tasks := tagged(entry.tag).without(entry.skipped_tasks):
                choices.append(_Choice(entry, entry.weight, tasks))
                self._open.append((entry, tasks))
        self._all = _WeightedChoices(choices)
        self._same_tools = self._all.with_same_tools()

    def draw(self, request: rpc.ResetRequest) -> rpc.Draw:
        if request.task:
            return self._rigged(request)
        if self._pins and (pinned := self._pinned(request)):
            return pinned
        numbers = draws.DrawNumbers.of(request)
        is_bare = numbers.bare < self.curriculum.bare_share
        choice = _Choice(None, 0) if is_bare else self._all.pick(numbers.entry)
        # Redraw only if need be, so that clients with and without fixed tools mostly agree.
        if choice.changes_tools and request.fixed_tools:
            choice = self._same_tools.pick(numbers.other_entry)
        if (entry := choice.entry) is None:
            return draws.bare(numbers, self._bare_tasks, request.env, self.curriculum.version)
        if choice.tasks is None:
            return self._draw_of(entry, entry.task, entry.seed)
        seed = draws.open_seed(numbers, has_harness=bool(entry.harness_digest))
        return self._draw_of(entry, draws.task_from(numbers, choice.tasks), seed)

    def _rigged(self, request: rpc.ResetRequest) -> rpc.Draw:
        """Draws the harness alone, for the task and the seed that the request names."""
        numbers = draws.DrawNumbers.of(request)
        choices = _WeightedChoices(self._ways_to_draw(request.task, request.seed))
        choice = choices.pick(numbers.entry)
        if choice.changes_tools and request.fixed_tools:
            choice = choices.with_same_tools().pick(numbers.other_entry)
        return self._draw_of(choice.entry, request.task, request.seed)

    def _ways_to_draw(self, task: str, seed: int) -> Iterable[_Choice]:
        """Each weighs the share of all draws in which it gives this task."""
        for pin in self._pins:
            if pin.entry.task == task and (pin.entry.seed == seed or not pin.has_seed):
                yield _Choice(pin.entry, pin.entry.weight)
        unpinned = max(0, 1 - sum(pin.entry.weight for pin in self._pins))
        bare_share = self.curriculum.bare_share if self._all.total else 1
        if task in self._bare_tasks:
            yield _Choice(None, unpinned * bare_share / len(self._bare_tasks))
        of_entries = unpinned * (1 - bare_share)
        for entry, tasks in self._open:
            if task in tasks:
                yield _Choice(entry, of_entries * (entry.weight / self._all.total) / len(tasks))
        for entry in self._of_task.get((task, seed), ()):
            yield _Choice(entry, of_entries * (entry.weight / self._all.total))

    def _pinned(self, request: rpc.ResetRequest) -> rpc.Draw | None:
        numbers = draws.SteeringNumbers.of(request)
        totals = itertools.accumulate(pin.entry.weight for pin in self._pins)
        pin = next(
            (p for p, end in zip(self._pins, totals, strict=True) if numbers.pin < end), None
        )
        if pin is None or (pin.entry.changes_tools and request.fixed_tools):
            return None
        seed = pin.entry.seed if pin.has_seed else draws.seed_from(numbers.seed)
        return self._draw_of(pin.entry, pin.entry.task, seed)

    def _draw_of(self, entry: CheckedEntry | None, task: str, seed: int) -> rpc.Draw:
        draw = rpc.Draw(task=task, seed=seed, curriculum_version=self.curriculum.version)
        if entry:
            draw.harness, draw.harness_digest = entry.harness, entry.harness_digest
        return draw
