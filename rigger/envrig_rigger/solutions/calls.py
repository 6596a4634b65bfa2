"""Makes up calls of tools from the values in sight, as candidates for a missing lookup."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from envrig import Action, Tool
from envrig.schemas import members
from envrig_rigger.observe.provenance import is_id, is_value, tokens_in, words_in

_LABEL_LENGTH = 24
_MOST_TOKENS_IN_A_TEXT = 400
_MOST_VALUES = 6
_NEXT_PAGE = 2


class CallMaker:
    """Matches the tools' parameters with values from the texts that it has read."""

    def __init__(self, tools: Iterable[Tool], examples: Iterable[Action]) -> None:
        self._tools = {tool.name: tool for tool in tools if tool.read_only is not False}
        self._examples = [pair for action in examples for pair in action.args.items()]
        # For each parameter's name, how well each token fits it.
        self._fits: dict[str, dict[str, float]] = {
            name: {}
            for tool in self._tools.values()
            for name in members.properties(tool.parameters)
        }
        self._made: list[Action] = []

    def read(self, call: Action | None, text: str) -> None:
        """Takes in a call's result, or with None the opening."""
        self._made += [call] if call and call.tool in self._tools else []
        for match in itertools.islice(tokens_in(text), _MOST_TOKENS_IN_A_TEXT):
            start = match.start() - text.endswith(("#", "/"), 0, match.start())
            token, label = text[start : match.end()], text[max(0, start - _LABEL_LENGTH) : start]
            for name, fits in self._fits.items():
                if fit := _fit(name.lower(), token, label.lower()):
                    fits[token] = max(fit, fits.get(token, 0))

    def calls(self) -> list[Action]:
        """The likeliest first: tools that say that they only read, and values that fit well."""
        scored = [pair for tool in self._tools.values() for pair in self._calls_of(tool)]
        scored += [pair for call in self._made for pair in self._further_pages(call)]
        return [call for _, call in sorted(scored, key=lambda pair: -pair[0])]

    def _calls_of(self, tool: Tool) -> Iterator[tuple[float, Action]]:
        names = members.required(tool.parameters)
        most = max(1, _MOST_VALUES // max(1, len(names)))
        options = [self._values(tool, name)[:most] for name in names]
        # A tool that changes something tends to need more arguments than one that looks it up.
        bonus = 2 * bool(tool.read_only) - len(names[1:])
        for chosen in itertools.product(*options):
            args = {name: value for name, (_, value) in zip(names, chosen, strict=True)}
            yield bonus + min((fit for fit, _ in chosen), default=2), Action(tool.name, args)

    def _further_pages(self, call: Action) -> Iterator[tuple[float, Action]]:
        """The same call, with an optional argument that may be a page's number or a cursor."""
        tool = self._tools[call.tool]
        for name, schema in members.properties(tool.parameters).items():
            if _type(schema) == "integer" and isinstance(page := call.args.get(name, 1), int):
                values = [(1.0, page + 1)] if page <= _MOST_VALUES else []
            else:
                is_optional = name not in members.required(tool.parameters)
                values = self._values(tool, name)[:_NEXT_PAGE] * is_optional
            yield from ((fit, Action(call.tool, call.args | {name: v})) for fit, v in values)

    def _values(self, tool: Tool, name: str) -> list[tuple[float, Any]]:
        schema = members.properties(tool.parameters).get(name)
        if isinstance(schema, dict) and (listed := schema.get("enum")):
            return [(2, value) for value in listed]
        used = [(3.0, value) for key, value in self._examples if key == name]
        fits = self._fits.get(name, {})
        found: list[tuple[float, Any]] = [(fit, token) for token, fit in reversed(fits.items())]
        if _type(schema) == "integer":
            found = [(fit, int(t)) for fit, t in found if t.isdecimal() and len(t) < 20]
        elif _type(schema) != "string":
            found = []
        best = {str(value): (fit, value) for fit, value in [*found, *used]}
        return sorted(best.values(), key=lambda pair: -pair[0])


def _type(schema: Any) -> Any:
    """Of an optional parameter, the type that it has if it is given."""
    schema = schema if isinstance(schema, dict) else {}
    return next((_type(each) for each in schema.get("anyOf", ())), schema.get("type", "string"))


def _fit(name: str, token: str, label: str) -> float:
    """How likely the token, which follows the label, is a value for a parameter of this name."""
    if re.search(rf"\b{re.escape(name)}\w?[\"']?\s*[:=][\s\"'\[]*$", label):
        return 3
    if not is_value(token) or token.lower() == name:
        return 0
    stem = max(words_in(name), key=len, default=name)
    return (stem in label) + 0.5 * token.lower().startswith(stem[:3]) + (1 if is_id(token) else 0.1)
