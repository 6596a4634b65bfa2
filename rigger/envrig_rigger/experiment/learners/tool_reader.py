"""For free-form tools: picks a tool, and then each of its arguments from what is in sight.

An argument is a value from the schema's enum, or an id, number or quoted word that the learner has
seen. It writes no text of its own: it reuses the warm start's, or else says "ok". To heed hints as
a language model does, it favours a tool whose name has appeared in an observation.
"""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from envrig import Action, Observation, Tool
from envrig.schemas.drafts import Schema, upgraded
from envrig.schemas.members import flattened, properties, required
from envrig.text.dialogue import with_hint
from envrig_rigger.experiment.learners.decisions import Decision, Pick

# An id, a number, an address or a date; words in quotes; and the rest of a sentence after "to".
_VALUES = (
    re.compile(r"(?<![\w@.+-])([\w.+-]*[\d@](?:[\w@.+-]*\w)?)"),
    re.compile(r"""(?<!\w)["'`]([^\W\d][\w ]{0,30})["'`](?![:\w])"""),
    re.compile(r"\bto (\d[^.\n]{3,60})"),
)
_NUMBER = re.compile(r"\d{1,9}(\.\d+)?")
_CLAUSE = re.compile(r"[^\n,.]+")
_WORD = re.compile(r"[^\W\d]+")
_WORD_OR_SIGN = re.compile(r"[^\W\d]+|[$€£#]")
_MOST_CLAUSES, _MOST_WORDS, _MOST_VALUES = 24, 64, 64
# A language model heeds a hint without being trained to, and so does this.
_PRIOR_OF_A_NAMED_TOOL = 3.0
# The features of a decision have this norm, so that one with many facts learns no faster.
_NORM = 6.0
_LEFT_OUT = "\0left out"
_EMPTY: dict[str, Any] = {"array": [], "object": {}, "integer": 1, "number": 1}


class ToolReader:
    """The situation is the task's words, the tools called so far, and each one's latest result.

    A value is known by its shape, the word before it, where it was seen and what it was used for.
    `known` has the values that examples used and that were nowhere in sight.
    """

    def __init__(self, first: Observation, known: Mapping[str, Sequence[Any]]) -> None:
        self._known = known
        self._task = list(dict.fromkeys(_WORD.findall(first.text.lower())))[:_MOST_WORDS]
        self._results: dict[str, list[str]] = {}
        self._values: dict[str, tuple[str, str]] = {}
        """The word before each value in sight, and where it was first seen."""
        self._uses: dict[str, str] = {}
        self._named: set[str] = set()

    def decide(
        self, seen: Observation, last: Action | None, tools: Sequence[Tool], pick: Pick
    ) -> Action | None:
        latest = self._read(seen, last)
        if not tools:
            return None
        earlier = [f"{tool}: {each}" for tool, own in self._results.items() for each in own]
        facts = [*latest, *self._task, *earlier, *(f"did {tool}" for tool in self._results)]
        options = [tool.name for tool in tools]
        names = [[name, f"{name}, {name in self._results}"] for name in options]
        priors = [_PRIOR_OF_A_NAMED_TOOL * (name in self._named) for name in options]
        scale = _NORM / (2 * len(facts)) ** 0.5
        name = pick(Decision(facts, names, options, lambda action: action.tool, scale, priors))
        parameters = next((tool.parameters for tool in tools if tool.name == name), {})
        args, needed = {}, required(parameters)
        for key, schema in _arguments(parameters).items():
            if (
                value := pick(self._argument(name, key, schema, key in needed, latest))
            ) != _LEFT_OUT:
                args[key] = value
        return Action(name, args)

    def _read(self, seen: Observation, last: Action | None) -> list[str]:
        """Takes in a result, and gives the facts about it."""
        source, text = last.tool if last else "the task", with_hint(seen)
        clauses = [_masked(clause) for clause in _CLAUSE.findall(text)[:_MOST_CLAUSES]]
        if last:
            self._results[source] = clauses
            self._named.discard(source)
            self._uses |= {str(value): source for value in last.args.values()}
        # A result may well name the tool that gave it, which is no hint.
        self._named |= set(re.findall(r"\w+_\w+", text)) - {source}
        shapes = Counter[str]()
        for value, word in _values_in(text).items():
            shapes[_shape(value)] += 1
            self._values.setdefault(value, (word, f"{source} {shapes[_shape(value)]}"))
        return ["always", f"after {source}", *(f"now {clause}" for clause in clauses if last)]

    def _argument(
        self, tool: str, key: str, schema: Schema, is_required: bool, facts: list[str]
    ) -> Decision:
        slot, options = f"{tool}.{key}", self._candidates(schema)
        options += [value for value in self._known.get(slot, ()) if value not in options]
        if not is_required:
            options.append(_LEFT_OUT)
        options = options or [_EMPTY.get(_type_of(schema), "ok")]

        def names(value: Any) -> list[str]:
            text = str(value)
            word, source = self._values.get(text, ("", "nowhere"))
            shape = f"{key} like {_shape(text)}"
            used = f"{slot} like {_shape(text)}, used for {self._uses.get(text)}"
            return [
                shape,
                f"{shape} after {word}",
                f"{shape} from {source}",
                used,
                f"{slot} {text}",
            ]

        return Decision(
            facts,
            list(map(names, options)),
            options,
            lambda action: action.args.get(key, _LEFT_OUT),
            _NORM / (5 * len(facts)) ** 0.5,
            slot=slot,
        )

    def _candidates(self, schema: Schema) -> list[Any]:
        kind, in_sight = _type_of(schema), list(self._values)[-_MOST_VALUES:]
        if "enum" in schema:
            return list(schema["enum"])
        if kind == "boolean":
            return [True, False]
        if kind in ("integer", "number"):
            numbers = [float(text) for text in in_sight if _NUMBER.fullmatch(text)]
            whole_numbers = [int(number) for number in numbers if number.is_integer()]
            return list(dict.fromkeys(whole_numbers + numbers * (kind == "number")))
        described = _values_in(schema.get("description", ""))
        return list(dict.fromkeys([*in_sight, *described])) if kind == "string" else []


def _arguments(parameters: Schema) -> dict[str, Schema]:
    """Each argument's schema, narrowed to the first of its alternatives."""
    root = upgraded(parameters)
    return {
        key: schema | flattened(next(iter(schema.get("anyOf", ())), None), root)
        for key, schema in properties(parameters).items()
    }


def _type_of(schema: Schema) -> str:
    kind = schema.get("type", "string")
    return str(kind[0] if isinstance(kind, list) else kind)


@functools.lru_cache(4096)
def _values_in(text: str) -> dict[str, str]:
    """Each value, with the word before it."""
    found = sorted((m.start(1), m[1]) for pattern in _VALUES for m in pattern.finditer(text))
    return {
        value: "".join(_WORD_OR_SIGN.findall(text[max(0, at - 24) : at].lower())[-1:])
        for at, value in found
    }


def _shape(text: str) -> str:
    """Its first letter if it has digits too, and the kinds of its characters."""
    kinds = re.sub(r"\d+", "9", _WORD.sub("a", text))[:8]
    return text[:1] + kinds if kinds.startswith("a") and "9" in kinds else kinds


@functools.lru_cache(1 << 14)
def _masked(clause: str) -> str:
    """A number leaves its size in bits, and an id nothing."""

    def mask(match: re.Match[str]) -> str:
        return f"#{int(match[0]).bit_length()}" if re.fullmatch(r"\d{1,3}", match[0]) else "#"

    return re.sub(r"[\w-]*\d[\w-]*", mask, clause.strip())
