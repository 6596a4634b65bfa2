"""Finds the action in a model's answer. One that could be read in two ways is no action."""

import re
from collections.abc import Sequence

from envrig.text import calls
from envrig.text.actions import parse_action, sole_argument, spell_action
from envrig.text.reasoning import without_reasoning
from envrig.values import Action, Observation, Tool

_LABEL = r"^[ \t#>-]*(?:\d+\. )?([*_`]*)(?:final |next )?{}([*_`]*)[ \t]*:"
_ACTION = re.compile(_LABEL.format("action"), re.IGNORECASE | re.MULTILINE)
_INVENTED_RESULT = re.compile(_LABEL.format("observation"), re.IGNORECASE | re.MULTILINE)
_TAGGED = re.compile(r"<(tool_call|action)>(.*?)(?:</\1>|\Z)", re.IGNORECASE | re.DOTALL)
_ANSWER_TAGS = re.compile(r"(?:^|(?<=\s))<answer>|</answer>\Z")
_FENCE = re.compile(r"```(?:[\w+-]*[ \t]*\n)?(.*?)\n?[ \t]*```", re.DOTALL)
_EMPHASIS = re.compile(r"(\*\*?|`|\"|')((?:(?!\1).)+)\1\.?")
_NAME = re.compile(r"(?:(?:call|use) (?=\S+ with ))?([*`\"']*)([\w./-]*[\w-])\1", re.IGNORECASE)
_BEFORE_ARGUMENTS = re.compile(
    r"[\s:,]*(?:with\s+)?(?:[*_]*(?:action[ _]input|input|arguments|args|parameters)[*_:=]*)?\s*",
    re.IGNORECASE,
)
_LIKE_A_CALL = re.compile(
    r"[{<`*]|[\w.-]+(\(|:?\s*`*\{|\s+\w+=[\"'])|(tool|name|function)\s*[=:]", re.IGNORECASE
)
_BRACKET = re.compile(r""" +[({](?![({\s]*["'})]|\s*r["']|\s*\Z)\s*(?:(?P<name>\w+)\s*[=:])?""")
# A bare value that holds one of these is the remains of some other way to write a call.
_NOT_A_VALUE = re.compile(
    r"""^\[\s*["'{]|\{\s*["']\w+["']\s*:|</?(tool_call|action|answer|function)\b|\bAction:"""
)


def read_answer(text: str, observation: Observation, tools: Sequence[Tool]) -> Action | None:
    """The action that the answer ends on, or None. What it only reasons about is never one."""
    answer = _ANSWER_TAGS.sub("\n", without_reasoning(text.replace("\r\n", "\n"))).strip()
    try:
        return _find(answer, observation.choices, tools)
    except ValueError:
        return None


def _find(answer: str, choices: Sequence[Action], tools: Sequence[Tool]) -> Action | None:
    first = _ACTION.search(answer)
    # A model that goes on to invent its action's result has seen nothing of what it does next.
    if first and (invented := _INVENTED_RESULT.search(answer, first.end())):
        answer = answer[: invented.start()]
    labels, tagged = list(_ACTION.finditer(answer)), list(_TAGGED.finditer(answer))
    if labels:
        # A tag further along the action's own line is part of an argument.
        line = answer[labels[-1].end() :].partition("\n")[0]
        past = labels[-1].end() + (0 if line.lstrip(" *").startswith("<") else len(line))
        tagged = [tag for tag in tagged if tag.start() >= past]
    if tagged:
        actions = {_read(tag[2], choices, tools) for tag in tagged}
        return actions.pop() if len(actions) == 1 else None
    if labels:
        return _read(_after(labels[-1]), choices, tools)
    # Without a label, only JSON or a valid action is safe from being mistaken for prose.
    fences = _FENCE.findall(answer)
    body = fences[0].strip() if len(fences) == 1 and answer.endswith("```") else answer
    if body.startswith(("{", "[")):
        return calls.read_json_call(body, tools)
    action = _read(body.rpartition("\n")[2], choices, tools)
    return action if action in choices else None


def _after(label: re.Match[str]) -> str:
    """What follows `Action:`, less the end of any emphasis or fence that began before it."""
    before, body = label.string[: label.start()], label.string[label.end() :]
    if before.count("```") % 2:
        body = body.partition("```")[0]
    if label[2] or not (closer := label[1][::-1]):
        return body
    if body.startswith(closer):
        return body.removeprefix(closer)
    line, newline, rest = body.partition("\n")
    return line.rstrip().removesuffix(f"{closer}.").removesuffix(closer) + newline + rest


def _read(body: str, choices: Sequence[Action], tools: Sequence[Tool]) -> Action | None:
    body = body.strip()
    if fence := _FENCE.match(body):
        body = fence[1].strip()
    written, _, later = body.partition("\n")
    line = _unwrapped(written.strip())
    spelled = {spell_action(choice, tools): choice for choice in choices}
    for form in (written.strip(), line, line.removesuffix(".")):
        if (listed := spelled.get(form) or parse_action(form, tools)) in choices:
            return listed
    body = f"{line}\n{later}".strip()
    if body.startswith(("{", "[{", "[\n")):
        return calls.read_json_call(body, tools)
    name = _NAME.match(body)
    if name and (tool := calls.find_tool(name[2], tools)):
        return _with_arguments(tool, body[name.end() :])
    # A name may hold characters that the pattern does not expect.
    for tool in tools:
        if body == tool.name or body.startswith((f"{tool.name} ", f"{tool.name}(")):
            return _with_arguments(tool, body.removeprefix(tool.name))
    if len(tools) != 1 or not body or _LIKE_A_CALL.match(body):
        return None
    return _with_arguments(tools[0], f" {body}")


def _with_arguments(tool: Tool, rest: str) -> Action | None:
    """`rest` is all that follows the tool's name."""
    if _is_bracketed_value(tool, rest):
        return _with_value(tool, rest)
    if rest.lstrip(" ").startswith("("):
        return calls.read_python_call(tool, rest.lstrip(" "))
    if bracketed := re.fullmatch(r"\[([^][]*)\]", rest):
        return _with_value(tool, bracketed[1])
    lead = _BEFORE_ARGUMENTS.match(rest)
    given = rest[lead.end() :] if lead else rest
    fence = _FENCE.match(given)
    if (inner := fence[1].strip() if fence else given.lstrip("`*")).startswith("{"):
        return calls.make_action(tool, calls.read_value(inner))
    if fence:
        return sole_argument(tool, fence[1])
    line = rest.partition("\n")[0].strip()
    if line in ("", "."):
        labelled = lead and ":" in lead[0]
        return _with_value(tool, given) if labelled else Action(tool.name)
    named = re.match(r"[:,\s]*(?:with )?(?:--)?((\w+)\s*[=:].*)", line)
    if named and named[2] in calls.parameters(tool):
        return calls.read_python_call(tool, f"({named[1]})")
    as_markup = any(line.startswith((f"--{key}", f"<{key}>")) for key in calls.parameters(tool))
    if as_markup or _NOT_A_VALUE.search(line) or not rest.startswith((" ", "\t", ": ")):
        return None
    return _with_value(tool, rest.removeprefix(":"))


def _is_bracketed_value(tool: Tool, rest: str) -> bool:
    """Whether the text is a value such as ` (3, 4)` or ` {1, 2}`, and no call's arguments."""
    opening = _BRACKET.match(rest)
    if not opening or opening["name"] in calls.parameters(tool):
        return False
    # Only a tool that takes text would leave a number as it is written.
    probe = sole_argument(tool, "0")
    return probe is not None and "0" in probe.args.values()


def _with_value(tool: Tool, text: str) -> Action | None:
    line, _, later = text.strip().partition("\n")
    action = sole_argument(tool, _unwrapped(line.strip()))
    # The lines after a text may be more of it, or remarks on it.
    if action and later and any(isinstance(value, str) for value in action.args.values()):
        return None
    return None if line.startswith("```") else action


def _unwrapped(line: str) -> str:
    """The line without the emphasis or quotes around it. `*` alone may belong to a pattern."""
    while (wrapped := _EMPHASIS.fullmatch(line)) and (wrapped[1] != "*" or " " in line):
        if wrapped[1] in "\"'" and "\\" in line:
            raise ValueError("a backslash may be an escape, or stand for itself")
        line = wrapped[2]
    return line
