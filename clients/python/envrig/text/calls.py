"""Reads a call that a model spelled out, as JSON or as Python. A ValueError means it is unclear."""

import ast
import io
import json
import re
import tokenize
from collections.abc import Sequence
from typing import Any

from envrig.schemas import members
from envrig.text.actions import parse_args
from envrig.text.python_code import parse_expression
from envrig.values import Action, Tool

_NAME_KEYS = ("name", "tool", "tool_name", "action", "function")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "params", "input", "action_input")
_JSON_WORDS = {"true": True, "false": False, "null": None}
_DECORATION = " \t`*.;"
# JSON and Python both take these escapes, but in `\frac` or `\boxed` no control code is meant.
_PLAIN_ESCAPES = re.compile(r"""\\(?:[\\/"'nrt\n]|u[0-9a-fA-F]{4}|[bf](?![a-zA-Z]))""")
# Each closing bracket is a place where a Python expression may end, and costs a try.
_MOST_BRACKETS = 200


def find_tool(name: object, tools: Sequence[Tool]) -> Tool | None:
    """The tool of that name, or else the only one that differs in case or by `functions.`."""
    loose = str(name).removeprefix("functions.").casefold()
    found = [tool for tool in tools if tool.name == name]
    found = found or [tool for tool in tools if tool.name.casefold() == loose]
    return found[0] if len(found) == 1 else None


def read_json_call(text: str, tools: Sequence[Tool]) -> Action:
    """An object that names a tool and its arguments, or that holds the only tool's arguments."""
    call = read_value(text)
    if isinstance(call, list) and len(call) == 1:
        (call,) = call
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not call:
        raise ValueError("not a call")
    for key in _NAME_KEYS:
        if key in call and (tool := find_tool(call[key], tools)):
            rest = {name: value for name, value in call.items() if name != key}
            inner = [name for name in _ARGUMENT_KEYS if name in rest]
            if not inner or (inner[0] in parameters(tool) and not isinstance(rest[inner[0]], dict)):
                return make_action(tool, rest)
            args = rest[inner[0]] or {}
            return make_action(tool, parse_args(args) if isinstance(args, str) else args)
    if len(tools) == 1 and call.keys() <= set(parameters(tools[0])):
        return make_action(tools[0], call)
    raise ValueError("it names no tool")


def read_python_call(tool: Tool, brackets: str) -> Action:
    """`brackets` is what follows the tool's name, as `(1, to="desk")`."""
    call = _expression(f"tool{brackets}")
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise ValueError("not a call")
    values, names = [_literal(node) for node in call.args], parameters(tool)
    if len(values) == 1 and isinstance(values[0], dict) and values[0].keys() <= set(names):
        args = values[0]
    else:
        args = dict(zip(names[: len(values)], values, strict=True))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in args:
            raise ValueError("an argument has no name, or is given twice")
        args[keyword.arg] = _literal(keyword.value)
    return make_action(tool, args)


def read_value(text: str) -> Any:
    """The object or list that begins the text. It may take several lines."""
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
    except (ValueError, RecursionError):
        return _literal(_expression(text))
    if not _ends_line(text[end:]):
        raise ValueError("more follows on its line")
    _require_plain_escapes(text[:end])
    return value


def make_action(tool: Tool, args: Any) -> Action:
    try:
        return Action(tool.name, parse_args(json.dumps(args)))
    except TypeError:
        raise ValueError("the arguments are not JSON") from None


def parameters(tool: Tool) -> list[str]:
    return list(members.properties(tool.parameters))


def _ends_line(rest: str) -> bool:
    return not rest.partition("\n")[0].strip(_DECORATION)


def _expression(text: str) -> ast.expr:
    for bracket in list(re.finditer(r"[)}\]]", text))[:_MOST_BRACKETS]:
        if _ends_line(text[bracket.end() :]):
            try:
                expression = parse_expression(source := text[: bracket.end()])
            except (SyntaxError, RecursionError, MemoryError):
                continue
            for token in tokenize.generate_tokens(io.StringIO(source).readline):
                if token.type == tokenize.STRING and token.string[0] not in "rR":
                    _require_plain_escapes(token.string)
            return expression
    raise ValueError("not an expression")


def _require_plain_escapes(source: str) -> None:
    if "\\" in _PLAIN_ESCAPES.sub("", source):
        raise ValueError("a backslash may be an escape, or stand for itself")


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in _JSON_WORDS:
        return _JSON_WORDS[node.id]
    try:
        return ast.literal_eval(node)
    except (TypeError, RecursionError):
        raise ValueError("not a literal") from None
