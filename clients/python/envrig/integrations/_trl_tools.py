"""Tools as methods. TRL reads a tool's schema from its signature and its docstring.

What a type hint cannot say of an argument is added to its description as JSON.
"""

import inspect
import json
import keyword
import operator
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal

from envrig import Action, Tool
from envrig.chat.reply import Message
from envrig.chat.tools import offered_name
from envrig.chat.trl_format import for_templates
from envrig.integrations._inline_schema import inline
from envrig.schemas.drafts import Schema
from envrig.schemas.members import members

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
# What a signature says by itself. The rest of a schema goes into the docstring, as JSON.
_IN_SIGNATURE = {"type", "properties", "required", "title"}
# Transformers would read these as parts of the docstring's own syntax.
_SYNTAX = re.compile(r"(Args|Returns|Raises|\((?i:choices)):")


def as_method(
    tool: Tool, offered: str, act: Callable[[Any, Action], Awaitable[str]]
) -> Callable[..., Any]:
    """It checks nothing, since bad arguments are for the environment to answer."""
    whole = inline(tool.parameters)
    schemas = _arguments(whole)
    names = {alias: name for name, alias in _aliases(schemas).items()}

    async def method(self: Any, /, **args: Any) -> str:
        return await act(self, Action(tool.name, {names.get(k, k): v for k, v in args.items()}))

    parameters = [
        inspect.Parameter(
            alias,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if name in whole.get("required", []) else None,
            annotation=_hint(schemas[name]),
        )
        for alias, name in names.items()
    ]
    lines = [f"    {alias}: {_described(name, schemas[name])}" for alias, name in names.items()]
    rest = {key: value for key, value in whole.items() if key not in _IN_SIGNATURE}
    if rest.get("additionalProperties") is False:
        del rest["additionalProperties"]
    summary = _docstring_text(tool.description.strip() or tool.name, rest)
    method.__name__ = offered
    method.__doc__ = "\n".join([summary, "", "Args:", *lines]) if lines else summary
    method.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([receiver, *parameters])  # type: ignore[attr-defined]
    return method


def with_aliases(messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
    """A chat as TRL would hold it, had the model made its calls through these methods."""
    schemas = {offered_name(tool.name, tools): tool.parameters for tool in tools}
    converted = for_templates(messages)
    for function in (call["function"] for m in converted for call in m.get("tool_calls", ())):
        aliases = _aliases(_arguments(inline(schemas.get(function["name"], {}))))
        function["arguments"] = {aliases.get(k, k): v for k, v in function["arguments"].items()}
    return converted


def _arguments(whole: Schema) -> dict[str, Schema]:
    properties, required = members(whole, whole)
    unlisted = {name: True for name in required if name not in properties}
    allowed = {name: s for name, s in (properties | unlisted).items() if s is not False}
    return {name: {} if schema is True else schema for name, schema in allowed.items()}


def _aliases(names: Iterable[str]) -> dict[str, str]:
    """A distinct identifier for each name. A name that already is one keeps it."""
    aliases = {name: _identifier(name) for name in names}
    taken = {name for name, alias in aliases.items() if alias == name}
    for name, alias in aliases.items():
        if alias != name:
            while aliases[name] in taken:
                aliases[name] += "_"
            taken.add(aliases[name])
    return aliases


def _identifier(name: str) -> str:
    safe = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    return f"{safe}_" if keyword.iskeyword(safe) or safe in ("self", "cls") else safe


def _hint(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return Any
    if values := _literals(schema):
        return Literal[tuple(values)]
    kind = schema.get("type", "object" if "properties" in schema else None)
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        alternatives = [schema | {"type": each} for each in kind]
    if alternatives and not isinstance(kind, str):
        return reduce(operator.or_, map(_hint, alternatives))
    if kind == "array":
        is_uniform = isinstance(schema.get("items"), dict) and "prefixItems" not in schema
        return list[_hint(schema["items"])] if is_uniform else list  # type: ignore[misc]
    return _TYPES.get(kind, dict) if isinstance(kind, str) else Any


def _literals(schema: Schema) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [] if any(isinstance(value, dict | list) for value in values) else values


def _described(name: str, schema: Schema) -> str:
    """Leaves out of the JSON only what the type hint is sure to say."""
    hinted = {"description", "type", *(["enum", "const"] if _literals(schema) else [])}
    rest = {key: value for key, value in schema.items() if key not in hinted}
    # Generators title every argument. A title matters only where a `sameAs` may name it.
    if _literals(schema) or rest.get("title") == name.replace("_", " ").title():
        rest = {key: value for key, value in rest.items() if key != "title" or "properties" in rest}
    return _docstring_text(" ".join(str(schema.get("description") or name).split()), rest)


def _docstring_text(prose: str, schema: Schema) -> str:
    prose = _SYNTAX.sub(r"\1 -", prose)
    data = _SYNTAX.sub(r"\1\\u003a", json.dumps(schema, ensure_ascii=False))
    return f"{prose} {data}" if schema else prose
