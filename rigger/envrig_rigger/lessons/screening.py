"""Keeps out of a lesson what belongs to one task, and what a tool's result has said.

A lesson is the user's word on every later task, so text that got from a result into a lesson would
be obeyed for good.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from envrig import Tool
from envrig_rigger.observe.provenance import is_value, mentions, tokens_in, values_in, words_in
from envrig_rigger.observe.sight import public_text
from envrig_rigger.observe.traces import Trace

LONGEST_LESSON = 400
_WORDS_IN_A_QUOTATION = 4
_SHORTEST_VALUE = 3


class Screen:
    """Knows the episodes that lessons are written from. What the tools' schemas say is allowed."""

    def __init__(self, instructions: str, tools: Iterable[Tool]) -> None:
        self._public = public_text(instructions, tools).lower()
        self._values: set[str] = set()
        self._phrases: set[str] = set()
        self._passed: set[str] = set()
        self._passed_with = defaultdict[str, set[str]](set)

    def read(self, traces: Iterable[Trace]) -> None:
        for trace in traces:
            results = [turn.observation.text for turn in trace.whole]
            shown = "\n".join([trace.first.text, *results]).lower()
            arguments = [action.args for action in trace.play]
            whole = (str(value).lower() for args in arguments for value in args.values())
            used = {*values_in(arguments), *whole}
            # A name such as `next_page` is a part of the result's form, and no value.
            codes = (t[0] for t in tokens_in(shown) if is_value(t[0].replace("_", "")))
            values = [*codes, *(value for value in used if mentions(shown, value))]
            self._values.update(value for value in values if len(value) >= _SHORTEST_VALUE)
            self._phrases.update(p for result in results for p in _phrases(words_in(result)))
            for value in used if trace.success else ():
                self._passed_with[value].add(trace.first.text)
            self._passed.update([trace.first.text] if trace.success else [])

    def objection(self, lesson: str, is_a_models: bool = True) -> str:
        """Why it may not be used, if it may not. envrig's own sentences quote nothing."""
        if not lesson:
            return "it is empty"
        if len(lesson) > LONGEST_LESSON:
            return f"it is longer than {LONGEST_LESSON} characters"
        named = (value for value in self._values if mentions(lesson.lower(), value))
        if own := sorted(v for v in named if not (mentions(self._public, v) or self._is_usual(v))):
            return f"it names {own[0]!r}, which is a value from a task"
        public = set(_phrases(words_in(self._public)))
        quoted = (p for p in _phrases(words_in(lesson)) if p in self._phrases and p not in public)
        if is_a_models and (phrase := next(quoted, "")):
            return f"it copies {phrase!r} from a tool's result"
        return ""

    def _is_usual(self, value: str) -> bool:
        """Whether most tasks are passed with it, as with the path of a file that all share."""
        return len(self._passed_with.get(value, ())) > max(1, len(self._passed) / 2)


def _phrases(words: Sequence[str]) -> Iterator[str]:
    starts = range(len(words) - _WORDS_IN_A_QUOTATION + 1)
    return (" ".join(words[start : start + _WORDS_IN_A_QUOTATION]) for start in starts)
