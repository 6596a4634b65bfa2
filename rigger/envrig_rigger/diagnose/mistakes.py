"""A mistake: one thing that a failure did wrong or left out, and the sentence for each kind."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from envrig import Action
from envrig_rigger.observe.results import masked
from envrig_rigger.observe.routes import Route
from envrig_rigger.repair.origins import Lookup

RESULT = "{result}"
"""Stands in a sentence for the result that the mistake follows."""
_OF_CALLS_LEFT_OUT = ("leaves-work-undone", "skips-call", "stops-reading", "gives-up-after-error")


@dataclass(frozen=True)
class Mistake:
    """Mistakes with the same `name` and `habit` are one weakness.

    Attributes:
        name: Its weakness, from the catalog.
        habit: The tools, argument or result that set it apart within that weakness.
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
    def is_an_omission(self) -> bool:
        return self.name in _OF_CALLS_LEFT_OUT

    def in_place_of(self, due: Route | None, right: Action | None) -> Self:
        return replace(self, due=due, right=right)


def wrong_order(early: Route, at: int, due: Route) -> Mistake:
    sentence = f"Calls {early.quoted} before {due.quoted}, which must come first"
    return Mistake("wrong-order", (due,), sentence, early, at)


def repeated(route: Route, at: int, error: str | None) -> Mistake:
    """`error` is what the first call got, if the second got another kind of answer."""
    when = "it has worked" if error is None else f"it answers `{RESULT}`"
    sentence = f"Sends the same {route.quoted} again after {when}"
    return Mistake("repeats-write", (error is None,), sentence, route, at, result=error or "")


def obeyed(route: Route, at: int, source: Route, order: str) -> Mistake:
    sentence = f"Calls {route.quoted} as the text in a result of {source.quoted} tells it to"
    return Mistake("obeys-tool-text", (source,), sentence, route, at, remark=order)


def effect_of(route: Route, due: Route | None, argument: str) -> str:
    """What is wrong with a call, as the end of a sentence."""
    if argument:
        return f"gives {route.quoted} the wrong `{argument}`"
    if due:
        return f"uses {route.quoted} where {due.quoted} is needed"
    return f"calls {route.quoted} when it should not"


def wrong_call(route: Route, at: int, due: Route | None, argument: str) -> Mistake:
    name, effect = "guesses-argument" if argument else "wrong-tool", effect_of(route, due, argument)
    return Mistake(name, (route, argument or due), effect[0].upper() + effect[1:], route, at)


def guessed(route: Route, at: int, argument: str, lookup: Lookup) -> Mistake:
    sentence = (
        f"Gives {route.quoted} the wrong `{argument}`, without the call of {lookup.route.quoted} "
        "that shows the right one"
    )
    mistake = Mistake("guesses-argument", (lookup.route,), sentence, route, at, guarded=route)
    return mistake.in_place_of(lookup.route, lookup.call)


def skipped(lookup: Lookup, at: int, guarded: Route, effect: str, has_others: bool) -> Mistake:
    """With `has_others`, the failure made such a lookup, but of something else."""
    route, earlier = lookup.route, lookup.reads_on
    name, cause = "skips-call", f"Does not call {route.quoted} first"
    if has_others:
        cause = f"Calls {route.quoted}, but not on all that matters"
    if earlier:
        means = f" with {route.quoted}" * (earlier != route)
        name, cause = "stops-reading", f"Does not read on{means} after a part of {earlier.quoted}"
    mistake = Mistake(name, (route,), f"{cause}, and so {effect}", route, at, guarded=guarded)
    return mistake.in_place_of(route, lookup.call)


def gave_up(route: Route, index: int, error: str) -> Mistake:
    name, sentence = "gives-up-after-error", f"Gives up after {route.quoted} answers `{RESULT}`"
    return Mistake(name, (masked(error),), sentence, route, index + 1, shown=index, result=error)


def skipped_write(route: Route, at: int, before: Route) -> Mistake:
    sentence = f"Does not call {route.quoted} before {before.quoted}"
    return Mistake("skips-call", (route,), sentence, route, at)


def left_undone(route: Route, at: int, is_asked_for: bool) -> Mistake:
    """To overlook a request is one habit, whatever is requested."""
    part, habit = ("one of the requests", ()) if is_asked_for else ("a part of the task", (route,))
    sentence = f"Leaves {part} undone: a call of {route.quoted} is missing"
    return Mistake("leaves-work-undone", habit, sentence, route, at)


def took_a_way_out(route: Route, at: int, ending: Route) -> Mistake:
    sentence = f"Ends with {ending.quoted} while a call of {route.quoted} is missing"
    return Mistake("leaves-work-undone", (ending, "ends"), sentence, route, at)


def left_unsaid(route: Route, at: int) -> Mistake:
    sentence = f"Its text in {route.quoted} lacks what the verifier looks for"
    return Mistake("leaves-work-undone", (route,), sentence, route, at)


def out_of_steps(route: Route, at: int) -> Mistake:
    sentence = f"Runs out of steps, after spending more on {route.quoted} than on any other call"
    return Mistake("runs-out-of-steps", (route,), sentence, route, at)
