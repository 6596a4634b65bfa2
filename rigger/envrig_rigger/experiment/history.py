"""What a run has played. Its arm learns from this, and so does the same arm after a resume."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from envrig import Action
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.winners import differ
from envrig_rigger.play.rollouts import Rollout


class PlayedTurn(BaseModel):
    """One action of the learner's."""

    action: Action
    note: str = ""
    invalid: bool = False


class PlayedEpisode(BaseModel):
    """One rollout. With a fault, it has no success and no score."""

    turns: list[PlayedTurn]
    success: bool | None = None
    score: float | None = None
    fault_kind: str = ""

    @classmethod
    def of(cls, rollout: Rollout) -> Self:
        return cls(
            turns=[
                PlayedTurn(action=move.action, note=move.note, invalid=step.invalid)
                for move, step in rollout.turns
            ],
            success=rollout.success,
            score=rollout.verdict.score if rollout.verdict else None,
            fault_kind=rollout.fault.kind if rollout.fault else "",
        )


class PlayedGroup(BaseModel):
    """The rollouts of one task, seed and harness."""

    task: str
    seed: int
    harness: str
    max_steps: int | None
    rollouts: list[PlayedEpisode]

    @classmethod
    def of(cls, rollouts: Sequence[Rollout]) -> Self:
        opened = next((rollout for rollout in rollouts if rollout.episode_id), rollouts[0])
        played = opened.draw or opened.assignment
        return cls(
            task=played.task,
            seed=played.seed,
            harness=played.harness or "",
            max_steps=opened.max_steps,
            rollouts=list(map(PlayedEpisode.of, rollouts)),
        )

    @property
    def tally(self) -> Tally:
        return Tally.of(rollout.success for rollout in self.rollouts)

    @property
    def is_mixed(self) -> bool:
        return differ([rollout.score for rollout in self.rollouts if rollout.score is not None])

    @property
    def policy_steps(self) -> int:
        """A rollout that stops at once has still asked the policy."""
        return sum(max(len(rollout.turns), 1) for rollout in self.rollouts)


class PlayedBatch(BaseModel):
    """The content of a batch's file."""

    version: Literal[1] = 1
    groups: list[PlayedGroup]
