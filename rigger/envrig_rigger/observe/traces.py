"""A trace: what the rigger keeps of an episode. It is plain data, small enough to journal."""

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from envrig import Action
from envrig.protocol import json_fields, wire
from envrig.text import hints
from envrig.text.actions import parse_args
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.wording import clip
from envrig_rigger.observe.provenance import Provenance

_LONGEST_TEXT = 2000
WHOLE = sys.maxsize
"""As the longest text of a trace, it cuts none."""
_TURN_LISTS = ("staged", "turns")
_PLAIN_FIELDS = ("invalid", "blocked", "note", "fired", "sources", "unseen")


@dataclass(frozen=True)
class TracedObservation:
    """An observation as the agent had it. Equal observations have equal `key`s."""

    text: str = ""
    key: str = ""
    hint: str = ""
    """A harness's advice, which is no part of `text`."""

    @classmethod
    def of(cls, observation: pb.Observation, longest: int, task_hint: str = "") -> Self:
        content = observation.SerializeToString(deterministic=True)
        key = hashlib.blake2b(content, digest_size=8).hexdigest()
        text = hints.without_task_hint(observation.text, task_hint)
        hint = hints.joined(task_hint, observation.hint)
        return cls(clip(text, longest), key, clip(hint, _LONGEST_TEXT))


@dataclass(frozen=True)
class TracedTurn:
    """One action, and what the agent got back. `fired` says whether a rule or hook fired."""

    action: Action
    observation: TracedObservation
    invalid: bool = False
    blocked: bool = False
    note: str = ""
    fired: bool = False
    sources: dict[str, list[int]] = field(default_factory=dict)
    """For each argument, the turns of `Trace.whole` that first gave its values."""
    unseen: dict[str, str] = field(default_factory=dict)
    """For each argument that has one, a value that no earlier observation gave."""

    @property
    def acted(self) -> bool:
        return not (self.invalid or self.blocked)


@dataclass(frozen=True, kw_only=True)
class Trace:
    """One episode as plain data. It has either a `success`, or a `fault` and its `fault_kind`."""

    success: bool | None = None
    score: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """The verdict's details."""
    fault_kind: str = ""
    fault: str = ""
    first: TracedObservation = TracedObservation()
    staged: list[TracedTurn] = field(default_factory=list)
    """What a shown Stage played, between `first` and the agent's own turns."""
    turns: list[TracedTurn] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    fired: list[str] = field(default_factory=list)
    """The locations in the harness of the rules and hooks that fired at any step."""
    has_choices: bool = False
    first_data: dict[str, str] = field(default_factory=dict)
    """The texts in the first observation's data, by key."""
    episode: str = field(default="", compare=False)
    """Its id in a store, or its place in a log. A journal outlives the store, and so lacks this."""

    @classmethod
    def of(cls, trajectory: admin.Trajectory, longest: int | None = None) -> Self:
        """The trace of an episode that has a verdict, with each text cut to `longest`."""
        longest = longest or _LONGEST_TEXT
        opening, *steps = trajectory.steps
        first, last = opening.result.observation, trajectory.steps[-1].result
        start, *shown = opening.history or [pb.Turn(observation=first)]
        data = json_fields.load(first.data_json)
        # Where actions are chosen from a list, none is guessed, and tracing them would be slow.
        provenance = None if first.choices else Provenance(_all_text(start.observation))
        staged = [_turn(_as_step(turn), provenance, longest) for turn in shown]
        return cls(
            success=trajectory.verdict.success,
            score=wire.score_of(trajectory.verdict),
            details=json_fields.load(trajectory.verdict.details_json),
            first=TracedObservation.of(start.observation, longest, opening.task_hint),
            staged=staged,
            turns=[_turn(step, provenance, longest) for step in steps],
            terminated=last.terminated,
            truncated=last.truncated,
            fired=sorted({place for step in trajectory.steps for place in step.fired}),
            has_choices=bool(first.choices),
            first_data={k: v[:_LONGEST_TEXT] for k, v in data.items() if isinstance(v, str)},
            episode=trajectory.episode_id,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {"first": TracedObservation(**fields["first"])}
        nested |= {key: list(map(_turn_from_json, fields.get(key, []))) for key in _TURN_LISTS}
        return cls(**fields | nested)

    def to_json(self) -> dict[str, Any]:
        # `asdict` is avoided, since its deep copy takes longer than a quick environment's episode.
        turns = {key: list(map(_turn_to_json, getattr(self, key))) for key in _TURN_LISTS}
        fields = vars(self) | {"first": vars(self.first)} | turns
        del fields["episode"]
        return fields

    def before(self, index: int) -> TracedObservation:
        """What the agent was looking at when it chose this turn's action."""
        earlier = self.turns[index - 1 : index] if index else self.staged
        return earlier[-1].observation if earlier else self.first

    def failed(self, index: int) -> bool:
        """Whether this turn's action was refused, or left the observation unchanged."""
        turn = self.turns[index]
        return not turn.acted or turn.observation.key == self.before(index).key

    @property
    def whole(self) -> list[TracedTurn]:
        """Every turn in the agent's conversation, the staged ones first."""
        return [*self.staged, *self.turns]

    @property
    def play(self) -> list[Action]:
        """Every action since the task's start, the staged ones first."""
        return [turn.action for turn in self.whole]

    @property
    def stopped(self) -> bool:
        """Whether the agent ended it, or had no action left to offer, within the step limit."""
        return self.terminated or not self.truncated

    @property
    def actions(self) -> list[Action]:
        return [turn.action for turn in self.turns]

    def playable(self, turns: int | None = None) -> list[Action]:
        """The actions that took effect among the first `turns`, which a Stage may play again."""
        return [turn.action for turn in self.turns[:turns] if turn.acted]


def _turn_from_json(fields: dict[str, Any]) -> TracedTurn:
    plain = {name: fields[name] for name in _PLAIN_FIELDS if name in fields}
    return TracedTurn(Action(**fields["action"]), TracedObservation(**fields["sight"]), **plain)


def _turn_to_json(turn: TracedTurn) -> dict[str, Any]:
    action = {"tool": turn.action.tool, "args": turn.action.args}
    plain = {name: getattr(turn, name) for name in _PLAIN_FIELDS}
    return {"action": action, "sight": vars(turn.observation)} | plain


def _turn(step: admin.TrajectoryStep, provenance: Provenance | None, longest: int) -> TracedTurn:
    action, result = action_of(step.action), step.result
    sources, unseen = provenance.trace(action) if provenance else ({}, {})
    if provenance:
        provenance.add(action, _all_text(result.observation))
    seen, fired = TracedObservation.of(result.observation, longest), bool(step.fired)
    note = clip(step.note, WHOLE if longest == WHOLE else _LONGEST_TEXT)
    return TracedTurn(action, seen, result.invalid, result.blocked, note, fired, sources, unseen)


def action_of(action: pb.Action) -> Action:
    """Arguments that are no JSON object were the agent's mistake, and are left out."""
    try:
        return Action(action.tool, parse_args(action.args_json))
    except ValueError:
        return Action(action.tool)


def _as_step(turn: pb.Turn) -> admin.TrajectoryStep:
    result = rpc.StepResponse(observation=turn.observation)
    return admin.TrajectoryStep(action=turn.action, result=result)


def _all_text(observation: pb.Observation) -> str:
    return f"{observation.text}\n{observation.data_json}\n{observation.hint}"


def digest(actions: Iterable[Action]) -> str:
    text = json.dumps([[action.tool, action.args] for action in actions], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
