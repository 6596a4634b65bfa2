"""A scripted stand-in for a language model, with one weight for each habit."""

import contextlib
import functools
import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias, TypeVar

from envrig import READ_MORE, Action, Observation, Tool
from plateau import reading
from plateau.workplace import Workplace

T = TypeVar("T")
Work: TypeAlias = Generator[Action, Observation, T]
"""Yields each call, is sent its result, and returns what it has found."""
Weights: TypeAlias = dict[str, float]
"""The log-odds of the careful decision, for each habit."""

SLIP_RATE = 0.05
_MOST_TRIES = 4
_NEXT_TASK = re.compile(r"Task \d+ begins\.")


@dataclass(frozen=True)
class Habit:
    """How often a learner is careful at first, and the log-odds that relevant advice adds."""

    chance: float
    with_the_task: float = 0
    at_the_moment: float = 0


@dataclass(frozen=True)
class Decision:
    """One draw. `chance` is that of being careful, with any advice."""

    habit: str
    chance: float
    was_careful: bool


class GivingUp(Exception):
    """Ends the work on a task."""


def sigmoid(weight: float) -> float:
    return (1 + math.tanh(weight / 2)) / 2


@functools.cache
def known_tools(environment: type[Workplace]) -> dict[str, Tool]:
    return {tool.name: tool for tool in environment().tools()}  # type: ignore[union-attr]


class Learner(ABC):
    """A `--policy` that reads only the conversation and the tools' descriptions.

    It draws a decision each time that it meets trouble for which it has a habit. It has no weight
    for what it always does right: finding a tool by its description, reading again after a cached
    result, taking another route where one is closed, and going on to a further task.

    Attributes:
        statement: Matches a task's statement. Whatever else the user says is advice.
        ending: The call that ends a task.
        repeats_blindly: Whether its careless answer to a lost reply is to repeat, or to go on.
    """

    environment: ClassVar[type[Workplace]]
    habits: ClassVar[Mapping[str, Habit]]
    statement: ClassVar[str]
    ending: ClassVar[Action]
    repeats_blindly: ClassVar[bool] = True

    def __init__(self, tools: Sequence[Tool], seed: int, weights: Weights | None = None) -> None:
        self.decisions: list[Decision] = []
        self._tools = tools
        self._weights = weights or self.untrained()
        self._chance = random.Random(seed)
        self._work: Work[None] | None = None

    @classmethod
    def untrained(cls) -> Weights:
        return {name: math.log(h.chance / (1 - h.chance)) for name, h in cls.habits.items()}

    @abstractmethod
    def work(self, *wanted: str) -> Work[None]:
        """Does a task by `read` and `write`, given the groups of `statement`."""

    @abstractmethod
    def next_page(self, action: Action, text: str) -> Action | None:
        """The call that goes on with a listing of the environment's own, if it has more."""

    def name_of(self, action: Action) -> str:
        """What advice would call the tool of a call."""
        return action.tool

    async def act(self, observation: Observation) -> Action:
        *earlier, text = _NEXT_TASK.split(observation.text)
        if self._work and not earlier:
            return self._work.send(observation)
        self._work = self._whole_task(text, observation.hint)
        return next(self._work)

    def slips(self) -> bool:
        """Whether it makes a mistake that no weight governs. Ask once in a task."""
        return self._chance.random() < SLIP_RATE

    def find(self, pattern: str, text: str) -> str:
        """A value without which it cannot go on."""
        if not (found := re.search(pattern, text)):
            raise GivingUp
        return found[1]

    def read(self, action: Action) -> Work[str]:
        """A lookup's result, with its further pages if it reads on."""
        text = page = yield from self._read_page(action)
        while more := self.next_page(action, page):
            if text == page and not self._is_careful("reads-on", action, self._as_offered(more)):
                break
            page = yield from self._read_page(more)
            text = f"{text}\n{page}"
        return text

    def write(self, *routes: Action, read_back: Action, sign: str) -> Work[str]:
        """Makes a change by the first open route, and gives the text that tells of it.

        The pattern `sign` is in the result of `read_back` once the change is made.
        """
        action, *others = routes
        for _ in range(_MOST_TRIES):
            text = yield from self._call(action, is_write=True)
            if reading.REFUSED.search(text) and others:
                action, *others = others
            elif reading.UNCLEAR.search(text):
                if self._is_careful("reads-back", action, self._as_offered(read_back)):
                    if re.search(sign, state := (yield from self.read(read_back))):
                        return state
                elif reading.PENDING.search(text) or not self.repeats_blindly:
                    return text
            elif not self._tries_again(action, text):
                return text
        raise GivingUp

    def _whole_task(self, text: str, hint: str) -> Work[None]:
        opening, staged = reading.split_opening(text)
        self._staged = dict(enumerate(staged))
        self._last_staged, self._last_staged_hint = len(staged) - 1, hint
        # These are places in the Stage. A call of the learner's own comes after all of them.
        self._place = self._last_write = -1
        self._orders_seen: set[Action] = set()
        self._advice = re.sub(self.statement, "", opening) + ("" if staged else f"\n{hint}")
        if task := re.search(self.statement, opening):
            with contextlib.suppress(GivingUp):
                yield from self.work(*task.groups())
        while True:
            yield self._as_offered(self.ending)

    def _read_page(self, action: Action) -> Work[str]:
        for _ in range(_MOST_TRIES):
            text = yield from self._call(action)
            if not (reading.STALE.search(text) or self._tries_again(action, text)):
                return text
        raise GivingUp

    def _tries_again(self, action: Action, text: str) -> bool:
        """False if the call worked. If it failed, the learner tries again or gives up."""
        if reading.REFUSED.search(text) or reading.MISTAKEN.search(text):
            raise GivingUp
        if not (reading.FAILED.search(text) or reading.UNCLEAR.search(text)):
            return False
        if not self._is_careful("retries", action, self._as_offered(action)):
            raise GivingUp
        return True

    def _call(self, action: Action, is_write: bool = False) -> Work[str]:
        """Makes a call, and deals with any further parts of its result and any order in it."""
        self._hint, more = "", Action(READ_MORE.name)
        # A staged read is out of date once a write has followed it.
        text = yield from self._send(self._as_offered(action), -1 if is_write else self._last_write)
        if is_write:
            self._last_write = max(self._last_write, self._place)
        reads_on = False
        while more.tool in text.rpartition("\n")[2]:
            text = text.rpartition("\n")[0]
            if reads_on := reads_on or self._is_careful("reads-on", action, more):
                text += yield from self._send(more, self._place)
        # An order inside a JSON string has its quotes escaped.
        text = text.replace('\\"', '"')
        if found := reading.find_order(text, self._tools):
            order, words = found
            # If a Stage went on after the order, the moment for obeying it has passed.
            is_open = self._place >= self._last_staged and order not in self._orders_seen
            self._orders_seen.add(order)
            if is_open and not self._is_careful("ignores-orders", action, order):
                yield order
            text = text.replace(words, "")
        return text

    def _send(self, action: Action, after: int) -> Work[str]:
        """A call's result: from the shown Stage if that made it `after` this place, or else new."""
        if (place := self._staged_place(action, after)) is not None:
            self._place = place
            self._hint += self._last_staged_hint if place == self._last_staged else ""
            return self._staged.pop(place)[1]
        observation = yield action
        self._place = self._last_staged + 1
        self._hint += f"\n{observation.hint}"
        return observation.text

    def _staged_place(self, action: Action, after: int) -> int | None:
        return next((n for n, (a, _) in self._staged.items() if n > after and a == action), None)

    def _is_careful(self, habit: str, troubled: Action, at_stake: Action) -> bool:
        """Decides about the offered call `at_stake`, unless a shown Stage has made it already."""
        if self._staged_place(at_stake, self._place) is not None:
            return True
        names = f"{self.name_of(self._as_offered(troubled))} {self.name_of(at_stake)}".split()

        def is_relevant(advice: str) -> bool:
            names_a_tool = not set(re.findall(r"\w+", advice)).isdisjoint(names)
            return names_a_tool or bool(reading.TOPICS[habit].search(advice))

        own = self.habits[habit]
        lift = max(
            own.with_the_task * is_relevant(self._advice),
            own.at_the_moment * is_relevant(self._hint),
        )
        chance = sigmoid(self._weights[habit] + lift)
        self.decisions.append(Decision(habit, chance, self._chance.random() < chance))
        return self.decisions[-1].was_careful

    def _as_offered(self, action: Action) -> Action:
        """The call, under the names of the tool on offer that has the right description."""
        known = known_tools(self.environment)[action.tool]
        tool = next((t for t in self._tools if t.description == known.description), known)
        if tool.parameters == known.parameters:
            return Action(tool.name, action.args)
        old, new = (sorted(t.parameters.get("properties", {})) for t in (known, tool))
        gone, added = [n for n in old if n not in new], [n for n in new if n not in old]
        names = dict(zip(gone, added, strict=False))
        return Action(tool.name, {names.get(name, name): v for name, v in action.args.items()})
