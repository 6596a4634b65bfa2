"""Leaves irrelevant objects out of a game, since the planner's time grows steeply with them."""

import re
from collections.abc import Sequence

_TYPED_OBJECT = re.compile(r"\(objectType (\S+) (\w+)Type\)")
_NAME = re.compile(r"[^\s()]+")


def pruned(problem: str, commands: Sequence[str]) -> str:
    """The PDDL problem with only the kinds of object that its goal or these commands name.

    A kind stays or goes as a whole, so the objects keep their numbers.
    """
    start, marker, goal = problem.partition("(:goal")
    named = {kind.lower() for _, kind in _TYPED_OBJECT.findall(goal)}
    named |= {word for command in commands for word in command.split()}
    dropped = {name for name, kind in _TYPED_OBJECT.findall(start) if kind.lower() not in named}
    # ALFWorld writes each object and each fact on a line of its own.
    lines = (line for line in start.splitlines() if dropped.isdisjoint(_NAME.findall(line)))
    return "\n".join([*lines, marker + goal])
