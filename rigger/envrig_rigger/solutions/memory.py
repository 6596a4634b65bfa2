"""Keeps the bank from doing the same work twice, in bounded memory."""

from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import FIFOCache

from envrig_rigger.records import TaskRecord
from envrig_rigger.support.journal import Journal, remember

# Answers are by seed, and each bare draw has a new one, so few older ones are asked for again.
_ANSWERS_KEPT = 1024


class Memory:
    """The results of the latest work on tasks, in front of the journal if there is one."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._answers = FIFOCache[str, Any](_ANSWERS_KEPT)

    async def once(self, what: str, record: TaskRecord, work: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON value that the work gives for this task and seed."""
        key = f"{what} {record.seed} {record.task}"
        if key in self._answers:
            answer = self._answers[key]
        else:
            answer = await remember(self._journal, key, work)
        self._answers[key] = answer
        return answer
