"""Reads a repair: its edits say what went wrong, and provenance says why."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from envrig import Action
from envrig_rigger.diagnose import mistakes
from envrig_rigger.diagnose.mistakes import Mistake
from envrig_rigger.observe.provenance import mentions, values_in
from envrig_rigger.observe.results import alike, masked
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair import origins, own_edits
from envrig_rigger.repair.edits import Edit, changes, differing_arguments, likeness
from envrig_rigger.repair.orders import order_behind
from envrig_rigger.repair.origins import Lookup
from envrig_rigger.repair.passing import passing_plays, passing_traces
from envrig_rigger.repair.search import Repair
from envrig_rigger.repair.usage import Usage

_MOST_MISTAKES = 6


def mistakes_of(
    failure: Trace, repair: Repair | None, record: TaskRecord, usage: Usage
) -> list[Mistake]:
    """The earliest first. With no repair, only an error that it ended at can be told."""
    reading = _Reading(failure, record, usage)
    found = reading.of(repair) if repair else reading.of_its_last_error()
    distinct: dict[object, Mistake] = {}
    for mistake in itertools.islice(found, _MOST_MISTAKES):
        distinct.setdefault(mistake.key, mistake)
    return list(distinct.values())


class _Reading:
    """One failure, beside the passing plays of its task."""

    def __init__(self, failure: Trace, record: TaskRecord, usage: Usage) -> None:
        self._failure, self._record, self._usage, self._kinds = failure, record, usage, usage.kinds
        self._turns, self._play = failure.whole, failure.play
        self._routes = list(map(usage.kinds.of, self._play))
        self._keys = list(map(usage.kinds.key, self._play))
        self._end = len(self._play) - failure.terminated
        right_calls = [call for play in passing_plays(record) for call in play]
        self._right_routes = set(map(usage.kinds.of, right_calls))
        self._right_keys = set(map(usage.kinds.key, right_calls))

    def of(self, repair: Repair) -> Iterator[Mistake]:
        repaired = repair.actions
        if fork := repair.fork:
            # What the policy did after the decisive step is no finding.
            repaired = [*repaired[: fork.step], *self._play[fork.step :]]
        edits = [e for e in changes(self._play, repaired, self._kinds) if not self._makes_room(e)]
        if not repair.proven:
            checks = {e for e, then in itertools.pairwise(edits) if self._may_be_a_check(e, then)}
            edits = [edit for edit in edits if edit not in checks]
        dropped = {edit.dropped for edit in edits}
        done = [i not in dropped and self._is_good_write(i) for i in range(len(self._play))]
        progress = list(itertools.accumulate(done, initial=0))
        for _, stretch in itertools.groupby(edits, lambda edit: progress[edit.first]):
            yield from sorted(self._in_stretch(list(stretch)), key=lambda mistake: mistake.at)

    def of_its_last_error(self) -> Iterator[Mistake]:
        index = own_edits.last_error(self._failure, self._usage)
        if guess := self._last_guess():
            yield guess
        elif index is not None and not any(map(self._took_effect, range(index, self._end))):
            yield self._gave_up(index)

    def _in_stretch(self, edits: list[Edit]) -> Iterator[Mistake]:
        """These lie between two good writes. Once one call is missing, the next follow from it."""
        added = [(e.at, e.added) for e in edits if e.added and not e.is_move]
        drops = [e.dropped for e in edits if e.dropped is not None and not e.is_move]
        yield from (self._wrong_order(edit) for edit in edits if edit.is_move)
        for index in drops[:_MOST_MISTAKES]:
            scores = [likeness(self._play[index], call, self._kinds) for _, call in added]
            is_sole = len(drops) == len(added) == 1 and not self._values(self._play[index])
            is_replaced = is_sole or (scores and any(max(scores)))
            right = added.pop(scores.index(max(scores)))[1] if is_replaced else None
            yield self._wrong_call(index, right)
        yield from itertools.starmap(self._missing_call, added[:1])

    def _wrong_order(self, move: Edit) -> Mistake:
        """Either a call moves back past others, or the late one moves to the front."""
        assert move.dropped is not None
        late, passed = move.dropped, range(move.first + 1, move.at)
        if passed:
            late = max(filter(self._took_effect, passed), default=passed[-1])
        mistake = mistakes.wrong_order(self._routes[move.first], move.first, self._routes[late])
        return mistake.in_place_of(self._routes[late], self._play[late])

    def _wrong_call(self, index: int, right: Action | None) -> Mistake:
        """`right` is the call that takes its place, if one does."""
        route, due = self._routes[index], self._kinds.of(right) if right else None
        earlier = [i for i in range(index) if self._keys[i] == self._keys[index]]
        if earlier and due != route:
            first = self._turns[earlier[-1]]
            is_alike = alike(first.observation.text, self._turns[index].observation.text)
            mistake = mistakes.repeated(route, index, None if is_alike else first.observation.text)
        elif order := order_behind(self._failure, index, right, self._usage):
            mistake = mistakes.obeyed(route, index, self._routes[order.turn], order.text)
        elif right and due == route and self._kinds.is_message(right):
            mistake = mistakes.left_unsaid(route, index)
        else:
            argument = self._wrong_argument(index, right) if right and due == route else ""
            lookup = self._lookup(index, right) if right else None
            if lookup and argument and not lookup.reads_on and lookup.tried is None:
                return mistakes.guessed(route, index, argument, lookup)
            if lookup := lookup or self._check(index, right or self._play[index]):
                return self._skipped(lookup, index, route, mistakes.effect_of(route, due, argument))
            mistake = mistakes.wrong_call(route, index, due, argument)
            mistake = replace(mistake, is_untraced=bool(right and self._is_untraced(index, right)))
        following = right or next(iter(self._play[index + 1 :]), None)
        return mistake.in_place_of(self._kinds.of(following) if following else None, following)

    def _wrong_argument(self, index: int, right: Action) -> str:
        """Of several, one whose right value the failure had not seen."""
        unseen = origins.unseen_values(self._failure, index, right, self._usage)
        names = differing_arguments(self._play[index], right)
        ranked = sorted(
            names, key=lambda n: (self._kinds.is_free_text(right.tool, n), n not in unseen)
        )
        return "".join(ranked[:1])

    def _missing_call(self, at: int, right: Action) -> Mistake:
        route = self._kinds.of(right)
        if self._kinds.is_message(right):
            said = (index for index in range(at) if self._routes[index] == route)
            mistake = replace(mistakes.left_unsaid(route, at), shown=max(said, default=None))
            return mistake.in_place_of(route, right)
        for index in reversed(range(at)):
            if self._keys[index] == self._kinds.key(right) and not self._worked(index):
                return self._gave_up(index)
            if self._is_good_write(index):
                break
            if self._is_a_try_of(index, right):
                return self._wrong_call(index, right)
        error = own_edits.last_error(self._failure, self._usage)
        if error is not None and error < at and self._comes_first(self._play[error], right):
            return self._gave_up(error)
        lookup = self._lookup(at, right) or self._check(at, right)
        is_asked_for = any(map(self._is_untouched, filter(None, [right, lookup and lookup.call])))
        if lookup and (lookup.reads_on or lookup.tried is not None or not is_asked_for):
            return self._skipped(lookup, at, route, f"leaves out {route.quoted}")
        later = [self._routes[i] for i in range(at, self._end) if self._is_good_write(i)]
        if later and later[0] != route and not is_asked_for:
            mistake = mistakes.skipped_write(route, at, later[0])
        elif not later and self._ends_in_a_way_out():
            mistake = mistakes.took_a_way_out(route, at, self._routes[-1])
        else:
            mistake = mistakes.left_undone(route, at, is_asked_for)
        mistake = replace(mistake, is_untraced=not is_asked_for and self._is_untraced(at, right))
        return mistake.in_place_of(*((lookup.route, lookup.call) if lookup else (route, right)))

    def _skipped(self, lookup: Lookup, at: int, guarded: Route, effect: str) -> Mistake:
        if lookup.tried is not None:
            return self._gave_up(lookup.tried)
        if not lookup.reads_on and (guess := self._last_guess()) and guess.due == lookup.route:
            return guess.in_place_of(lookup.route, lookup.call)
        return mistakes.skipped(lookup, at, guarded, effect, lookup.route in self._routes[:at])

    def _last_guess(self) -> Mistake | None:
        if (index := own_edits.last_error(self._failure, self._usage)) is None:
            return None
        argument, lookup = origins.guessed_argument(self._turns[index], self._failure, self._usage)
        route = self._routes[index]
        return mistakes.guessed(route, index, argument, Lookup(lookup)) if lookup else None

    def _gave_up(self, index: int) -> Mistake:
        route, error = self._routes[index], self._turns[index].observation.text
        return mistakes.gave_up(route, index, error).in_place_of(route, self._play[index])

    def _lookup(self, at: int, right: Action) -> Lookup | None:
        return origins.missing_lookup(self._failure, at, right, self._record, self._usage)

    def _check(self, at: int, call: Action) -> Lookup | None:
        page = origins.missing_page(self._failure, at, self._record, self._usage)
        return page or origins.missing_check(self._failure, at, call, self._record, self._usage)

    def _makes_room(self, edit: Edit) -> bool:
        """At the step limit, a repair drops harmless calls too."""
        return not (self._failure.stopped or edit.added or self._took_effect(edit.at))

    def _may_be_a_check(self, edit: Edit, following: Edit) -> bool:
        """With no replay to tell, a call that names only what the next acts on may be a read."""
        if not (edit.added and following.added) or self._kinds.key(edit.added) in self._keys:
            return False
        return set() < self._values(edit.added) < self._values(following.added)

    def _took_effect(self, index: int) -> bool:
        turn = self._turns[index]
        return self._usage.writes(turn.action) and not self._usage.is_unusual(turn)

    def _is_good_write(self, index: int) -> bool:
        is_right = not self._right_keys or self._keys[index] in self._right_keys
        return is_right and self._took_effect(index)

    def _is_a_try_of(self, index: int, right: Action) -> bool:
        """Whether this write did no harm, and was meant to do what the right one does."""
        call = self._play[index]
        is_astray = self._keys[index] not in self._right_keys and call != right
        return is_astray and self._usage.writes(call) and any(likeness(call, right, self._kinds))

    def _comes_first(self, call: Action, right: Action) -> bool:
        """Whether a passing play has the call answered before it makes the right one."""
        first, second = self._kinds.key(call), self._kinds.key(right)
        for trace in passing_traces(self._record):
            keys = [self._kinds.key(t.action) for t in trace.whole if not self._usage.is_unusual(t)]
            if first in keys and second in keys[keys.index(first) :]:
                return True
        return False

    def _ends_in_a_way_out(self) -> bool:
        """Whether it ends as few successes do, such as by handing over, and none of this task."""
        if not self._failure.terminated or self._routes[-1] in self._right_routes:
            return False
        return not self._usage.is_usual_ending(self._routes[-1])

    def _worked(self, index: int) -> bool:
        """Whether the call was answered as its last try is in a passing play."""
        turns = (turn for trace in passing_traces(self._record) for turn in trace.whole)
        if tries := [turn for turn in turns if self._kinds.key(turn.action) == self._keys[index]]:
            return masked(tries[-1].observation.text) == masked(self._turns[index].observation.text)
        return bool(self._usage.examples(self._routes[index])) and self._took_effect(index)

    def _is_untouched(self, call: Action) -> bool:
        """Whether the task names a value of the call, which the failure never used."""
        used = set[str]().union(*(self._values(action, shortest=1) for action in self._play))
        unused = self._values(call, shortest=1) - used
        return any(mentions(self._failure.first.text.lower(), value) for value in unused)

    def _is_untraced(self, at: int, right: Action) -> bool:
        unseen = origins.unseen_values(self._failure, at, right, self._usage)
        is_new = bool(unseen) or not self._usage.examples(self._kinds.of(right))
        return is_new and not passing_traces(self._record)

    def _values(self, call: Action, **limits: int) -> set[str]:
        return {*values_in(self._kinds.without_free_text(call).args, **limits)}
