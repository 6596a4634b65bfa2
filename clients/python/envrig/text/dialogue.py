"""What a model is told of an episode in words, and how its answer in words is read."""

import json
from collections.abc import Sequence

from envrig.text.actions import spell_action
from envrig.text.answers import read_answer as read_answer
from envrig.values import Action, Observation, Tool

ENDED = "The episode has ended."
COMPLAINT = 'End your answer with a line such as: Action: TOOL {"ARGUMENT": VALUE}'
# An unusable answer is sent as this. The environment calls it invalid, and it costs a step.
NO_ACTION = Action("")

_MOST_CHOICES_SHOWN = 200
_HOW_TO_ANSWER = """End each answer with one line of the form

Action: TOOL {"ARGUMENT": VALUE}

or with "Action:" and one of the valid actions, just as it is listed. The tools are:
"""


def how_to_answer(tools: Sequence[Tool]) -> str:
    return _HOW_TO_ANSWER + listed(tools)


def listed(tools: Sequence[Tool]) -> str:
    return "\n".join(f"- {t.name}: {t.description} {json.dumps(t.parameters)}" for t in tools)


def action_line(action: Action) -> str:
    return f"Action: {action.tool} {json.dumps(action.args, ensure_ascii=False)}"


def with_hint(observation: Observation) -> str:
    """For a reader that has no turns, such as a scripted agent. A chat keeps the two apart."""
    return f"{observation.text}\n{observation.hint}" if observation.hint else observation.text


def text_of(observation: Observation) -> str:
    return observation.text or (json.dumps(observation.data) if observation.data else "(no output)")


def valid_actions(observation: Observation, tools: Sequence[Tool]) -> str:
    """Empty where it lists no choices. With no `tools`, each is spelled in full."""
    lines = [spell_action(choice, tools) for choice in observation.choices[:_MOST_CHOICES_SHOWN]]
    return "\n".join(["Valid actions:", *lines]) if lines else ""
