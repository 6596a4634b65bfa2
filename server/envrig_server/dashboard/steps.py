"""One step of an episode: what the agent did, what the harness did, and what came of it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import values_pb2 as pb
from envrig_common.pages.markup import Content, Markup, breakable, tag
from envrig_common.wording import clip
from envrig_server.dashboard import observations

_LONGEST_ACTION = 2000
_MARKS = {
    "invalid": "invalid action",
    "blocked": "blocked by the harness",
    "terminated": "ended the episode",
    "truncated": "cut the episode off",
}


def step_card(
    number: int, step: admin.TrajectoryStep, harness: Any, at_fault: bool = False
) -> Markup:
    """`harness` is the content of the episode's own, to look up the rules that fired."""
    marks = [text for flag, text in _MARKS.items() if getattr(step.result, flag)]
    marks += [f"reward {step.result.reward:g}"] * bool(step.result.reward)
    marks += [f"marked {mark}" for mark in step.marks]
    title: Content = [f"{number}. ", _action(step.action)] if number else "The start"
    tools = ", ".join(tool.name for tool in step.result.tools.tools)
    hints = step.task_hint, step.result.observation.hint
    return tag(
        "section.card.step.at-fault" if at_fault else "section.card.step",
        tag("h3", title, ((" ", tag("span.pill", mark)) for mark in marks)),
        tag("p.failure", "The diagnosis marks this step as the one at fault.")
        if at_fault
        else None,
        tag("p.quiet", clip(step.note, observations.LONGEST_TEXT)) if step.note else None,
        (tag("p.fired", "The harness applied ", _rule(harness, path)) for path in step.fired),
        _history(step) if step.history else _result(step),
        (tag("p.fired", "The harness advised: ", hint) for hint in hints if hint),
        observations.folded("Tools on offer", tools) if tools else None,
        id=f"step-{number}",
    )


def _result(step: admin.TrajectoryStep) -> Iterator[Content]:
    """The agent sees what the last call gave, as the harness passes it on."""
    has_result, seen = step.HasField("result"), step.result.observation
    for place, call in enumerate(step.calls, start=1):
        yield _lead(call, step.action)
        is_seen, said = has_result and place == len(step.calls), call.result.observation
        yield observations.compared(said, seen) if is_seen else _unseen(said)
    if not has_result:
        yield tag("p.quiet", "A fault cut the step short.")
    elif not step.calls:
        yield tag("p.quiet", "The environment was not called.")
        yield observations.added(seen) if step.result.blocked else observations.once(seen)


def _history(step: admin.TrajectoryStep) -> Iterator[Content]:
    """A shown Stage's turns, each beside the call that it stands for."""
    calls = list(step.calls)
    for turn in step.history:
        at = next((n for n, call in enumerate(calls) if call.action == turn.action), None)
        for call in calls[: at or 0]:
            yield [_lead(call, turn.action), _unseen(call.result.observation)]
        if turn.HasField("action"):
            yield tag(
                "p.fired",
                "The harness played, and showed as the agent's own: ",
                _action(turn.action),
            )
        if at is None:
            yield observations.once(turn.observation)
        else:
            yield observations.compared(calls[at].result.observation, turn.observation)
            del calls[: at + 1]
    for call in calls:
        yield [_lead(call, step.action), _unseen(call.result.observation)]


def _lead(call: admin.EnvironmentCall, sent: pb.Action) -> Content:
    if call.by_harness:
        return tag("p.fired", "The harness played ", _action(call.action))
    if call.HasField("action") and call.action != sent:
        return tag("p.fired", "The harness changed the action to ", _action(call.action))
    if call.leg and not call.HasField("action"):
        return tag("p.fired", f"The harness began task {call.leg + 1} of those that it joins.")
    return None


def _unseen(said: pb.Observation) -> Markup:
    summary = tag("summary", "What the environment said here")
    return tag("details", summary, observations.once(said))


def _rule(harness: Any, location: str) -> Content:
    """What stands at a location such as "layers[1].contract.rules[0]"; for a hook, its name."""
    try:
        for key in re.findall(r"\w+", location):
            harness = harness[int(key) if key.isdigit() else key]
    except (LookupError, TypeError):
        return ["its code, in ", tag("code", location.rpartition(".")[2])]
    return [
        "the rule ",
        tag("code", clip(json.dumps(harness, ensure_ascii=False), _LONGEST_ACTION)),
    ]


def _action(action: pb.Action) -> Markup:
    text = f"{action.tool or '(no tool)'} {action.args_json}"
    return tag("code", breakable(clip(text, _LONGEST_ACTION)))
