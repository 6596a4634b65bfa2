"""A logged episode, whatever the log's format, and its form as a trace."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from envrig import Action
from envrig.protocol import json_fields
from envrig.text.actions import parse_args
from envrig_rigger.observe.provenance import Provenance
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn

RESPOND = Route("respond", "content")
"""The tool and argument that stand for a message to the user, as in tau-bench."""


@dataclass
class LoggedStep:
    """A call, or with no `call` a message to the user, and what came back.

    Attributes:
        text: The message, or what the agent wrote beside its call.
        call_id: What a result names its call by.
        invalid: The arguments were no JSON object, or the log marks the result as an error.
        hint: What the user said after the call's result.
    """

    call: Action | None
    text: str = ""
    call_id: str | None = None
    result: str | None = None
    invalid: bool = False
    hint: str = ""

    def action(self, speaks: Route | None) -> Action | None:
        message = Action(speaks.tool, {speaks.argument: self.text}) if speaks else None
        return self.call or message


@dataclass
class LoggedEpisode:
    """It is built by telling it what was said, in order.

    Attributes:
        place: Where in the logs it is.
        reference: Steps that the log says would pass.
    """

    place: str
    task: str
    seed: int
    reward: float
    reference: list[LoggedStep] | None = None
    system: str = ""
    opening: str = ""
    steps: list[LoggedStep] = field(default_factory=list)
    _latest: int = 0

    def agent_says(self, text: str, calls: list[tuple[str | None, str, Any]]) -> None:
        """Each call is its id, its tool, and its arguments as an object or as JSON text."""
        # Calls that are made together may be logged one by one, before any of their results.
        if not (self.steps and self.steps[-1].call and self.steps[-1].result is None):
            self._latest = len(self.steps)
        for call_id, tool, arguments in calls:
            args = _arguments(arguments)
            call = Action(tool, args or {})
            self.steps.append(LoggedStep(call, text, call_id, invalid=args is None))
        if text.strip() and not calls:
            self.steps.append(LoggedStep(None, text))

    def tool_answers(self, call_id: str | None, text: str, is_error: bool = False) -> None:
        """Ids recur in real logs, so only the calls of the latest reply are looked at."""
        latest = self.steps[self._latest :]
        waiting = [step for step in latest if step.result is None]
        named = [step for step in waiting if step.call_id == call_id]
        for step in (named or waiting or latest[-1:])[:1]:
            step.result = _joined(step.result or "", text)
            step.invalid |= is_error

    def user_says(self, text: str) -> None:
        if not self.steps:
            self.opening = _joined(self.opening, text)
        elif (last := self.steps[-1]).call:
            last.hint = _joined(last.hint, text)
        else:
            last.result = _joined(last.result or "", text)

    def trace(self, passing_reward: float, speaks: Route | None = RESPOND) -> Trace:
        """A message is a call of the tool `speaks`. With None, it is no step."""
        provenance, turns = Provenance(f"{self.system}\n{self.opening}"), []
        opening = self.opening
        for step in self.steps:
            if action := step.action(speaks):
                sources, unseen = provenance.trace(action)
                seen, note = _seen(step.result or "", step.hint), step.text * bool(step.call)
                fields: dict[str, Any] = {"note": note, "sources": sources, "unseen": unseen}
                turns.append(TracedTurn(action, seen, step.invalid, **fields))
                provenance.add(action, f"{seen.text}\n{seen.hint}")
            else:
                # What the user went on to say is then a part of the task.
                opening = _joined(opening, step.result or "")
                provenance.add_to_opening(step.result or "")
        return Trace(
            success=self.reward >= passing_reward,
            score=self.reward,
            first=_seen(opening),
            turns=turns,
            episode=self.place,
        )


def play_of(steps: list[LoggedStep], speaks: Route | None) -> list[Action]:
    return [action for step in steps if (action := step.action(speaks))]


def _arguments(arguments: Any) -> dict[str, Any] | None:
    try:
        text = arguments if isinstance(arguments, str) else json_fields.dump(arguments or {})
        return parse_args(text)
    except ValueError:
        return None


def _seen(text: str, hint: str = "") -> TracedObservation:
    key = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
    return TracedObservation(text, key, hint)


def _joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))
