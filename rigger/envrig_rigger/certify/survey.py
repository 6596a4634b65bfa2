"""What passing plays show of an environment. A perturbation is built from this alone."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from envrig import Action, EnvironmentInfo, Tool
from envrig_rigger.certify.plays import Play
from envrig_rigger.observe.routes import Route


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One task, with what is known to pass and to fail it with no harness.

    Attributes:
        task: The task's id.
        seed: The seed that its plays were made with.
        play: A passing play: the agent's own if it has one, and else a solution.
        others: Further passing plays.
        failures: The agent's failed plays.
        read_backs: For a route that `play` writes by, a read that shows whether its first call
            went through. A route is missing if no such read was found.
        unrepeatable: The routes whose first call fails the task if it is made once more.
    """

    task: str
    seed: int = 0
    play: Play
    others: Sequence[Play] = ()
    failures: Sequence[Play] = ()
    read_backs: Mapping[Route, Action] = field(default_factory=dict)
    unrepeatable: Collection[Route] = ()


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A sample of tasks, and what replays have shown of the tools.

    Attributes:
        env: The environment, with its tools.
        samples: The tasks that have a passing play.
        commands: For each tool that takes commands, the argument that holds them.
        reads: The routes that say that they only read, or that the verifier can do without.
        own_error: What the environment itself answers to a call that must be tried again, if it
            has been seen to.
    """

    env: EnvironmentInfo
    samples: Sequence[Sample]
    commands: Mapping[str, str] = field(default_factory=dict)
    reads: frozenset[Route] = frozenset()
    own_error: str = ""

    def route(self, action: Action) -> Route:
        """The kind of call that the `action` is."""
        argument = self.commands.get(action.tool, "")
        if argument and (words := str(action.args.get(argument, "")).split(maxsplit=1)):
            return Route(action.tool, argument, words[0])
        return Route(action.tool)

    def writes(self, action: Action) -> bool:
        """Whether the `action` may change something. Where nothing tells, it does."""
        return self.route(action) not in self.reads

    def tool(self, name: str) -> Tool:
        """The environment's tool of this `name`."""
        return next((tool for tool in self.env.tools if tool.name == name), Tool(name))

    def usual_result(self, route: Route) -> str:
        """The text of one of the `route`'s ordinary results."""
        calls = (call for sample in self.samples for call in sample.play.final_tries)
        return next((call.text for call in calls if self.route(call.action) == route), "")

    @functools.cached_property
    def routes(self) -> list[Route]:
        """Those of the samples' plays, the most common first."""
        return self._by_use(sample.play.actions for sample in self.samples)

    @functools.cached_property
    def endings(self) -> list[Route]:
        """The routes that have ended a task."""
        return self._by_use(sample.play.ending for sample in self.samples)

    @functools.cached_property
    def write_routes(self) -> list[Route]:
        """The routes that write and leave some task open, the most common first."""
        plays = [(sample.play.actions, sample.play.ending) for sample in self.samples]
        left_open = {
            route
            for actions, ending in plays
            for route in {*map(self.route, actions)} - {*map(self.route, ending)}
        }
        return [route for route in self.routes if route in left_open and route not in self.reads]

    @functools.cached_property
    def unrepeatable(self) -> list[Route]:
        """The write routes of which one call too many fails some task."""
        return [r for r in self.write_routes if any(r in s.unrepeatable for s in self.samples)]

    @functools.cached_property
    def lookups(self) -> list[Route]:
        """The reads that give values which later calls need, the most common first."""
        needed = self._by_use(s.play.without_checks(self.writes) for s in self.samples)
        return [route for route in needed if route in self.reads and route not in self.endings]

    def _by_use(self, plays: Iterable[Iterable[Action]]) -> list[Route]:
        """Ties keep the order of first use, so that no name decides anything."""
        uses = Counter(route for play in plays for route in dict.fromkeys(map(self.route, play)))
        offered = {tool.name for tool in self.env.tools}
        return [route for route, _ in uses.most_common() if route.tool in offered]
