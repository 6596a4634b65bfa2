"""Keeps the bank from doing the same work twice, in bounded memory."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from envrig_rigger.records import TaskRecord
from envrig_rigger.support.journal import Journal, remember

# Answers are by seed, and each bare draw has a new one, so few older ones are asked for again.
_ANSWERS_KEPT = 1024
K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """A mapping that holds only the `size` entries that were set last."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self._size:
            self.popitem(last=False)


class Memory:
    """The results of the latest work on tasks, in front of the journal if there is one."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._answers: Recent[str, Any] = Recent(_ANSWERS_KEPT)

    async def once(self, what: str, record: TaskRecord, work: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON value that the work gives for this task and seed."""
        key = f"{what} {record.seed} {record.task}"
        if key in self._answers:
            answer = self._answers[key]
        else:
            answer = await remember(self._journal, key, work)
        self._answers[key] = answer
        return answer
