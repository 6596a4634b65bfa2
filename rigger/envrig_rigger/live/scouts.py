"""Scouts: entries for tasks that the agent has not played, with the help that others have needed.

Without them, only bare draws would bring new tasks. The agent would overfit to those few, and each
would cost a group that all fails.
"""

import random
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence

from envrig_rigger.live.feed import EndedGroup
from envrig_rigger.loop.groups import Group
from envrig_rigger.records import TaskRecord

# Scouts get this many draws for each of a played task, if their groups are as often mixed.
_DRAWS_OF_SCOUTS = 3
# There are this many scouts for each group in flight, so that few are drawn twice.
_SCOUTS_FOR_A_GROUP = 2
_MOST_SCOUTS = 256
_LATEST_GROUPS = 16


class Scouts:
    """Chooses the tasks to list as scouts. A task is `in` this from then until its first group."""

    def __init__(self, tasks: Iterable[str]) -> None:
        self._unplayed = dict.fromkeys(sorted(tasks))
        self._pending: set[str] = set()
        self._mixed: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        # The version that was in force when each of the latest groups ended.
        self._ended_under: deque[int] = deque(maxlen=_MOST_SCOUTS // _SCOUTS_FOR_A_GROUP)
        self._wanted = 0
        self._allowance = 0
        self._chance = random.Random(0)

    def __contains__(self, task: str) -> bool:
        return task in self._pending

    @property
    def prospect(self) -> float:
        """The chance that a scout's group is mixed."""
        return (sum(self._mixed) + 1) / (len(self._mixed) + 2)

    def weight_factor(self, played_entries: int) -> float:
        """The factor on a scout's weight."""
        return max(1, _DRAWS_OF_SCOUTS * played_entries / max(1, self._wanted, len(self._pending)))

    def record_groups(
        self, groups: Sequence[EndedGroup], read: Sequence[Group], version_in_force: int
    ) -> None:
        """`read` are those of the groups whose steps were read."""
        self._mixed.extend(
            g.by_score.mixed for g in read if g.task in self._pending and g.scored[1:]
        )
        for group in groups:
            self._unplayed.pop(group.task, None)
            self._pending.discard(group.task)
        # A trainer that names its tasks would never play a scout.
        if drawn := [group.headers[-1].curriculum_version for group in groups if group.was_drawn]:
            self._ended_under.extend([version_in_force] * len(drawn))
            oldest = min(drawn)
            in_flight = sum(version >= oldest for version in self._ended_under)
            self._wanted = _SCOUTS_FOR_A_GROUP * in_flight
            # The allowance keeps free checks in proportion to training, even if all scouts fail.
            self._allowance = min(self._wanted, self._allowance + _SCOUTS_FOR_A_GROUP * len(drawn))
            self._chance.seed(min(f"{group.task} {group.seed}" for group in groups))

    def choose(
        self, most: int, listed: Collection[str], may_solve: Callable[[], bool]
    ) -> list[TaskRecord]:
        """Records for up to `most` new scouts. `listed` are the tasks with an entry or a review."""
        self._pending = {task for task in self._pending if task in listed}
        if (number := min(most, self._allowance, self._wanted - len(self._pending))) <= 0:
            return []
        free = [task for task in self._unplayed if task not in listed]
        tasks = [task for task in self._chance.sample(free, min(number, len(free))) if may_solve()]
        for task in tasks:
            del self._unplayed[task]
        self._pending.update(tasks)
        self._allowance -= len(tasks)
        return [TaskRecord(task, self._chance.getrandbits(31)) for task in tasks]
