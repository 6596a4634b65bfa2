"""What an experiment needs of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.policies.base import RolloutPolicy

RolloutGroup = Sequence[Rollout]
"""The scored rollouts of one draw."""


class RolloutLearner(RolloutPolicy, ABC):
    """A policy that changes between batches, and never within one. It may wrap a `Learner`."""

    @abstractmethod
    async def learn(self, groups: Sequence[RolloutGroup]) -> None:
        """Updates the policy from one batch."""

    @abstractmethod
    async def imitate(self, examples: Sequence[Rollout]) -> None:
        """Makes one pass over the warm start's examples."""

    @abstractmethod
    async def save(self, folder: Path) -> Any:
        """All that it has learned, as JSON values or in that folder, which it may create."""

    @abstractmethod
    async def restore(self, saved: Any, folder: Path) -> None:
        """Takes back what `save` gave and wrote."""

    def facts(self) -> dict[str, int]:
        """Counts that the results should show."""
        return {}
