"""Tools and actions written as Python calls, which take far fewer tokens than JSON schemas."""

import ast
from collections.abc import Sequence

from envrig import Action, Tool
from envrig.protocol import wire
from envrig.schemas.members import properties
from envrig.text.python_code import parse_expression


def signatures(tools: Sequence[Tool]) -> str:
    return "\n".join(f"{tool.name}({', '.join(_parameters(tool))})" for tool in tools)


def write_call(action: Action, tools: Sequence[Tool]) -> str:
    """Arguments go by position for as long as they follow the tool's signature."""
    args, written = dict(action.args), []
    for name in _parameters_of(action.tool, tools):
        if name not in args:
            break
        written.append(repr(args.pop(name)))
    written += [f"{name}={value!r}" for name, value in args.items()]
    return f"{action.tool}({', '.join(written)})"


def read_call(text: str, tools: Sequence[Tool]) -> Action:
    """Text that is no call becomes a call of an unknown tool, and so stays the agent's mistake."""
    name, bracket, rest = text.strip().partition("(")
    try:
        call = parse_expression(f"tool{bracket}{rest}")
        names = _parameters_of(name, tools)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            nodes = dict(zip(names[: len(call.args)], call.args, strict=True))
            nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
            action = Action(name, {key: ast.literal_eval(node) for key, node in nodes.items()})
            wire.encode_action(action)
            return action
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        pass
    return Action("?")


def _parameters(tool: Tool) -> list[str]:
    return list(properties(tool.parameters))


def _parameters_of(name: str, tools: Sequence[Tool]) -> list[str]:
    return next((_parameters(tool) for tool in tools if tool.name == name), [])
