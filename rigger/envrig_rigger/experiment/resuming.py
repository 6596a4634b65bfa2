"""Brings a new arm to where a stopped one was, without asking the learner for a single move.

The rigger holds far more than its curriculum, and all of it follows from the episodes that it has
seen. So it is shown the same episodes again, played from their recorded actions.

A resumed run then gives the figures of an unbroken one. That does not hold with a designer other
than `search`, or an environment that does not replay exactly. There a new rigger continues from the
stored curriculum.
"""

from collections.abc import Sequence

from envrig import AsyncEpisode, EnvironmentInfo, Fault
from envrig_rigger.experiment.arms.base import Arm, group_name
from envrig_rigger.experiment.history import PlayedBatch, PlayedEpisode, PlayedGroup
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.support.concurrency import together


async def catch_up(
    arm: Arm, history: Sequence[PlayedBatch], runner: EpisodeRunner, seed: int, goes_on: bool
) -> bool:
    """False if the episodes turned out differently. Unless it `goes_on`, none reviews the last."""
    for batch, played in enumerate(history if goes_on else history[:-1]):
        arm.plan()
        if arm.reads_the_store:
            names = (group_name(seed, batch, number) for number in range(len(played.groups)))
            again = await together(map(_replay, [runner] * arm.batch, names, played.groups))
            if again != played.groups:
                return False
        await arm.review(played.groups)
    return True


async def _replay(runner: EpisodeRunner, name: str, group: PlayedGroup) -> PlayedGroup:
    rollouts = await together(
        runner.play(_RecordedPolicy(rollout), "", 0, None, member, name)
        for member, rollout in enumerate(group.rollouts)
    )
    return PlayedGroup.of(rollouts)


class _RecordedPolicy(RolloutPolicy):
    """Makes a rollout's moves again, and fails where its policy did."""

    def __init__(self, rollout: PlayedEpisode) -> None:
        self._rollout = rollout

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        turns = iter(self._rollout.turns)

        async def play() -> PolicyMove | None:
            if turn := next(turns, None):
                return PolicyMove(turn.action, turn.note)
            if self._rollout.fault_kind:
                raise Fault(self._rollout.fault_kind, "it failed here before the run was resumed")
            return None

        return play
