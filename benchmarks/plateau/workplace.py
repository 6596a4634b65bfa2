"""What the environments share: their splits, and which tasks have which trouble."""

import random
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from envrig import Task
from envrig_server import Environment

T = TypeVar("T")
KINDS = ("lost-reply", "pages", "order", "error")
COMMON = 0.8
"""The share of tasks with trouble in the split `troubled`."""
HELD_OUT_TASKS = 800
_SECOND_KIND = 0.15
_PAGE_SIZE = 3


class Workplace(Environment):
    """An environment whose tools give trouble of their own, in the share `trouble` of training."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30
    lost_reply: ClassVar[str]
    """What a write answers when it is unknown whether it went through."""

    def __init__(self, tasks: int = 200, trouble: float = 0) -> None:
        self._splits = {
            "train": (tasks, trouble),
            "plain": (HELD_OUT_TASKS, 0),
            "troubled": (HELD_OUT_TASKS, COMMON),
        }

    def tasks(self) -> list[Task]:
        sizes = ((split, size) for split, (size, _) in self._splits.items())
        return [numbered_task(split, number) for split, size in sizes for number in range(size)]

    def reset(self, task: Task, seed: int) -> str:
        chance = random.Random(f"{type(self).__name__} {task.id}")
        # These are drawn in every task, so that `trouble` changes nothing else about it.
        kinds = chance.sample(KINDS, 1 + (chance.random() < _SECOND_KIND))
        self.troubles = set(kinds if chance.random() < self._splits[task.split][1] else ())
        self._struck: set[str] = set()
        self._luck = f"{task.id} {seed}"
        return self.begin(chance)

    def observe(self) -> str:
        return "Go on with the task."

    @abstractmethod
    def begin(self, chance: random.Random) -> str:
        """Sets a task up, and gives its statement on one line."""

    def strikes(self, kind: str) -> bool:
        """True only the first time, in a task that has this kind of trouble."""
        is_due = kind in self.troubles and kind not in self._struck
        self._struck.add(kind)
        return is_due

    def commit(self, change: Callable[[], object], reply: str) -> str:
        """Makes a change. If its reply is lost, it is made with half of the seeds."""
        is_lost = self.strikes("lost-reply")
        if not is_lost or random.Random(self._luck).random() < 0.5:
            change()
        return self.lost_reply if is_lost else reply

    def page_of(self, rows: Sequence[T], start: int) -> tuple[Sequence[T], int | None]:
        """The rows from `start` that one result holds, and where the next result would start."""
        end = start + _PAGE_SIZE if "pages" in self.troubles else len(rows)
        return rows[start:end], end if end < len(rows) else None


def numbered_task(split: str, number: int) -> Task:
    return Task(f"{split}-{number}", split)


def ids(chance: random.Random, prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in chance.sample(range(1000, 10_000), count)]
