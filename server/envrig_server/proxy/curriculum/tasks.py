"""The lists of tasks that draws pick from, which cost little to make for each new version."""

import bisect
import functools
from collections.abc import Iterable

from envrig_server.proxy.backends.backend import Backend

_MOST_LISTS_KEPT = 256
_MOST_VIEWS_KEPT = 16


class TaskList:
    """Tasks in the backend's order."""

    def __init__(self, tasks: Iterable[str]) -> None:
        self._tasks = list(tasks)
        self._indices = {task: index for index, task in enumerate(self._tasks)}

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: int) -> str:
        return self._tasks[index]

    def find(self, task: str) -> int | None:
        """The task's index, or None if it is not listed."""
        return self._indices.get(task)

    def __contains__(self, task: str) -> bool:
        return self.find(task) is not None

    def without(self, tasks: Iterable[str]) -> "TaskList":
        """A view that copies nothing, so it costs only as much as the tasks that it leaves out."""
        gaps = {index for task in tasks if (index := self.find(task)) is not None}
        return _View(self, sorted(gaps)) if gaps else self


class _View(TaskList):
    """Another list, less the tasks at some indices."""

    def __init__(self, whole: TaskList, gaps: list[int]) -> None:
        self._whole = whole
        self._gaps = gaps
        self._kept_before = [gap - earlier for earlier, gap in enumerate(gaps)]
        """For each gap, how many of the view's tasks come before it."""

    def __len__(self) -> int:
        return len(self._whole) - len(self._gaps)

    def __getitem__(self, index: int) -> str:
        return self._whole[index + bisect.bisect(self._kept_before, index)]

    def find(self, task: str) -> int | None:
        if (index := self._whole.find(task)) is None:
            return None
        earlier = bisect.bisect_left(self._gaps, index)
        return None if self._gaps[earlier : earlier + 1] == [index] else index - earlier


class TrainingTasks:
    """Selects among a backend's tasks that are not held out."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.listed = functools.lru_cache(_MOST_LISTS_KEPT)(self._list)
        """As `select`, with no task left out."""
        # One version mostly leaves out what the last did.
        self.select = functools.lru_cache(_MOST_VIEWS_KEPT)(self._select)

    def _select(self, splits: frozenset[str], tag: str, left_out: frozenset[str]) -> TaskList:
        """Empty `splits` and an empty `tag` stand for all."""
        return self.listed(splits, tag).without(left_out)

    def _list(self, splits: frozenset[str], tag: str) -> TaskList:
        split_of, held_out = self._backend.tasks, self._backend.held_out
        return TaskList(
            task
            for task in (self._backend.tagged[tag] if tag else split_of)
            if (split := split_of[task]) not in held_out and (split in splits or not splits)
        )
