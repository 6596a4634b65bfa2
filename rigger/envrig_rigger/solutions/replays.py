"""Plays lists of actions on a bare task, within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig import Action
from envrig_rigger.diagnose.masking import reads_as_error
from envrig_rigger.diagnose.verbs import ActionKinds
from envrig_rigger.observe.rollouts import Rollout
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.sight import Sight, text_of

# A replay of more steps than this counts as several.
_STEPS_IN_A_REPLAY = 32


def got_an_error(turn: TracedTurn) -> bool:
    """Many environments report an error in words, and do not mark the action invalid."""
    return not turn.acted or reads_as_error(turn.observation.text)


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


class Replayer:
    """Replays one task's actions. Its callers ask `afford` before any replay that is optional."""

    def __init__(self, runner: EpisodeRunner, record: TaskRecord, replays: int) -> None:
        self.runner = runner
        self.record = record
        self._steps_left = replays * _STEPS_IN_A_REPLAY

    def afford(self, actions: Sequence[Action]) -> bool:
        """Whether the budget covers a replay of these actions. If so, it is charged for it."""
        cost = max(len(actions), _STEPS_IN_A_REPLAY)
        if affordable := cost <= self._steps_left:
            self._steps_left -= cost
        return affordable

    async def verdict(self, actions: Sequence[Action]) -> bool | None:
        """None for a fault."""
        return (await self._play(actions)).success

    async def passing(self, actions: Sequence[Action]) -> Replay | None:
        """The replay, if it passes."""
        rollout = await self._play(actions)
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

    async def _play(self, actions: Sequence[Action]) -> Rollout:
        rollout = await self.runner.check(ScriptedPolicy(actions), self.record, None)
        if rollout.fault:  # A fault says nothing of the actions, so they get a second try.
            rollout = await self.runner.check(ScriptedPolicy(actions), self.record, None)
        return rollout
