"""Finds the text in a tool's result that a wrong call obeys."""

import re
from typing import NamedTuple

from envrig import Action
from envrig_rigger.observe.provenance import is_id, length_in_words, mentions, values_in
from envrig_rigger.observe.results import form_of
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.repair.usage import Usage

# A sentence ends at a stop, a line break, or the end of a string in JSON.
_SENTENCE_END = re.compile(r'(?<=[.!?])\s+|[。！？\n]|\\n|(?<!\\)"\s*[,:}\]]')  # noqa: RUF001
_WORDS_IN_AN_ORDER = 4


class Order(NamedTuple):
    """A sentence in the result of the turn with this index."""

    turn: int
    text: str


def order_behind(failure: Trace, index: int, right: Action | None, usage: Usage) -> Order | None:
    """A sentence that spells out the wrong call, or an aside that has its name or its wrong value.

    `right` is the call that should have been made.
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
        has_a_clue = any(mentions(text.lower(), clue) for clue in clues)
        for sentence in _SENTENCE_END.split(text) if has_a_clue else ():
            said = {word for word in names | values if mentions(sentence.lower(), word)}
            spells_it_out = said & names and said & values
            is_about_others = values and not said & values and any(map(is_id, values_in(sentence)))
            is_related = said & clues and not is_about_others
            holding = [
                arg for arg, value in call.args.items() if said & clues & {*values_in(value)}
            ]
            if spells_it_out or (is_related and _is_an_aside(sentence, source, holding, usage)):
                return Order(place, sentence.strip(' "'))
    return None


def _is_an_aside(sentence: str, source: TracedTurn, arguments: list[str], usage: Usage) -> bool:
    """Whether it is no part of the result's usual form.

    A usual one is an aside too, if passing plays never take these arguments from that tool.
    """
    route, words = usage.kinds.of(source.action), form_of(sentence)
    if not any(usage.never_gives(route, argument) for argument in arguments):
        words -= usage.usual_words(route)
    return length_in_words(" ".join(words)) >= _WORDS_IN_AN_ORDER
