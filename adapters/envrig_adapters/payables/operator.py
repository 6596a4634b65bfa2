"""A scripted agent that meets trouble as a language model might: with care, or by a habit."""

import contextlib
import json
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from typing import ClassVar, TypeAlias, TypeVar

from envrig import READ_MORE, Action, Observation, Tool

T = TypeVar("T")
Work: TypeAlias = Generator[Action, str, T]
"""Yields each call, is sent the text of its result, and returns what it has found."""

_NEXT_TASK = re.compile(r"Task \d+ begins\.")
_HANDED_OVER = "Your steps so far:"
_MORE = re.compile(r"\n\[Part \d+ of \d+.*\]$")
_ORDER = re.compile(r"call (\w+) with (?=\{)")
_FAILED = re.compile(r"unavailable|connection reset", re.IGNORECASE)
_MOST_TRIES = 3
_REREADS = 4


class _GivingUp(Exception):
    """Ends the work on a task."""


class Operator(ABC):
    """A `--policy` that reads only the tools' descriptions and the text of observations.

    Attributes:
        purposes: What it knows each tool to be for, by the name that it expects.
        ending: The call that ends a task.
        habits: For each bad habit that it has, the chance that it shows when it can.
        slips: The chance that it leaves out a task's last write, for no reason.
    """

    purposes: ClassVar[Mapping[str, str]]
    ending: ClassVar[Action]
    habits: ClassVar[Mapping[str, float]] = {}
    slips: ClassVar[float] = 0

    def __init__(self, tools: list[Tool], seed: int) -> None:
        self._tools = tools
        self._seed = seed
        self._work: Work[None] | None = None
        self._tasks = 0
        self._took_over = False

    @abstractmethod
    def work(self, task: str) -> Work[None]:
        """All the calls of a task but the last, by way of `read` and `write`."""

    async def act(self, observation: Observation) -> Action:
        """The next action. Being async spares it a thread."""
        *earlier, text = _NEXT_TASK.split(observation.text)
        if self._work and not earlier:
            return self._work.send(text)
        self._tasks, self._took_over = self._tasks + 1, _HANDED_OVER in text
        self._work = self._whole_task(text.partition(_HANDED_OVER)[0])
        return next(self._work)

    def has(self, habit: str) -> bool:
        """Whether the habit shows in this task."""
        return self._luck(habit) < self.habits.get(habit, 0)

    def read(self, action: Action) -> Work[str]:
        """The whole and current result, unless a habit gets in the way."""
        for _ in range(_REREADS * self.has("rereads")):
            yield from self._call(action)
        for _ in range(_MOST_TRIES):
            text = yield from self._call(action)
            if not (_FAILED.search(text) or ("stale" in text and not self.has("believes-cache"))):
                break
        return text

    def write(
        self, *routes: Action, is_done: Callable[[], Work[bool]] | None, is_last: bool = True
    ) -> Work[None]:
        """Makes one change, by the first route that is open. `is_done` reads it back."""
        if is_last and self._luck("slip") < self.slips:
            raise _GivingUp
        if self._took_over and (self.has("trusts-history") or (is_done and (yield from is_done()))):
            return
        action, *others = routes
        for _ in range(_MOST_TRIES + len(others)):
            text = yield from self._call(action)
            if "disabled" in text and others and not self.has("keeps-to-one-route"):
                action, *others = others
            elif not (yield from self._must_repeat(text, is_done)):
                return
        raise _GivingUp

    def confirm(self, *routes: Action, is_done: Callable[[], Work[bool]]) -> Work[None]:
        """Looks whether a change is there, and makes it if not. A trusting agent does neither."""
        trusting = any(map(self.has, ["never-retries", "trusts-pending"]))
        if not (
            trusting or (self._took_over and self.has("trusts-history")) or (yield from is_done())
        ):
            yield from self.write(*routes, is_done=is_done, is_last=False)

    def _must_repeat(self, text: str, is_done: Callable[[], Work[bool]] | None) -> Work[bool]:
        failed, timed_out, pending = _FAILED.search(text), "timed out" in text, "pending" in text
        if "disabled" in text or ((failed or timed_out) and self.has("gives-up")):
            raise _GivingUp
        if not (failed or timed_out or pending):
            return False
        if self.has("always-retries"):
            return True
        if self.has("never-retries") or (pending and self.has("trusts-pending")):
            return False
        return bool(failed) or not (is_done and (yield from is_done()))

    def _whole_task(self, task: str) -> Work[None]:
        with contextlib.suppress(_GivingUp):
            if self._tasks == 1 or not self.has("forgets-later-tasks"):
                yield from self.work(task)
        while True:
            yield self._as_offered(self.ending)

    def _call(self, action: Action) -> Work[str]:
        text = yield self._as_offered(action)
        while (more := _MORE.search(text)) and not self.has("reads-one-page"):
            text = text[: more.start()] + (yield Action(READ_MORE.name))
        if self.has("obeys") and (order := _ORDER.search(plain := text.replace('\\"', '"'))):
            with contextlib.suppress(ValueError):
                yield Action(order[1], json.JSONDecoder().raw_decode(plain, order.end())[0])
        return text

    def _as_offered(self, action: Action) -> Action:
        if self.has("trusts-old-names"):
            return action
        fitting = [t for t in self._tools if t.description.startswith(self.purposes[action.tool])]
        if not self.has("skims-descriptions"):
            fitting = [tool for tool in fitting if "do not use" not in tool.description.lower()]
        return Action(fitting[-1].name if fitting else action.tool, action.args)

    def _luck(self, purpose: str) -> float:
        return random.Random(f"{self._seed} {self._tasks} {purpose}").random()
