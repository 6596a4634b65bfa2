"""What an agent has in sight, and which of an action's values that does not account for.

Listed choices, a command's name and free text need no source, but an address or a code within free
text does. A value that the agent must work out, such as a sum, seems to have no source. One of
under three characters always seems to have one.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict

from envrig import Action, EnvironmentInfo, Observation, Tool
from envrig_rigger.observe.provenance import Provenance, is_id, values_in
from envrig_rigger.observe.routes import ActionKinds


class Sight:
    """Follows one episode. The instructions and the tools are in sight from its start."""

    def __init__(self, info: EnvironmentInfo, kinds: ActionKinds, opening: str) -> None:
        self._provenance = Provenance(f"{public_text(info.instructions, info.tools)}\n{opening}")
        self._kinds = kinds

    def add(self, action: Action, result: Observation) -> None:
        self._provenance.add(action, text_of(result))

    def missing(self, action: Action) -> list[str]:
        """The action's values that came from nowhere in sight."""
        return list(self._provenance.trace(self._spread(action))[1].values())

    def sources(self, action: Action) -> set[int]:
        """The turns whose results first gave the action's values."""
        sources = self._provenance.trace(self._spread(action))[0]
        return {turn for turns in sources.values() for turn in turns if turn >= 0}

    def _spread(self, action: Action) -> Action:
        """The action with one argument for each value that needs a source."""
        strict = self._kinds.without_free_text(action).args
        # Free text needs no source, but an id within it does.
        values = [*values_in(strict), *filter(is_id, values_in(action.args))]
        # A command's name, such as `pytest`, is common knowledge.
        command = self._kinds.of(action).command.lower()
        return Action(action.tool, {value: value for value in values if value != command})


def public_text(instructions: str, tools: Iterable[Tool]) -> str:
    """What an agent is told in every task."""
    return f"{instructions}\n{json.dumps(list(map(asdict, tools)), ensure_ascii=False)}"


def text_of(observation: Observation) -> str:
    data = json.dumps(observation.data, ensure_ascii=False) if observation.data else ""
    return f"{observation.text}\n{data}"
