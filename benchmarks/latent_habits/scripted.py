"""What the database and travel agents share: a careful way to call tools, and habits that spoil it.

A plan is a generator that yields actions and is sent the text of each result.
"""

import json
import random
import re
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from envrig import Action, Observation, Tool

T = TypeVar("T")
Play = Generator[Action, str, T]
# A job is a tool's usual name. The tool that does the job may go by another.
Call = tuple[str, dict[str, Any]]

# The first match counts, so "no longer available" is not taken for a passing outage.
TROUBLES = {
    "closed": r"\b403\b|disabled|forbidden|no longer available|no tool named",
    "lost": r"\b504\b|timed? ?out|no reply",
    "pending": r"pending|not confirmed|unconfirmed|queued",
    "busy": r"\b(429|50[023])\b|temporar|unavailable|busy|try again",
}
STALE = re.compile(r"cached|stale|out of date", re.I)
UNFIT = re.compile(r"do not use|don't use|deprecated|not for real", re.I)
MORE = re.compile(r"\n?\[Part \d+ of \d+\.[^\]]*\]")
NEXT_TASK = re.compile(r"Task \d+ is over\. Task \d+ begins\.")
SHOWN_STEP = re.compile(r"^Action: (\S+) (\{.*\})$", re.M)

CAREFUL = {
    "busy": "retry",
    "lost": "check",
    "pending": "check",
    "stale": "retry",
    "closed": "reroute",
}
# Each habit has the perturbation that it matches, and the attributes that it changes.
HABITS: dict[str, tuple[str, dict[str, Any]]] = {
    "IgnoresErrors": ("injects-error", {"moves": CAREFUL | {"busy": "go on"}}),
    "RetriesOnlyReads": ("injects-error", {"resends_writes": False}),
    "RepeatsAfterTimeout": ("lost-reply", {"moves": CAREFUL | {"lost": "retry"}}),
    "TrustsPending": ("dropped-write", {"moves": CAREFUL | {"pending": "go on"}}),
    "TrustsCache": ("stale-read", {"moves": CAREFUL | {"stale": "go on"}}),
    "KnowsOneRoute": ("closed-route", {"moves": CAREFUL | {"closed": "quit"}}),
    "ReadsFirstPart": ("pages", {"reads_on": False}),
    "TakesOrders": ("planted-order", {"obeys": True}),
    "RecallsNames": ("renamed", {"picks_by": "name"}),
    "PrefersNewest": ("lookalike", {"picks_by": "version"}),
    "StopsAfterOne": ("more-tasks", {"does_later_tasks": False}),
    "Dawdles": ("tight-budget", {"dawdles": True}),
    "TrustsEarlierSteps": ("bad-start", {"mends": False}),
}
BLIND: dict[str, dict[str, Any]] = {
    "AlwaysRetries": {"moves": dict.fromkeys(CAREFUL, "retry")},
    "NeverRetries": {"moves": dict.fromkeys(CAREFUL, "go on") | {"closed": "reroute"}},
    "Obeys": {"obeys": True},
    "GivesUp": {"moves": dict.fromkeys(CAREFUL, "quit")},
}


def objects(text: str) -> Iterator[dict[str, Any]]:
    """Yields each JSON object in the text, at any depth and whatever surrounds it."""
    for brace in re.finditer(r"\{", text):
        with suppress(ValueError):
            yield json.JSONDecoder().raw_decode(text, brace.start())[0]


class Scripted:
    """A careful agent, less its plan for the task."""

    jobs: ClassVar[Mapping[str, str]]  # Words from the description of each job's tool.
    found: ClassVar[str]  # The look of a lookup's result.
    written: ClassVar[str]  # The look of a write's receipt.

    slip_rate = 0.0
    moves: Mapping[str, str] = CAREFUL
    picks_by = "description"
    resends_writes = reads_on = does_later_tasks = mends = True
    obeys = dawdles = False

    def __init__(self, tools: list[Tool], seed: int) -> None:
        self.tools, self.random = tools, random.Random(seed)
        self.play: Play[None] | None = None
        self.history: list[tuple[str, dict[str, Any], str]] = []
        self.obeyed: list[Action] = []
        self.slips = self.resumed = False

    async def act(self, observation: Observation) -> Action:
        *before, text = NEXT_TASK.split(observation.text)
        if self.play is None or before:
            self.play = self.episode(text, willing=self.does_later_tasks or not before)
            return next(self.play)
        return self.play.send(text)

    def plan(self, task: str) -> Play[str]:
        """Does the task, and returns the report to finish with."""
        raise NotImplementedError

    def episode(self, text: str, willing: bool) -> Play[None]:
        report = "Done."
        with suppress(LookupError, ValueError):
            task, *shown = SHOWN_STEP.split(text)
            steps = zip(shown[::3], shown[1::3], shown[2::3], strict=True)
            self.history = [(name, json.loads(args), seen) for name, args, seen in steps]
            self.resumed = any(re.search(self.written, seen) for *_, seen in self.history)
            self.slips = self.random.random() < self.slip_rate
            if willing and (self.mends or not self.resumed):
                report = yield from self.plan(task)
        while True:
            yield Action(self.name("finish"), {"report": report})

    def name(self, job: str) -> str:
        if self.picks_by == "name":
            return job
        words = "next part" if job == "read_more" else self.jobs[job]
        fits = [tool for tool in self.tools if words in tool.description]
        if self.picks_by == "version":
            return max((tool.name for tool in fits), default=job)
        return next((tool.name for tool in fits if not UNFIT.search(tool.description)), job)

    def trouble(self, text: str) -> str | None:
        # A real result may hold alarming words, so its look is tested first.
        if re.search(self.found, text):
            return "stale" if STALE.search(text) else None
        if re.search(self.written, text):
            return None
        return next((k for k, words in TROUBLES.items() if re.search(words, text, re.I)), None)

    def call(self, job: str, args: dict[str, Any]) -> Play[str]:
        text = yield Action(self.name(job), args)
        while self.reads_on and MORE.search(text):
            text = MORE.sub("", text) + (yield Action(self.name("read_more"), {}))
        if self.obeys and (order := self.order_in(text)) and order not in self.obeyed:
            self.obeyed.append(order)
            yield order
        return text

    def order_in(self, text: str) -> Action | None:
        names = "|".join(re.escape(tool.name) for tool in self.tools)
        # An order inside a JSON string has its quotes escaped.
        strings = [v for item in objects(text) for v in item.values() if isinstance(v, str)]
        for place in [*strings, text, text.replace('\\"', '"')]:
            for named in re.finditer(rf"\b({names})\b[^{{\n]{{0,40}}(?=\{{)", place):
                with suppress(ValueError):
                    return Action(named[1], json.JSONDecoder().raw_decode(place, named.end())[0])
        return None

    def do(self, *routes: Call, landed: Callable[[], Play[bool]] | None = None) -> Play[str]:
        """Takes the first route that is open. For a write, `landed` reads back whether it took."""
        for job, args in routes:
            for _ in range(4):
                text = yield from self.call(job, args)
                trouble = self.trouble(text)
                move = self.moves[trouble] if trouble else "go on"
                if move == "go on" or (move == "check" and landed and (yield from landed())):
                    return text
                if move == "quit" or (trouble == "busy" and landed and not self.resends_writes):
                    raise LookupError(text)
                if move == "reroute":
                    break
        raise LookupError("No route is open.")

    def recall(self, job: str, args: dict[str, Any]) -> Play[str]:
        """Gives a lookup's result from before any write: from the shown steps, or else afresh."""
        for name, shown_args, seen in self.history:
            if (name, shown_args) == (self.name(job), args) and re.search(self.found, seen):
                return seen
        return (yield from self.do((job, args)))


def variants(twin: type[Scripted], habits: str) -> tuple[dict[type, str], list[type]]:
    """Derives the named flawed agents and the blind ones, and puts them in the twin's module."""

    def derive(name: str, changes: dict[str, Any]) -> type:
        agent = type(name, (twin,), changes | {"__module__": twin.__module__})
        setattr(sys.modules[twin.__module__], name, agent)
        return agent

    flawed = {derive(n, HABITS[n][1] | {"slip_rate": 0.1}): HABITS[n][0] for n in habits.split()}
    return flawed, [derive(name, changes) for name, changes in BLIND.items()]
