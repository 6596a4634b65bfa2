"""Where the values in an episode's arguments came from."""

import re
from collections.abc import Iterator
from typing import Any

from envrig import Action

OPENING = -1
"""Stands in place of a turn's index for the opening observation."""

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul put no space between a word and an id.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{_UNSPACED}]"
_IS_LETTER = re.compile(_LETTER)
_WORD = re.compile(rf"{_LETTER}+|[{_UNSPACED}]")
_TOKEN = re.compile(rf"(?:{_LETTER}|_)+(?:[@./:#-]+(?:{_LETTER}|_)+)*|[{_UNSPACED}]+")
# Within a sentence or a command, only a token with one of these is taken for an id or a path.
_MARK_OF_AN_ID = re.compile(r"[\d@/_]|\.\w")
_SHORTEST_VALUE = 3


class Provenance:
    """Follows one episode, and tells which earlier observation first gave each value."""

    def __init__(self, opening: str) -> None:
        self._texts = [(OPENING, opening.lower(), set[str]())]

    def trace(self, action: Action) -> tuple[dict[str, list[int]], dict[str, str]]:
        """For each argument, the turns that gave its values, and a value that none gave."""
        sources: dict[str, list[int]] = {}
        unseen: dict[str, str] = {}
        for name, argument in action.args.items():
            for value in values_in(argument):
                if (turn := self._first_to_give(value)) is None:
                    unseen.setdefault(name, value)
                elif turn not in sources.setdefault(name, []):
                    sources[name].append(turn)
        return sources, unseen

    def add(self, action: Action, result: str) -> None:
        # An error that repeats a guessed id has not given that id.
        echoes = set(values_in(action.args))
        self._texts.append((len(self._texts) - 1, result.lower(), echoes))

    def _first_to_give(self, value: str) -> int | None:
        for turn, text, echoes in self._texts:
            if value not in echoes and mentions(text, value):
                return turn
        return None


def values_in(argument: Any, shortest: int = _SHORTEST_VALUE) -> Iterator[str]:
    """What an agent must have read somewhere in order to write this argument, in lower case."""
    if isinstance(argument, dict | list):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from values_in(item, shortest)
    elif isinstance(argument, str | int | float) and not isinstance(argument, bool):
        tokens = _TOKEN.findall(str(argument).lower().removesuffix(".0"))
        for token in tokens:
            if len(token) >= shortest and (not tokens[1:] or _MARK_OF_AN_ID.search(token)):
                yield token


def mentions(text: str, value: str) -> bool:
    """Whether the lower-case text has the value, and not merely as a part of a longer word."""
    return end_of_mention(text, value) is not None


def end_of_mention(text: str, value: str) -> int | None:
    """How much of the lower-case text one must read to have seen the value."""
    start = -1
    while (start := text.find(value, start + 1)) >= 0:
        end = start + len(value)
        if not (_is_within_a_word(text, start) or _is_within_a_word(text, end)):
            return end
    return None


def words_in(text: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    return _WORD.findall(text.lower())


def _is_within_a_word(text: str, place: int) -> bool:
    return place > 0 and bool(_IS_LETTER.match(text, place - 1) and _IS_LETTER.match(text, place))
