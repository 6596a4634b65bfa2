"""Plays lists of actions on a task as its record has it, within a budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envrig import Action
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.sight import Sight, text_of
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import TaskRecord

# A replay of more steps than this counts as several.
_STEPS_IN_A_REPLAY = 32


class Outcome(NamedTuple):
    """How a replay ended. `success` is None for a fault."""

    success: bool | None
    steps: int
    terminated: bool
    truncated: bool


@dataclass(frozen=True)
class Replay:
    """A replay that passed the verifier."""

    trace: Trace
    missing: list[list[str]]
    """For each turn, the values in its arguments that came from nowhere in sight."""
    episode_id: str

    @property
    def unexplained(self) -> set[str]:
        return {value for values in self.missing for value in values}


class OutOfReplays(Exception):
    """An allowance is spent."""


@dataclass
class Allowance:
    """Counts replays, of one replayer or of several, and stops them at `most`."""

    most: float = math.inf
    spent: int = 0

    def spend(self) -> None:
        """Raises OutOfReplays."""
        if self.spent >= self.most:
            raise OutOfReplays
        self.spent += 1


class Replayer:
    """Replays one task's actions. Its callers ask `afford` before any replay that is optional."""

    def __init__(
        self,
        runner: EpisodeRunner,
        record: TaskRecord,
        replays: int = SolutionOptions.replays,
        allowance: Allowance | None = None,
    ) -> None:
        self.runner = runner
        self.record = record
        self._steps_left = replays * _STEPS_IN_A_REPLAY
        self._allowance = allowance or Allowance()
        self._outcomes: dict[str, Outcome] = {}

    def afford(self, actions: Sequence[Action]) -> bool:
        """Whether the budget covers a replay of these actions. If so, it is charged for it."""
        cost = max(len(actions), _STEPS_IN_A_REPLAY)
        if affordable := cost <= self._steps_left:
            self._steps_left -= cost
        return affordable

    async def verdict(self, actions: Sequence[Action]) -> bool | None:
        """None for a fault."""
        return (await self.outcome(actions)).success

    async def outcome(self, actions: Sequence[Action]) -> Outcome:
        """The same actions are played only once."""
        if (key := digest(actions)) not in self._outcomes:
            rollout = await self.play(ScriptedPolicy(actions))
            last = [step for _, step in rollout.turns[-1:]]
            ending = any(step.terminated for step in last), any(step.truncated for step in last)
            self._outcomes[key] = Outcome(rollout.success, rollout.steps, *ending)
            # What follows the episode's end is never played.
            self._outcomes.setdefault(digest(actions[: rollout.steps]), self._outcomes[key])
        return self._outcomes[key]

    async def passing(self, actions: Sequence[Action]) -> Replay | None:
        """The replay, if it passes."""
        rollout = await self.play(ScriptedPolicy(actions))
        if not (rollout.success and rollout.episode_id):
            return None
        trace = await self.runner.trace(rollout)
        if trace.has_choices:
            return Replay(trace, [[] for _ in trace.turns], rollout.episode_id)
        assert rollout.first is not None
        opening = f"{rollout.statement}\n{text_of(rollout.first)}"
        sight, missing = Sight(self.runner.info, self.kinds(trace), opening), []
        choices = rollout.first.choices
        for move, step in rollout.turns:
            missing.append([] if move.action in choices else sight.missing(move.action))
            sight.add(move.action, step.observation)
            choices = step.observation.choices
        return Replay(trace, missing, rollout.episode_id)

    def kinds(self, trace: Trace) -> ActionKinds:
        return ActionKinds([trace, *self.record.bare.scored], self.runner.info.tools)

    async def play(self, policy: RolloutPolicy, tries: int = 2) -> Rollout:
        """A fault says nothing of the actions, so they get a second try."""
        self._allowance.spend()
        rollout = await self.runner.check(policy, self.record, self.record.bare.candidate)
        return await self.play(policy, tries - 1) if rollout.fault and tries > 1 else rollout
