"""How a hint is worded, and how a rule puts it after a given result."""

import json
from typing import Any

from envrig import Action, EnvironmentInfo
from envrig_rigger.observe.results import MASK, masked
from envrig_rigger.observe.routes import Route, literal
from envrig_rigger.observe.traces import TracedTurn

Rule = dict[str, Any]
LONGEST_CALL = 600
_LONGEST_PATTERN = 80


def hint_text(kind: Route, call: Action | None = None) -> str:
    """The whole call if one is given, and otherwise the tool alone."""
    if call:
        return f"Hint: call {call.tool} {json.dumps(call.args, ensure_ascii=False)}"
    return f"Hint: call {kind.tool}" + (f' with "{kind.command} ..."' if kind.command else "") + "."


def after(turn: TracedTurn | None, info: EnvironmentInfo) -> dict[str, Any]:
    """The `when` of a rule that follows this turn's result. With None it has no condition."""
    if turn is None:
        return {}
    line = first_line(turn)
    steady = line if info.replay == "exact" else masked(line).partition(MASK)[0]
    return {"tool": turn.action.tool, "observation": f"^{literal(steady[:_LONGEST_PATTERN])}"}


def rule(when: dict[str, Any], text: str) -> Rule:
    """Gives the hint once: at that moment, or with no condition as part of the task."""
    return {"when": when, "times": 1, "hint": text} if when else {"hint": text}


def first_line(turn: TracedTurn) -> str:
    return turn.observation.text.partition("\n")[0]
