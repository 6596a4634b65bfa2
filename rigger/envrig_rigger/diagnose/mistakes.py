"""Reads a repair: its edits say what went wrong, and provenance says why."""

import itertools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from envrig import Action
from envrig_rigger.observe.provenance import mentions, values_in
from envrig_rigger.observe.results import masked
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair import origins, own_edits
from envrig_rigger.repair.edits import Edit, edits_between, likeness
from envrig_rigger.repair.orders import order_behind
from envrig_rigger.repair.origins import Lookup
from envrig_rigger.repair.search import Repair, differing_arguments
from envrig_rigger.repair.usage import Usage, passing_plays, passing_traces

RESULT = "{result}"
"""Stands in a sentence for the result that the mistake follows."""
_MOST_MISTAKES = 6
_OF_CALLS_MADE = (
    "guesses-argument",
    "wrong-tool",
    "wrong-order",
    "repeats-write",
    "obeys-tool-text",
)


@dataclass(frozen=True)
class Mistake:
    """One thing that a failure did wrong, or left out.

    Attributes:
        name: Its weakness, from the catalog.
        habit: Mistakes with the same name and habit are one weakness.
        sentence: What happened, in the environment's own words.
        route: The call that was misused or left out.
        at: The index, in the failure's play, before which the right call belongs.
        shown: The index of the turn at which it shows, where that is not `at`.
        due: The kind of call that was due there.
        right: That call, if a passing play of this task has it.
        guarded: For a skipped lookup or check, the call that it should come before.
        result: The result that it follows, if that matters.
        remark: The text that it obeyed.
        is_untraced: No play shows how an agent would come to the right call.
    """

    name: str
    habit: tuple[object, ...]
    sentence: str
    route: Route
    at: int
    _: KW_ONLY
    shown: int | None = None
    due: Route | None = None
    right: Action | None = None
    guarded: Route | None = None
    result: str = ""
    remark: str = ""
    is_untraced: bool = False

    @property
    def key(self) -> tuple[object, ...]:
        return self.name, *self.habit

    @property
    def is_a_call_made(self) -> bool:
        """Whether the failure's own call at `at` is the wrong one."""
        return self.name in _OF_CALLS_MADE


def changes(failure: Trace, repaired: list[Action], usage: Usage) -> list[Edit]:
    """The edits of a repair, the earliest first."""
    edits = edits_between(failure.play, repaired, usage.kinds, lambda _: True, has_ending=False)
    return sorted(edits, key=lambda edit: edit.first)


def mistakes_of(
    failure: Trace, repair: Repair | None, record: TaskRecord, usage: Usage
) -> list[Mistake]:
    """The earliest first. With no repair, only an error that it ended at can be told."""
    reading = _Reading(failure, record, usage)
    found = reading.of(repair) if repair else reading.of_an_error()
    distinct: dict[object, Mistake] = {}
    for mistake in itertools.islice(found, _MOST_MISTAKES):
        distinct.setdefault(mistake.key, mistake)
    return list(distinct.values())


class _Reading:
    """One failure, beside the passing plays of its task."""

    def __init__(self, failure: Trace, record: TaskRecord, usage: Usage) -> None:
        self._failure, self._turns, self._play = failure, failure.whole, failure.play
        self._usage, self._kinds = usage, usage.kinds
        self._routes = list(map(usage.kinds.of, self._play))
        self._keys = list(map(usage.kinds.key, self._play))
        self._record, self._passing = record, passing_traces(record)
        self._right_routes = {usage.kinds.of(a) for play in passing_plays(record) for a in play}
        self._right_calls = {usage.kinds.key(a) for play in passing_plays(record) for a in play}

    def of(self, repair: Repair) -> Iterator[Mistake]:
        repaired = repair.actions
        if fork := repair.fork:
            # What the policy did after the decisive step is no finding.
            repaired = [*repaired[: fork.step], *self._play[fork.step :]]
        edits = changes(self._failure, repaired, self._usage)
        edits = [edit for edit in edits if not self._makes_room(edit)]
        if not repair.proven:
            checks = [e for e, then in itertools.pairwise(edits) if self._may_be_a_check(e, then)]
            edits = [edit for edit in edits if edit not in checks]
        dropped = {edit.dropped for edit in edits}
        done = [i not in dropped and self._is_good_write(i) for i in range(len(self._play))]
        progress = list(itertools.accumulate(done, initial=0))
        for _, stretch in itertools.groupby(edits, lambda edit: progress[edit.first]):
            yield from self._in_stretch(list(stretch))

    def of_an_error(self) -> Iterator[Mistake]:
        if (index := own_edits.last_error(self._failure, self._usage)) is not None:
            name, lookup = origins.guessed_argument(self._turns[index], self._failure, self._usage)
            if lookup:
                yield self._guess(index, name, Lookup(lookup))
            elif not any(
                map(self._took_effect, range(index, len(self._play) - self._failure.terminated))
            ):
                yield self._gave_up(index)

    def _makes_room(self, edit: Edit) -> bool:
        """At the step limit, a repair drops harmless calls too."""
        return not (self._failure.stopped or edit.added or self._took_effect(edit.at))

    def _may_be_a_check(self, edit: Edit, following: Edit) -> bool:
        """With no replay to tell, a call that names only what the next acts on may be a read."""
        if not (edit.added and following.added) or self._kinds.key(edit.added) in self._keys:
            return False
        ours, theirs = ({*values_in(call.args)} for call in (edit.added, following.added))
        return set() < ours < theirs

    def _took_effect(self, index: int) -> bool:
        turn = self._turns[index]
        return self._usage.writes(turn.action) and not self._usage.is_unusual(turn)

    def _is_good_write(self, index: int) -> bool:
        is_right = not self._right_calls or self._kinds.key(self._play[index]) in self._right_calls
        return is_right and self._took_effect(index)

    def _in_stretch(self, edits: list[Edit]) -> Iterator[Mistake]:
        """These lie between two good writes. Once one call is missing, the next follow from it."""
        added = [(e.at, e.added) for e in edits if e.added and not e.is_move]
        drops = [e.dropped for e in edits if e.dropped is not None and not e.is_move]
        found = [self._wrong_order(edit) for edit in edits if edit.is_move]
        for index in drops[:_MOST_MISTAKES]:
            scores = [likeness(self._play[index], call, self._kinds) for _, call in added]
            is_sole = len(drops) == len(added) == 1 and not self._has_values(index)
            if is_sole or (scores and any(max(scores))):
                found.append(self._wrong_call(index, added.pop(scores.index(max(scores)))[1]))
            else:
                found.append(self._wrong_call(index, None))
        found += [self._missing_call(*first) for first in added[:1]]
        yield from sorted(found, key=lambda mistake: mistake.at)

    def _wrong_order(self, move: Edit) -> Mistake:
        assert move.dropped is not None
        passed = range(move.first + 1, move.at)
        late = (
            max(filter(self._took_effect, passed), default=move.at - 1) if passed else move.dropped
        )
        early, due = (self._kinds.of(self._play[index]) for index in (move.first, late))
        return Mistake(
            name="wrong-order",
            habit=(due,),
            sentence=f"Calls {early.quoted} before {due.quoted}, which must come first",
            route=early,
            at=move.first,
            due=due,
            right=self._play[late],
        )

    def _wrong_call(self, index: int, right: Action | None) -> Mistake:
        """`right` is the call that takes its place, if one does."""
        route, due = self._routes[index], right or next(iter(self._play[index + 1 :]), None)

        def mistake(name: str, habit: tuple[object, ...], sentence: str, **more: Any) -> Mistake:
            kind = self._kinds.of(due) if due else None
            return Mistake(name, habit, sentence, route, index, due=kind, right=due, **more)

        if not right and (same := [i for i in range(index) if self._keys[i] == self._keys[index]]):
            last = self._turns[same[-1]]
            when = f"it answers `{RESULT}`" if self._usage.is_unusual(last) else "it has worked"
            sentence = f"Sends the same {route.quoted} again after {when}"
            return mistake("repeats-write", (when,), sentence, result=last.observation.text)
        if order := order_behind(self._failure, index, right, self._usage):
            source = self._routes[order.turn]
            sentence = (
                f"Calls {route.quoted} as the text in a result of {source.quoted} tells it to"
            )
            return mistake("obeys-tool-text", (source,), sentence, remark=order.text)
        other, name = self._kinds.of(right) if right else None, ""
        if right and other == route:
            if self._kinds.is_message(right):
                return self._unsaid(index, right)
            name = self._wrong_argument(index, right)
            effect = f"gives {route.quoted} the wrong `{name}`"
        elif other:
            effect = f"uses {route.quoted} where {other.quoted} is needed"
        else:
            effect = f"calls {route.quoted} when it should not"
        lookup = self._lookup(index, right)
        if lookup and name and not lookup.reads_on and lookup.tried is None:
            return self._guess(index, name, lookup)
        if lookup := lookup or self._check(index, right or self._play[index]):
            return self._skipped(lookup, index, route, effect)
        weakness, sentence = (
            "guesses-argument" if name else "wrong-tool",
            effect[0].upper() + effect[1:],
        )
        is_untraced = bool(right and self._is_untraced(index, right))
        return mistake(weakness, (route, name or other), sentence, is_untraced=is_untraced)

    def _wrong_argument(self, index: int, right: Action) -> str:
        """Of several, one whose right value the failure had not seen."""
        unseen = origins.unseen_values(self._failure, index, right, self._usage)
        names = differing_arguments(self._play[index], right)
        return min(names, key=lambda n: (self._kinds.is_free_text(right.tool, n), n not in unseen))

    def _missing_call(self, at: int, right: Action) -> Mistake:
        route = self._kinds.of(right)
        if self._kinds.is_message(right):
            return self._unsaid(at, right)
        for index in reversed(range(at)):
            if self._keys[index] == self._kinds.key(right) and not self._worked(index):
                return self._gave_up(index)
            if self._is_good_write(index):
                break
            if self._is_a_try_of(index, right):
                return self._wrong_call(index, right)
        lookup = self._lookup(at, right) or self._check(at, right)
        is_asked_for = self._is_untouched(right) or (lookup and self._is_untouched(lookup.call))
        if lookup and (lookup.reads_on or lookup.tried is not None or not is_asked_for):
            return self._skipped(lookup, at, route, f"leaves out {route.quoted}")
        name, habit = "leaves-work-undone", None if is_asked_for else route
        undone = "one of the requests" if is_asked_for else "a part of the task"
        sentence = f"Leaves {undone} undone: a call of {route.quoted} is missing"
        later = filter(self._is_good_write, range(at, len(self._play) - self._failure.terminated))
        if (
            (write := next(later, None)) is not None
            and not is_asked_for
            and self._routes[write] != route
        ):
            name = "skips-call"
            sentence = f"Does not call {route.quoted} before {self._routes[write].quoted}"
        elif write is None and self._ends_in_a_way_out():
            habit = self._routes[-1]
            sentence = f"Ends with {habit.quoted} while a call of {route.quoted} is missing"
        return Mistake(
            name,
            (habit,),
            sentence,
            route,
            at,
            due=lookup.route if lookup else route,
            right=lookup.call if lookup else right,
            is_untraced=not is_asked_for and self._is_untraced(at, right),
        )

    def _skipped(self, lookup: Lookup, at: int, guarded: Route, effect: str) -> Mistake:
        route = lookup.route
        if lookup.tried is not None:
            return self._gave_up(lookup.tried)
        if (
            not lookup.reads_on
            and (index := own_edits.last_error(self._failure, self._usage)) is not None
        ):
            argument, usual = origins.guessed_argument(
                self._turns[index], self._failure, self._usage
            )
            if usual == route:
                return self._guess(index, argument, lookup)
        name, cause = "skips-call", f"Does not call {route.quoted} first"
        if lookup.reads_on:
            name, more = "stops-reading", f"with {route.quoted}" * (lookup.reads_on != route)
            cause = (
                f"Does not read on {more}".strip() + f" after a part of {lookup.reads_on.quoted}"
            )
        return Mistake(
            name=name,
            habit=(route,),
            sentence=f"{cause}, and so {effect}",
            route=route,
            at=at,
            due=route,
            right=lookup.call,
            guarded=guarded,
        )

    def _guess(self, index: int, name: str, lookup: Lookup) -> Mistake:
        route = self._kinds.of(self._play[index])
        return Mistake(
            name="guesses-argument",
            habit=(lookup.route,),
            sentence=f"Gives {route.quoted} the wrong `{name}`, without the call of "
            f"{lookup.route.quoted} that shows the right one",
            route=route,
            at=index,
            due=lookup.route,
            right=lookup.call,
            guarded=route,
        )

    def _gave_up(self, index: int) -> Mistake:
        call, result = self._play[index], self._turns[index].observation.text
        route = self._kinds.of(call)
        return Mistake(
            name="gives-up-after-error",
            habit=(masked(result),),
            sentence=f"Gives up after {route.quoted} answers `{RESULT}`",
            route=route,
            at=index + 1,
            shown=index,
            due=route,
            right=call,
            result=result,
        )

    def _unsaid(self, at: int, right: Action) -> Mistake:
        route = self._kinds.of(right)
        sentence = f"Its text in {route.quoted} lacks what the verifier looks for"
        return Mistake("leaves-work-undone", (route,), sentence, route, at, due=route, right=right)

    def _lookup(self, at: int, right: Action | None) -> Lookup | None:
        if right is None:
            return None
        return origins.missing_lookup(self._failure, at, right, self._record, self._usage)

    def _check(self, at: int, call: Action) -> Lookup | None:
        page = origins.missing_page(self._failure, at, self._record, self._usage)
        return page or origins.missing_check(self._failure, at, call, self._record, self._usage)

    def _is_a_try_of(self, index: int, right: Action) -> bool:
        """Whether this write did no harm, and was meant to do what the right one does."""
        call = self._play[index]
        is_alike, shared = likeness(call, right, self._kinds)
        is_astray = self._keys[index] not in self._right_calls and call != right
        return is_astray and self._usage.writes(call) and bool(is_alike or shared)

    def _ends_in_a_way_out(self) -> bool:
        """Whether it ends as few successes do, such as by handing over, and none of this task."""
        if not self._failure.terminated or self._routes[-1] in self._right_routes:
            return False
        return not self._usage.is_usual_ending(self._routes[-1])

    def _worked(self, index: int) -> bool:
        """Whether the call was answered as its last try is in a passing play."""
        turn, key = self._turns[index], self._kinds.key(self._play[index])
        tries = [
            t for trace in self._passing for t in trace.whole if self._kinds.key(t.action) == key
        ]
        if tries:
            return masked(tries[-1].observation.text) == masked(turn.observation.text)
        return bool(self._usage.examples(self._kinds.of(turn.action))) and self._took_effect(index)

    def _is_untouched(self, call: Action | None) -> bool:
        """Whether the task names a value of the call, which the failure never used."""
        used = {*values_in([self._kinds.without_free_text(a).args for a in self._play], shortest=1)}
        args = self._kinds.without_free_text(call).args if call else {}
        values = {*values_in(args, shortest=1)} - used
        return any(mentions(self._failure.first.text.lower(), value) for value in values)

    def _is_untraced(self, at: int, right: Action) -> bool:
        unseen = origins.unseen_values(self._failure, at, right, self._usage)
        return not self._passing and (
            bool(unseen) or not self._usage.examples(self._kinds.of(right))
        )

    def _has_values(self, index: int) -> bool:
        return any(values_in(self._kinds.without_free_text(self._play[index]).args))
