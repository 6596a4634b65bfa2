"""What the passing plays of all tasks show about an environment's tools."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from envrig import Action, Tool
from envrig_rigger.observe.provenance import OPENING
from envrig_rigger.observe.results import alike, form_of, masked
from envrig_rigger.observe.routes import ActionKinds, Route, exact_key
from envrig_rigger.observe.traces import Trace, TracedTurn, digest
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.passing import needed_calls, passing_plays, passing_traces, successes_of

_MOST_MODELS_ALIKE = 6
_MOST_EXAMPLES = 32
_WEIGHT_OF_A_FIRST_CALL = 8
_SHARE_FOR_USUAL = 2 / 3


class Usage:
    """Which routes write, what their results usually say, and where their arguments come from.

    It only orders the search and words the result. Whether a repair passes is the verifier's say.
    """

    def __init__(self, records: Sequence[TaskRecord], tools: Iterable[Tool] = ()) -> None:
        solutions = [record.solution.trace for record in records if record.solution]
        solutions += [record.found for record in records if record.found]
        played = [trace for record in records for trace in record.bare.scored]
        self.kinds = ActionKinds([*played, *solutions], tools)
        self._records = records
        self._declared = {t.name: t.read_only for t in self.kinds.tools if t.read_only is not None}
        self._played = [*played, *solutions]
        self._successes = [trace for record in records for trace in successes_of(record)]
        self._solutions = solutions
        self.usual_words = functools.cache(self._usual_words)
        self._accepted_results = functools.cache(self._find_accepted_results)

    def writes(self, action: Action) -> bool:
        """Where nothing tells, it does, unless it is a message."""
        reads = self._reads.get(self.kinds.of(action), self.kinds.is_message(action))
        return not self._declared.get(action.tool, reads)

    def is_unusual(self, turn: TracedTurn) -> bool:
        """Whether it was refused, or its result is unlike those that passing plays go on from."""
        route, text = self.kinds.of(turn.action), turn.observation.text
        usual = frozenset() if self.kinds.is_message(turn.action) else self.usual_words(route)
        if not (turn.acted and text) or 2 * len(usual & form_of(text)) >= len(usual):
            return not turn.acted
        if (route, masked(text)) in self._last_results:
            return False
        return not any(alike(text, other) for other in self._accepted_results(route))

    def is_usual_ending(self, route: Route) -> bool:
        """Whether most of the agent's successes end with it."""
        endings = [self.kinds.of(trace.play[-1]) for trace in self._successes if trace.whole]
        return endings.count(route) >= _SHARE_FOR_USUAL * len(endings)

    @functools.cached_property
    def models(self) -> list[Trace]:
        """Some passing plays for each sequence of writes."""
        by_writes = defaultdict[object, list[Trace]](list)
        for trace in [*self._successes, *self._solutions]:
            by_writes[tuple(map(self.kinds.of, filter(self.writes, trace.play)))].append(trace)
        commonest = sorted(by_writes.values(), key=len, reverse=True)[:_MOST_EXAMPLES]
        return [trace for own in commonest for trace in own[:: 1 + len(own) // _MOST_MODELS_ALIKE]]

    def is_in_successes(self, route: Route) -> bool:
        return route in self._own_calls

    def examples(self, route: Route) -> list[tuple[Trace, int]]:
        """Some calls of the route in the agent's successes, or else in solutions."""
        return self._own_calls.get(route) or self._solutions_calls.get(route, [])

    def lookups_for(self, route: Route, argument: str) -> list[Route]:
        """The routes whose results give this argument, if results mostly do; commonest first."""
        sources = self._sources.get((route, argument)) or self._sources.get((None, argument))
        if not sources or 2 * sources[None] > sources.total():
            return []
        return [source for source, _ in sources.most_common() if source]

    def never_gives(self, route: Route, argument: str) -> bool:
        """Whether passing plays get the arguments of this name elsewhere than from the route."""
        sources = self._sources.get((None, argument))
        return bool(sources and not sources[route])

    @functools.cached_property
    def _reads(self) -> dict[Route, bool]:
        """Each task votes, unless the verifier has needed a call of the route."""
        votes, needed = Counter[Route](), set[Route]()
        for record in self._records:
            votes.update(self._votes(record))
            calls = (call for call in needed_calls(record) if not self.kinds.is_message(call))
            needed.update(map(self.kinds.of, calls))
        return {route: lead > 0 for route, lead in votes.items()} | dict.fromkeys(needed, False)

    def _votes(self, record: TaskRecord) -> dict[Route, int]:
        """1 for a route that seems to read, and -1 for one whose calls every passing play has."""
        traces, repairs = passing_traces(record), list(filter(None, record.repairs.values()))
        worked = [turn for trace in traces for turn in trace.whole if not self.is_unusual(turn)]
        right = [*(turn.action for turn in worked), *itertools.chain(*record.references)]
        plays = {digest(play): play for play in [*passing_plays(record), *record.replays, *repairs]}
        keys = [set(map(self._key, play)) for play in plays.values()]
        routes = dict.fromkeys(map(self.kinds.of, right), -1)
        # A passing play lacks them, repeats them to no effect, or takes values from them.
        reads = [call for call in right if not all(self._key(call) in own for own in keys)]
        for trace in traces:
            seen = Counter((exact_key(turn.action), turn.observation.key) for turn in trace.whole)
            again = (t for t in trace.whole if seen[exact_key(t.action), t.observation.key] > 1)
            reads += [turn.action for turn in again if not self.is_unusual(turn)]
        for trace in [*traces, *record.bare.scored[:1]]:
            reads += map(trace.play.__getitem__, self._lookups_in(trace))
        # A solution or a repair has them, and has not needed them.
        reads += record.solution.actions if record.solution else []
        reads += [c for play in repairs for c in play if right and self.kinds.of(c) not in routes]
        return (routes if keys[1:] else {}) | dict.fromkeys(map(self.kinds.of, reads), 1)

    def _key(self, call: Action) -> str:
        return exact_key(call) if self.kinds.is_message(call) else self.kinds.key(call)

    def _lookups_in(self, trace: Trace) -> list[int]:
        """The indexes of the turns that gave values to later ones."""
        given = {i for t in trace.whole for name in self._strict(t) for i in t.sources[name]}
        return sorted(given - {OPENING})

    def _strict(self, turn: TracedTurn) -> list[str]:
        """The arguments that have sources, and are no free text."""
        return [n for n in turn.sources if not self.kinds.is_free_text(turn.action.tool, n)]

    @functools.cached_property
    def _sources(self) -> dict[tuple[Route | None, str], Counter[Route | None]]:
        """A call that worked shows where its arguments can be had, even in a failure.

        As a source, None is the user or the agent itself. As the route, it is any.
        """
        sources: dict[tuple[Route | None, str], Counter[Route | None]] = defaultdict(Counter)
        agents_own = set(map(id, self._successes))
        for trace in self._played:
            routes, earlier = list(map(self.kinds.of, trace.play)), set[Route]()
            told = {OPENING, *(i for i, a in enumerate(trace.play) if self.kinds.is_message(a))}
            for route, turn in zip(routes, trace.whole, strict=True):
                if trace.success or not self.is_unusual(turn):
                    # A later call may take its values from what the first brought about.
                    weight = 1 if route in earlier else _WEIGHT_OF_A_FIRST_CALL
                    earlier.add(route)
                    for name in turn.unseen if id(trace) in agents_own else ():
                        sources[route, name][None] += weight
                    for name in self._strict(turn):
                        found = [None if i in told else routes[i] for i in turn.sources[name]]
                        sources[route, name].update(found * weight)
                        sources[None, name].update(found * bool(trace.success))
        return sources

    @functools.cached_property
    def _own_calls(self) -> dict[Route, list[tuple[Trace, int]]]:
        return self._last_tries(self._successes)

    @functools.cached_property
    def _solutions_calls(self) -> dict[Route, list[tuple[Trace, int]]]:
        return self._last_tries(self._solutions)

    def _last_tries(self, traces: Iterable[Trace]) -> dict[Route, list[tuple[Trace, int]]]:
        """Each play's last call of a route is the least likely to have got an error."""
        calls = defaultdict(list)
        for trace in traces:
            routes = map(self.kinds.of, trace.play)
            for route, index in {route: index for index, route in enumerate(routes)}.items():
                calls[route].append((trace, index))
        return {route: own[:: 1 + len(own) // _MOST_EXAMPLES] for route, own in calls.items()}

    @functools.cached_property
    def _last_results(self) -> set[tuple[Route, str]]:
        """As the examples have them, but of every passing play."""
        passing = [*self._successes, *self._solutions]
        lasts = ({self.kinds.of(t.action): t.observation.text for t in p.whole} for p in passing)
        return {(route, masked(text)) for last in lasts for route, text in last.items()}

    def _find_accepted_results(self, route: Route) -> list[str]:
        """What each example's last call of the route got, and any call that gave a value."""
        results = []
        for trace, last in [*self._own_calls.get(route, ()), *self._solutions_calls.get(route, ())]:
            turns = trace.whole
            own = (i for i in self._lookups_in(trace) if self.kinds.of(turns[i].action) == route)
            results += [turns[i].observation.text for i in (last, *itertools.islice(own, 1))]
        return results

    def _usual_words(self, route: Route) -> frozenset[str]:
        """A command that no passing play has used is taken to answer as its tool's others do."""
        others = (r for r in {**self._own_calls, **self._solutions_calls} if r.tool == route.tool)
        calls = self.examples(route) or [call for other in others for call in self.examples(other)]
        uses = Counter(w for trace, i in calls for w in form_of(trace.whole[i].observation.text))
        return frozenset(w for w, n in uses.items() if n >= _SHARE_FOR_USUAL * len(calls))
