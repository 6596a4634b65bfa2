"""Tells whether a call reads on in an earlier result, as one for a second page does."""

from collections.abc import Sequence

from envrig import READ_MORE
from envrig_rigger.observe.provenance import OPENING, length_in_words, mentions, values_in
from envrig_rigger.observe.results import alike
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import TracedTurn
from envrig_rigger.repair.usage import Usage

_DIGITS_OF_A_PAGE = 3
_WORDS_IN_A_PAGE = 3
# They may be an offset and a limit.
_MOST_NEW_VALUES = 2


def read_on_from(turns: Sequence[TracedTurn], index: int, usage: Usage) -> Route | None:
    """The route of an earlier call, if the turn at this index gives more of that call's result."""
    kinds, turn = usage.kinds, turns[index]
    route, given = kinds.of(turn.action), {i for own in turn.sources.values() for i in own}
    if kinds.is_message(turn.action):
        return None
    same = [i for i in range(index) if kinds.of(turns[i].action) == route]
    for place in dict.fromkeys([*same[-1:], *sorted(given - {OPENING})[-1:], *range(index)[-1:]]):
        if turn.action.tool == READ_MORE.name or _continues(turns, index, place, usage):
            return kinds.of(turns[place].action)
    return None


def _continues(turns: Sequence[TracedTurn], index: int, place: int, usage: Usage) -> bool:
    """What is new in its arguments is a page's number, or a cursor that the earlier result gave."""
    turn, earlier, route = turns[index], turns[place], usage.kinds.of(turns[index].action)
    text, before = turn.observation.text, earlier.observation.text
    old = {*values_in(earlier.action.args, shortest=1), route.command.lower()}
    new = {*values_in(turn.action.args, shortest=1)} - old
    cursors = {v for v in new if not (v.isdecimal() and len(v) <= _DIGITS_OF_A_PAGE)}
    if usage.kinds.is_message(earlier.action):
        return False
    if len(new) > _MOST_NEW_VALUES or length_in_words(before) < _WORDS_IN_A_PAGE:
        return False
    # An id that an even earlier result gave is the next item of a list, and no cursor.
    older = "\n".join(each.observation.text for each in turns[:place]).lower() if cursors else ""
    if text == before or any(
        mentions(older, v) or not mentions(before.lower(), v) for v in cursors
    ):
        return False
    if route == usage.kinds.of(earlier.action):
        return bool(new) or alike(text, before)
    is_named = mentions(before.lower(), str(route).lower())
    return (is_named and not cursors) or ((is_named or bool(cursors)) and alike(text, before))
