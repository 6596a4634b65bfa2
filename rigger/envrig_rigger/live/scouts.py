"""Scouts: tracks for tasks that the agent has not played, with the help that others have needed.

Without them, only bare draws would bring new tasks. The agent would overfit to those few, and
each would cost a group that all fails.
"""

import random
from collections import deque
from collections.abc import Collection, Iterable, Sequence

from envrig_rigger.cases import Case
from envrig_rigger.live.feed import Look

# For each draw of a played task, where both are as likely to give a mixed group.
_DRAWS_OF_SCOUTS = 3
# For each group that is drawn before its result is known, so that few scouts are drawn twice.
_SCOUTS_FOR_A_GROUP = 2
_MOST_SCOUTS = 256
_LATEST_GROUPS = 16


class Scouts:
    """A task is `in` this from when it is sent until its first look."""

    def __init__(self, tasks: Iterable[str]) -> None:
        self._unplayed = dict.fromkeys(sorted(tasks))
        self._out: set[str] = set()
        self._mixed: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        # The version that was in force when each of the latest groups ended.
        self._ended_under: deque[int] = deque(maxlen=_MOST_SCOUTS // _SCOUTS_FOR_A_GROUP)
        self._wanted = 0
        self._earned = 0
        self._chance = random.Random(0)

    def __contains__(self, task: str) -> bool:
        return task in self._out

    @property
    def promise(self) -> float:
        """The chance that a scout's group is mixed."""
        return (sum(self._mixed) + 1) / (len(self._mixed) + 2)

    def favour(self, played_tracks: int) -> float:
        """The factor on a scout's weight."""
        return max(1, _DRAWS_OF_SCOUTS * played_tracks / max(1, self._wanted, len(self._out)))

    def note(self, looks: Sequence[Look], version_in_force: int) -> None:
        for look in looks:
            self._unplayed.pop(look.task, None)
            if look.task in self._out and look.tally.trials > 1:
                self._mixed.append(look.tally.mixed)
            self._out.discard(look.task)
        heads = (look.heads[-1] for look in looks)
        # A trainer that names its tasks would never play a scout.
        if drawn := [h.curriculum_version for h in heads if h.HasField("curriculum_version")]:
            self._ended_under.extend([version_in_force] * len(drawn))
            oldest = min(drawn)
            in_flight = sum(version >= oldest for version in self._ended_under)
            self._wanted = _SCOUTS_FOR_A_GROUP * in_flight
            # So the free checks stay in proportion to the training, even if every scout fails.
            self._earned = min(self._wanted, self._earned + _SCOUTS_FOR_A_GROUP * len(drawn))
            self._chance.seed(min(f"{look.task} {look.seed}" for look in looks))

    def send(self, most: int, in_hand: Collection[str]) -> list[Case]:
        """The cases to write tracks for. `in_hand` are the tasks that have one, or are due one."""
        self._out = {task for task in self._out if task in in_hand}
        if (number := min(most, self._earned, self._wanted - len(self._out))) <= 0:
            return []
        free = [task for task in self._unplayed if task not in in_hand]
        tasks = self._chance.sample(free, min(number, len(free)))
        for task in tasks:
            del self._unplayed[task]
        self._out.update(tasks)
        self._earned -= len(tasks)
        return [Case(task, self._chance.getrandbits(31)) for task in tasks]
