"""Finds the lookup or the check that a failure lacks, by where passing plays get their values."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig import Action
from envrig_rigger.observe.provenance import OPENING, mentions, values_in
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.pages import read_on_from
from envrig_rigger.repair.passing import passing_traces, successes_of
from envrig_rigger.repair.usage import Usage

_SHARE_FOR_A_CHECK = 0.8
_MOST_UNMADE_READS = 8
_Checks = dict[Route, TracedTurn]


class Lookup(NamedTuple):
    """A call that passing plays make, and that a failure lacks."""

    route: Route
    reads_on: Route | None = None
    """The route whose result it gives more of, as a second page does."""
    tried: int | None = None
    """The index of the failure's own try of it, which got an error."""
    call: Action | None = None
    """As a passing play of the same task made it."""


def unseen_values(failure: Trace, before: int, call: Action, usage: Usage) -> dict[str, list[str]]:
    """For each argument of the call, the values that the failure neither saw by then nor used."""
    texts = [failure.first.text, *(turn.observation.text for turn in failure.whole[:before])]
    texts += values_in([action.args for action in failure.play])
    seen, route = "\n".join(texts).lower(), usage.kinds.of(call)
    unseen = {}
    for argument, value in usage.kinds.without_free_text(call).args.items():
        # A person's name has no part that looks like a value, and is one as a whole.
        is_phrase = isinstance(value, str) and " " in value.strip() and not route.command
        values = [*values_in(value)] or [str(value).lower()] * is_phrase
        unseen[argument] = [
            v for v in values if v != route.command.lower() and not mentions(seen, v)
        ]
    return {argument: values for argument, values in unseen.items() if values}


def missing_lookup(
    failure: Trace, before: int, right: Action, record: TaskRecord, usage: Usage
) -> Lookup | None:
    """The first lookup on the way to the right call's values, of those that the failure lacks."""
    kinds, unseen = usage.kinds, unseen_values(failure, before, right, usage)
    made = {kinds.key(turn.action): index for index, turn in enumerate(failure.whole[:before])}
    for trace, index in _calls_of(right, passing_traces(record), usage):
        turns = trace.whole
        giving = {
            source for name in unseen for source in _giving(turns, index, name, unseen[name], usage)
        }
        for source in sorted(_with_their_sources(giving, turns, usage)):
            call = turns[source].action
            tried = made.get(kinds.key(call))
            if tried is not None and usage.is_unusual(failure.whole[tried]):
                return Lookup(kinds.of(call), tried=tried, call=call)
            if tried is None or source in giving:
                earlier = read_on_from(turns, source, usage)
                if earlier or tried is None:
                    return Lookup(kinds.of(call), earlier, call=call)
    return _usual_lookup(failure, before, right, list(unseen), usage)


def missing_page(failure: Trace, before: int, record: TaskRecord, usage: Usage) -> Lookup | None:
    """More of a result that the failure got, if every passing play of the task reads on."""
    kinds, found = usage.kinds, []
    made = {kinds.key(action) for action in failure.play[:before]}
    routes = {kinds.of(action) for action in failure.play[:before]}
    for trace in passing_traces(record):
        reads = (i for i, call in enumerate(trace.play) if not usage.writes(call))
        unmade = [i for i in reads if kinds.key(trace.play[i]) not in made][:_MOST_UNMADE_READS]
        pages = ((i, read_on_from(trace.whole, i, usage)) for i in unmade)
        calls = ((trace.play[i], earlier) for i, earlier in pages if earlier in routes)
        found.append(next((Lookup(kinds.of(c), earlier, call=c) for c, earlier in calls), None))
    return found[0] if found and all(found) else None


def missing_check(
    failure: Trace, before: int, call: Action, record: TaskRecord, usage: Usage
) -> Lookup | None:
    """A read that passing plays nearly always make before such a call, and the failure lacks.

    The call may be one that they rightly leave out. They then read about the same thing.
    """
    kinds, route, passing = usage.kinds, usage.kinds.of(call), passing_traces(record)
    about, earlier = _values(call, usage), failure.whole[:before]
    own = list(_calls_of(call, passing, usage))
    # What the agent does on other tasks says more than the looks that a reference was given.
    is_new = route not in map(kinds.of, failure.play) and usage.is_in_successes(route)
    own = [] if is_new and not successes_of(record) else own
    examples = own or (usage.examples(route) if is_new or not passing else [])
    checks = _checks_in(examples, usage)
    checks = checks or [_checks_about(trace.whole, about, usage) for trace in passing]
    modelled = examples[0][0].play[examples[0][1]] if examples else call
    for check, example in checks[0].items() if checks else ():
        shares_values = bool(_values(example.action, usage) & _values(modelled, usage))
        tries = [i for i, turn in enumerate(earlier) if kinds.of(turn.action) == check]
        tries = [i for i in tries if not shares_values or _values(earlier[i].action, usage) & about]
        if not all(usage.is_unusual(earlier[index]) for index in tries):
            continue
        # In one task's few plays, a read of something else may come first by chance.
        is_about_it = shares_values or any(_shows(example, value) for value in about)
        others = [] if is_about_it else _checks_in(usage.examples(route), usage)
        if _is_usual(check, checks) and _is_usual(check, others):
            is_ours = own or not examples
            return Lookup(
                check, None, max(tries, default=None), example.action if is_ours else None
            )
    return None


def guessed_argument(turn: TracedTurn, failure: Trace, usage: Usage) -> tuple[str, Route | None]:
    """An argument that other plays look up and this one did not, with that lookup; or else ""."""
    kinds, route = usage.kinds, usage.kinds.of(turn.action)
    made = set(map(kinds.of, failure.play))
    for name in kinds.without_free_text(turn.action).args:
        lookups = usage.lookups_for(route, name)
        was_looked_up = set(turn.sources.get(name, ())) - {OPENING}
        if lookups and not was_looked_up and (name in turn.unseen or made.isdisjoint(lookups)):
            return name, lookups[0]
    return "", None


def _calls_of(call: Action, traces: Sequence[Trace], usage: Usage) -> Iterator[tuple[Trace, int]]:
    """Where each of these plays first makes the call."""
    key = usage.kinds.key(call)
    for trace in traces:
        keys = (
            usage.kinds.key(action) if action.tool == call.tool else "" for action in trace.play
        )
        if (index := next((i for i, own in enumerate(keys) if own == key), None)) is not None:
            yield trace, index


def _giving(
    turns: Sequence[TracedTurn], index: int, argument: str, values: list[str], usage: Usage
) -> Iterator[int]:
    """For each value, the last lookup to show it before the turn at this index."""
    kinds = usage.kinds
    usual = usage.lookups_for(kinds.of(turns[index].action), argument)[:1]
    for value in values:
        lookups = (i for i in reversed(range(index)) if not kinds.is_message(turns[i].action))
        # A mere number turns up in many results by chance.
        is_number = not any(map(str.isalpha, value))
        fitting = (i for i in lookups if not is_number or kinds.of(turns[i].action) in usual)
        yield from itertools.islice((i for i in fitting if _shows(turns[i], value)), 1)


def _with_their_sources(indexes: set[int], turns: Sequence[TracedTurn], usage: Usage) -> set[int]:
    """What the user said is no lookup, and so ends a chain of them."""
    found = set(indexes)
    for index in reversed(range(max(indexes, default=-1) + 1)):
        if index in found:
            sources = {i for own in turns[index].sources.values() for i in own} - {OPENING}
            found.update(i for i in sources if not usage.kinds.is_message(turns[i].action))
    return found


def _usual_lookup(
    failure: Trace, before: int, right: Action, arguments: Sequence[str], usage: Usage
) -> Lookup | None:
    """As `missing_lookup`, by where other tasks' plays get these arguments."""
    kinds, route = usage.kinds, usage.kinds.of(right)
    last_tries = {kinds.of(turn.action): i for i, turn in enumerate(failure.whole[:before])}
    for argument in arguments:
        lookups = usage.lookups_for(route, argument)
        for lookup in lookups:
            earlier = (read_on_from(t.whole, i, usage) for t, i in usage.examples(lookup))
            if begun := next((each for each in earlier if each in last_tries), None):
                return Lookup(lookup, begun)
        if lookups and last_tries.keys().isdisjoint(lookups):
            return Lookup(lookups[0])
        tried = last_tries.get(lookups[0]) if lookups else None
        if tried is not None and usage.is_unusual(failure.whole[tried]):
            return Lookup(lookups[0], tried=tried)
    return None


def _is_usual(check: Route, plays: Sequence[_Checks]) -> bool:
    return sum(check in checks for checks in plays) >= _SHARE_FOR_A_CHECK * len(plays)


def _checks_in(calls: Sequence[tuple[Trace, int]], usage: Usage) -> list[_Checks]:
    return [_checks_before(trace.whole[:i], trace.play[i], usage) for trace, i in calls]


def _checks_before(turns: Sequence[TracedTurn], call: Action, usage: Usage) -> _Checks:
    """The reads about what the call is about, and all those since the last write."""
    checks = _checks_about(turns, _values(call, usage), usage)
    for turn in reversed(turns):
        if usage.writes(turn.action):
            break
        if not usage.kinds.is_message(turn.action):
            checks.setdefault(usage.kinds.of(turn.action), turn)
    return checks


def _checks_about(turns: Sequence[TracedTurn], about: set[str], usage: Usage) -> _Checks:
    reads = (turn for turn in reversed(turns) if not usage.writes(turn.action))
    return {usage.kinds.of(t.action): t for t in reads if _values(t.action, usage) & about}


def _values(call: Action, usage: Usage) -> set[str]:
    command = {*values_in(usage.kinds.of(call).command)}
    return {*values_in(usage.kinds.without_free_text(call).args)} - command


def _shows(turn: TracedTurn, value: str) -> bool:
    is_echo = value in values_in(turn.action.args)
    return not is_echo and mentions(turn.observation.text.lower(), value)
