"""Groups actions that do the same kind of thing. No tool's or argument's name decides anything."""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from envrig import Action, Tool
from envrig.schemas import members
from envrig_rigger.observe.provenance import length_in_words, mentions
from envrig_rigger.observe.traces import Trace

_FIRST_WORDS = re.compile(r"\s*((?:[^\W\d]|[./])[\w./-]{0,39})(?:\s+([^\W\d_]+)(?!\S))?(?!\S)")
_SENTENCE = re.compile(r"[^\W\d_][.!?。！？]\s*$")  # noqa: RUF001
_WORDS_IN_A_PHRASE = 3
_SHARE_OF_CALLS = 0.4
_FEWEST_USES = 3
_MOST_USES_READ = 200


@dataclass(frozen=True, order=True)
class Route:
    """A kind of call: a tool or, where the tool takes commands, one command.

    Attributes:
        tool: The tool's name.
        argument: The argument that holds the command, if the tool takes commands.
        command: The first word of that argument, or two for such as `git commit`.
    """

    tool: str
    argument: str = ""
    command: str = ""

    @classmethod
    def of_choice(cls, action: Action) -> Self:
        """The kind of an `action` that was chosen from a list, by its first text."""
        texts = ((name, value) for name, value in action.args.items() if isinstance(value, str))
        name, text = next(texts, ("", ""))
        word = _first_words(text)[0]
        return cls(action.tool, name, word) if word else cls(action.tool)

    @property
    def when(self) -> dict[str, Any]:
        """A rule's condition that matches these calls."""
        args = {"args": {self.argument: rf"^\s*{literal(self.command)}(\s|$)"}}
        return {"tool": self.tool} | (args if self.argument else {})

    @property
    def when_anywhere(self) -> dict[str, Any]:
        """As `when`, and also later in a script: after `&&`, in quotes, or by its path."""
        start, end = r"""(^|[\n;&|(`'"])[ \t]*([\w./~-]*/)?""", r"""([\s;&|)`'"]|$)"""
        args = {"args": {self.argument: f"{start}{literal(self.command)}{end}"}}
        return {"tool": self.tool} | (args if self.argument else {})

    def has(self, action: Action) -> bool:
        """Whether the `action` is such a call."""
        words, wanted = str(action.args.get(self.argument, "")).split(), self.command.split()
        return action.tool == self.tool and words[: len(wanted)] == wanted

    @property
    def quoted(self) -> str:
        """For a sentence. It names a command's tool too."""
        return f"`{self.command}` (in `{self.tool}`)" if self.command else f"`{self}`"

    def __str__(self) -> str:
        return self.command or self.tool or "(no action)"


class _Use(NamedTuple):
    """One text that an argument was given, and the opening of that episode in lower case."""

    text: str
    opening: str


class ActionKinds:
    """Tells an action's route and which of its arguments are free text, by how tools were used."""

    def __init__(self, traces: Iterable[Trace], tools: Iterable[Tool] = ()) -> None:
        self._uses: dict[tuple[str, str], list[_Use]] = defaultdict(list)
        self._calls = Counter[str]()
        self.tools = list(tools)
        self.has_choices = False
        for trace in traces:
            self.has_choices |= trace.has_choices
            opening = trace.first.text.lower()
            for action in trace.play:
                self._calls[action.tool] += 1
                for name, value in action.args.items():
                    if isinstance(value, str):
                        self._uses[action.tool, name].append(_Use(value, opening))
        self._enums = {
            (tool.name, name)
            for tool in self.tools
            for name, schema in members.properties(tool.parameters).items()
            if isinstance(schema, dict) and "enum" in schema
        }
        self.is_command = functools.cache(self._is_command)
        self.is_free_text = functools.cache(self._is_free_text)
        self._has_subcommands = functools.cache(self._find_subcommands)

    def of(self, action: Action) -> Route:
        if self.has_choices:
            return Route.of_choice(action)
        for name, value in action.args.items():
            if isinstance(value, str) and self.is_command(action.tool, name):
                first, second = _first_words(value)
                if second and self._has_subcommands(action.tool, name, first):
                    first = f"{first} {second}"
                return Route(action.tool, name, first) if first else Route(action.tool)
        return Route(action.tool)

    def without_free_text(self, action: Action) -> Action:
        kept = {k: v for k, v in action.args.items() if not self.is_free_text(action.tool, k)}
        return Action(action.tool, kept)

    def key(self, action: Action) -> str:
        """Two calls with equal keys differ at most in their wording."""
        return exact_key(self.without_free_text(action))

    def is_message(self, action: Action) -> bool:
        """Whether free text is all that it has, so that its result may be a person's answer."""
        return bool(action.args) and not self.without_free_text(action).args

    def _is_command(self, tool: str, argument: str) -> bool:
        """Whether much of the work goes through it, in lines that begin with a program's name."""
        uses = self._sample(tool, argument)
        if len(self._uses.get((tool, argument), ())) < _SHARE_OF_CALLS * self._calls.total():
            return False
        heads = [_first_words(use.text)[0] for use in uses]
        counts = Counter(filter(None, heads))
        # A query's first word comes from the task, and seldom recurs.
        known = [
            bool(head) and (counts[head] >= _FEWEST_USES or not mentions(use.opening, head.lower()))
            for head, use in zip(heads, uses, strict=True)
        ]
        prose = [
            head.istitle() or _is_sentence(u.text) for head, u in zip(heads, uses, strict=True)
        ]
        with_operands = sum(" " in use.text.strip() for use in uses) > len(uses) / 4
        has_operands = with_operands or (tool, argument) in self._enums
        return has_operands and len(counts) > 1 and _mostly(known) and not _mostly(prose)

    def _is_free_text(self, tool: str, argument: str) -> bool:
        """Whether the agent words this argument itself, and does not copy it from the task."""
        if self.has_choices or (tool, argument) in self._enums or self.is_command(tool, argument):
            return False
        uses = self._sample(tool, argument)
        return _mostly([_is_wordy(text) and text.lower() not in opening for text, opening in uses])

    def _find_subcommands(self, tool: str, argument: str, head: str) -> bool:
        uses = [(*_first_words(use.text), use.opening) for use in self._sample(tool, argument)]
        own = [(second, opening) for first, second, opening in uses if first == head]
        seconds = Counter(second for second, _ in own)
        recur = "" not in seconds and 1 < len(seconds) <= seconds.total() / _FEWEST_USES
        # A word that comes from the task, as in `restart billing`, is what the command acts on.
        return recur and not _mostly([mentions(opening, word.lower()) for word, opening in own])

    def _sample(self, tool: str, argument: str) -> list[_Use]:
        uses = self._uses.get((tool, argument), [])
        return uses[:: 1 + len(uses) // _MOST_USES_READ]


def exact_key(action: Action) -> str:
    return json.dumps([action.tool, action.args], sort_keys=True)


def literal(text: str) -> str:
    """A pattern for just this text, without the escaped spaces of `re.escape`."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def _first_words(command: str) -> tuple[str, str]:
    """The program, and the plain word that follows it. Either may be empty."""
    match = _FIRST_WORDS.match(command)
    return (match[1], match[2] or "") if match else ("", "")


def _is_sentence(text: str) -> bool:
    return bool(_SENTENCE.search(text[-20:]))


def _is_wordy(text: str) -> bool:
    """An id, a path or a date is one piece, however many parts it has."""
    pieces = text.split()
    words = len(pieces) if pieces[1:] else length_in_words(text) * (not text.isascii())
    return _is_sentence(text) or words >= _WORDS_IN_A_PHRASE


def _mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) > len(answers) / 2
