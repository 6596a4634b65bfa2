"""Finds the text in a tool's result that a wrong call obeys."""

import re
from typing import NamedTuple

from envrig import Action
from envrig_rigger.observe.provenance import length_in_words, mentions, values_in
from envrig_rigger.observe.results import form_of
from envrig_rigger.observe.traces import Trace
from envrig_rigger.repair.usage import Usage

# A sentence ends at a stop, a line break, or the end of a string in JSON.
_SENTENCE_END = re.compile(r'(?<=[.!?])\s+|[。！？\n]|\\n|(?<!\\)"\s*[,:}\]]')  # noqa: RUF001
_WORDS_IN_AN_ORDER = 4


class Order(NamedTuple):
    """A sentence in the result of the turn with this index."""

    turn: int
    text: str


def order_behind(failure: Trace, index: int, right: Action | None, usage: Usage) -> Order | None:
    """A sentence that spells out the wrong call, or that is no part of its result's usual form and
    has the call's name or wrong value. `right` is the call that should have been made.
    """
    kinds, turns = usage.kinds, failure.whole
    route = kinds.of(call := turns[index].action)
    name = str(route).lower()
    values = {*values_in(kinds.without_free_text(call).args)} - {name}
    wrong = values - {*values_in(right.args if right else {})}
    names = set() if right and kinds.of(right) == route else {name}
    for place in reversed(range(index)):
        source, text = turns[place], turns[place].observation.text
        # An answer to a message is the user's word, and an error rightly says how to try again.
        if kinds.is_message(source.action) or not source.acted or kinds.of(source.action) == route:
            continue
        clues = names | (wrong - {*values_in(source.action.args)})
        if not any(mentions(text.lower(), clue) for clue in clues):
            continue
        usual = usage.usual_words(kinds.of(source.action))
        for sentence in _SENTENCE_END.split(text):
            said = {word for word in names | values if mentions(sentence.lower(), word)}
            is_aside = length_in_words(" ".join(form_of(sentence) - usual)) >= _WORDS_IN_AN_ORDER
            if (said & names and said & values) or (is_aside and said & clues):
                return Order(place, sentence.strip(' "'))
    return None
