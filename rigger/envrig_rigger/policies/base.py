"""What a policy is to the code that rolls it out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from envrig import Action, AsyncEpisode, EnvironmentInfo, ModelReply


@dataclass(frozen=True)
class PolicyMove:
    """An action, with a note such as the model's reasoning, which is stored beside it."""

    action: Action
    note: str = ""
    reply: ModelReply | None = None
    """The note in its parts, where a chat model wrote it."""


Player = Callable[[], Awaitable[PolicyMove | None]]
"""Gives the next move in one episode, or None to stop and be judged."""


class RolloutPolicy(ABC):
    """A policy as `roll_out` sees it. The public `Policy` is wrapped in one of these.

    One instance serves all the rollouts of a run. Its own failures are "policy" faults.
    """

    @abstractmethod
    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        """A player for one rollout. It reads the episode, and leaves the stepping to its caller."""

    @property
    def tokens(self) -> int:
        """How many tokens it has spent."""
        return 0

    @property
    def cut_off(self) -> int:
        """How many of its model's replies were stopped at a limit on their length."""
        return 0

    @property
    def exhausted(self) -> bool:
        """Whether its token budget is spent, so that no rollout should start."""
        return False

    async def aclose(self) -> None:  # noqa: B027
        """Frees what it holds."""
