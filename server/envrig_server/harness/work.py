"""Bounds what a step's rules may cost, and keeps them from holding up other episodes.

Work is counted from sizes, and so is the same on every run. Its unit is one byte of text against
one instruction of a pattern, which is RE2's worst case.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Generator
from typing import TypeVar

from envrig import Fault

T = TypeVar("T")
Job = Generator[int, None, T]
"""An operation that yields the work of each of its parts before it does that part."""

# What Python spends on each of these, in that unit.
TEST_OF_A_RULE = 1 << 8
VALUE = 1 << 11
MATCH_OR_CHOICE = 1 << 13
FOLLOW_UP = 1 << 20

MOST_ON_THE_LOOP = 1 << 23
"""A job that has a larger part goes on in a thread, where RE2 searches without the GIL."""
# Nearly all steps do less work than this, and never pause.
_WITHOUT_A_PAUSE = 1 << 20
_SECONDS_BETWEEN_PAUSES = 0.002
# Threads are many, so that a large result does not queue behind a group's costly searches.
_threads = concurrent.futures.ThreadPoolExecutor(64, "envrig-rules")
_next_turn = 0.0


def _until_next_turn() -> float:
    """Long jobs take turns, and leave half of the time to steps, which need many turns."""
    global _next_turn
    now = time.monotonic()
    _next_turn = max(now, _next_turn + _SECONDS_BETWEEN_PAUSES) + _SECONDS_BETWEEN_PAUSES
    return _next_turn - now


def json_work(text: str) -> int:
    """Of reading or writing this JSON. Values are counted by the marks that come before them."""
    return len(text) + VALUE * sum(map(text.count, ",[{"))


def finish(job: Job[T], spend: Callable[[int], object] = lambda work: None) -> T:
    """The result of a job, without a pause."""
    try:
        while True:
            spend(next(job))
    except StopIteration as end:
        result: T = end.value
        return result


class StepWork:
    """What all the Contracts of a leg have spent on the agent's current step."""

    __slots__ = ("_limit", "_pause_at", "spent")

    def __init__(self, limit: int) -> None:
        self.spent = 0
        self._limit = limit
        self._pause_at = 0.0

    def spend(self, work: int, location: str) -> bool:
        """Counts work that is about to be done, and says whether to `pause` first.

        Raises a fault if it takes the step over its limit.
        """
        self.spent += work
        if self.spent > self._limit:
            message = f"this step's rules are over the limit rule_work ({self._limit})"
            raise Fault("harness", f"{location}: {message}")
        return self.spent > _WITHOUT_A_PAUSE and time.monotonic() > self._pause_at

    async def pause(self, seconds: float = 0) -> None:
        """Lets other episodes run."""
        await asyncio.sleep(seconds)
        self._pause_at = time.monotonic() + _SECONDS_BETWEEN_PAUSES

    async def run(self, job: Job[T], location: str) -> T:
        """The job's result. Its work is spent as it goes."""
        is_long = False
        try:
            while True:
                must_pause = self.spend(work := next(job), location)
                if work > MOST_ON_THE_LOOP:
                    break
                if must_pause:
                    await self.pause(_until_next_turn() if is_long else 0)
                    is_long = True
        except StopIteration as end:
            result: T = end.value
            return result

        def spend(work: int) -> None:
            # A thread that drops the GIL for each short search takes it back before the loop can.
            if self.spend(work, location):
                time.sleep(_until_next_turn())
                self._pause_at = time.monotonic() + _SECONDS_BETWEEN_PAUSES

        return await asyncio.get_running_loop().run_in_executor(_threads, finish, job, spend)
