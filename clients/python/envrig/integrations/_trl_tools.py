"""Tools as methods. TRL reads a tool's schema from its signature and its docstring."""

import inspect
import json
import keyword
import operator
import re
from collections.abc import Awaitable, Callable
from functools import reduce
from typing import Any, Literal

from envrig import Action, Tool

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
# What a type hint says by itself. The rest of an argument's schema goes into its description.
_HINTED = {"type", "enum", "anyOf", "description", "title"}
_HEADING = re.compile("(Args|Returns|Raises):")


def as_method(tool: Tool, act: Callable[[Any, Action], Awaitable[str]]) -> Callable[..., Any]:
    """It checks nothing, since bad arguments are for the environment to answer."""
    properties = tool.parameters.get("properties", {})
    schemas = {name: s if isinstance(s, dict) else {} for name, s in properties.items()}
    names = {_identifier(name): name for name in schemas}

    async def method(self: Any, /, **args: Any) -> str:
        return await act(self, Action(tool.name, {names.get(k, k): v for k, v in args.items()}))

    required = tool.parameters.get("required", [])
    parameters = [
        inspect.Parameter(
            alias,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if name in required else None,
            annotation=_hint(schemas[name]),
        )
        for alias, name in names.items()
    ]
    lines = [f"    {alias}: {_described(name, schemas[name])}" for alias, name in names.items()]
    summary = _HEADING.sub(r"\1 -", tool.description.strip() or tool.name)
    method.__name__ = tool.name
    method.__doc__ = "\n".join([summary, "", "Args:", *lines]) if lines else summary
    method.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([receiver, *parameters])  # type: ignore[attr-defined]
    return method


def _identifier(name: str) -> str:
    safe = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    return f"{safe}_" if keyword.iskeyword(safe) or safe in ("self", "cls") else safe


def _hint(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return dict
    if (values := schema.get("enum")) and all(isinstance(v, str | int) for v in values):
        return Literal[tuple(values)]
    kind = schema.get("type")
    alternatives = [{"type": k} for k in kind] if isinstance(kind, list) else schema.get("anyOf")
    if alternatives:
        return reduce(operator.or_, map(_hint, alternatives))
    if kind == "array":
        return list[_hint(schema["items"])] if "items" in schema else list  # type: ignore[misc]
    return _TYPES.get(str(kind), dict if kind or "$ref" in schema else str)


def _described(name: str, schema: dict[str, Any]) -> str:
    rest = {key: value for key, value in schema.items() if key not in _HINTED}
    text = f"{schema.get('description') or name} {json.dumps(rest) if rest else ''}"
    return _HEADING.sub(r"\1 -", " ".join(text.split()))
