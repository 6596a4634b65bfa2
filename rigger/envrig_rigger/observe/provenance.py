"""Where the values in an episode's arguments came from."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from envrig import Action

OPENING = -1
"""Stands in place of a turn's index for the opening observation."""

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul put no space between a word and an id.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{_UNSPACED}]"
_IS_LETTER = re.compile(_LETTER)
_WORD = re.compile(rf"{_LETTER}+|[{_UNSPACED}]")
_TOKEN = re.compile(rf"(?:{_LETTER}|_)+(?:[@./:#-]+(?:{_LETTER}|_)+)*|[{_UNSPACED}]+")
# Within a sentence or a command, only a number, a path or a code must have been read somewhere.
_MARK_OF_A_VALUE = re.compile(r"[\d@/_]|\.\w")
_MARK_OF_AN_ID = re.compile(r"[^\W\d][_#-]?\d{3}|\w@\w")
_SHORTEST_VALUE = 3


class Source(NamedTuple):
    """Where a value was first shown: a turn's index, and how far into its result."""

    turn: int
    end: int


class Provenance:
    """Follows one episode, and tells which earlier observation first gave each value."""

    def __init__(self, opening: str) -> None:
        self._texts: list[tuple[int, str, set[str]]] = []
        # With this index, a long episode is not read again for each of its calls.
        self._texts_with: dict[str, list[int]] = defaultdict(list)
        self._turns = itertools.count()
        self.add_to_opening(opening)

    def add(self, action: Action, result: str) -> None:
        # An error that repeats a guessed id has not given that id.
        self._add(next(self._turns), result.lower(), set(values_in(action.args, shortest=1)))

    def add_to_opening(self, text: str) -> None:
        self._add(OPENING, text.lower(), set())

    def source(self, value: str) -> Source | None:
        lists = (self._texts_with.get(word, ()) for word in _WORD.findall(value))
        for place in min(lists, key=len, default=()):
            turn, text, echoes = self._texts[place]
            if value not in echoes and (end := end_of_mention(text, value)):
                return Source(turn, end)
        return None

    def trace(self, action: Action) -> tuple[dict[str, list[int]], dict[str, str]]:
        """For each argument, the turns that gave its values, and a value that none gave."""
        sources: dict[str, list[int]] = {}
        unseen: dict[str, str] = {}
        for name, argument in action.args.items():
            for value in values_in(argument):
                if (source := self.source(value)) is None:
                    unseen.setdefault(name, value)
                elif source.turn not in sources.setdefault(name, []):
                    sources[name].append(source.turn)
        return sources, unseen

    def _add(self, turn: int, text: str, echoes: set[str]) -> None:
        for word in set(_WORD.findall(" ".join(set(text.split())))):
            self._texts_with[word].append(len(self._texts))
        self._texts.append((turn, text, echoes))


def values_in(argument: Any, shortest: int = _SHORTEST_VALUE) -> Iterator[str]:
    """What an agent must have read somewhere in order to write this argument, in lower case."""
    if isinstance(argument, dict | list):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from values_in(item, shortest)
    elif isinstance(argument, str | int | float) and not isinstance(argument, bool):
        tokens = _TOKEN.findall(str(argument).lower().removesuffix(".0"))
        for token in tokens:
            if len(token) >= shortest and (not tokens[1:] or is_value(token)):
                yield token


def tokens_in(text: str) -> Iterator[re.Match[str]]:
    """Its words, numbers, paths and addresses, each in one piece."""
    return _TOKEN.finditer(text)


def is_value(token: str) -> bool:
    """Whether it is a number, a path or a code, and no plain word."""
    return bool(_MARK_OF_A_VALUE.search(token))


def is_id(token: str) -> bool:
    """Whether it is a value that nobody could work out, such as `ord-1042` or an email address."""
    return bool(_MARK_OF_AN_ID.search(token))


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


def length_in_words(text: str) -> float:
    """About the same in any script, where a word without spaces has about two characters."""
    return sum(1 if _IS_LETTER.match(word) else 0.5 for word in words_in(text))


def _is_within_a_word(text: str, place: int) -> bool:
    return place > 0 and bool(_IS_LETTER.match(text, place - 1) and _IS_LETTER.match(text, place))
