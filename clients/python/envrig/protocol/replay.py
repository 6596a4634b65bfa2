"""Plays actions on an episode that no agent is driving: recorded ones, or the expert's."""

import zlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from envrig.errors import Fault
from envrig.protocol import framing
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

# Far beyond any benchmark's solutions: an expert that gets here is going in circles.
MAX_EXPERT_STEPS = 2000
CHECK_GROUP = "envrig:check"
"""The group of episodes that envrig plays to check something. They say nothing of an agent."""


class EndFlags(Protocol):
    """Any result of a step that says whether the episode has ended."""

    @property
    def terminated(self) -> bool: ...
    @property
    def truncated(self) -> bool: ...


@dataclass(slots=True)
class StepReply:
    """A StepResponse, serialized once for checksum, store and wire, with what servers read."""

    serialized: bytes
    terminated: bool
    truncated: bool
    tools: bytes | None
    """The ToolList, if the tools have changed."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Three times as quick as the default, on the way from a worker process."""
        return StepReply, (self.serialized, self.terminated, self.truncated, self.tools)

    @staticmethod
    def of(result: rpc.StepResponse) -> "StepReply":
        tools = result.tools.SerializeToString() if result.HasField("tools") else None
        return StepReply(result.SerializeToString(), result.terminated, result.truncated, tools)


def goes_on(result: rpc.StepResponse) -> bool:
    """Whether the environment carried the action out, and the episode has not ended."""
    return not (result.invalid or result.blocked or result.terminated or result.truncated)


A = TypeVar("A")
R = TypeVar("R", bound=EndFlags)


async def replay(step: Callable[[A], Awaitable[R]], actions: Iterable[A]) -> list[R]:
    """The result of each action, up to the first that ends the episode."""
    results: list[R] = []
    for action in actions:
        results.append(result := await step(action))
        if result.terminated or result.truncated:
            break
    return results


class Transcript:
    """An episode's actions, and a checksum of all that the environment answered."""

    __slots__ = ("_actions", "_checksum")

    def __init__(self, first: pb.Observation) -> None:
        # A serialized ActionList takes a tenth of the memory that a list of messages would.
        self._actions = bytearray()
        self._checksum = zlib.crc32(first.SerializeToString())

    @property
    def actions(self) -> list[bytes]:
        actions = admin.ActionList.FromString(bytes(self._actions)).actions
        return [action.SerializeToString() for action in actions]

    @property
    def key(self) -> tuple[bytes, int]:
        """Is equal for episodes that have gone the same way."""
        return bytes(self._actions), self._checksum

    def add(self, action: bytes, result: bytes) -> None:
        """Takes an Action and its StepResponse, serialized."""
        self._actions += framing.action_list(action)
        self._checksum = zlib.crc32(result, self._checksum)

    def copy(self) -> "Transcript":
        """A transcript with the same past, for a fork to add to."""
        other = Transcript(pb.Observation())
        other._actions, other._checksum = self._actions.copy(), self._checksum
        return other

    async def repeats(
        self,
        first: pb.Observation,
        step: Callable[[bytes], Awaitable[StepReply]],
        exactly: bool = True,
    ) -> bool:
        """Plays the actions on a new episode, and says whether it took all, with the same results.

        Without `exactly`, the results may differ.
        """
        again, actions = Transcript(first), self.actions
        for action, result in zip(actions, await replay(step, actions), strict=False):
            again.add(action, result.serialized)
        return self.key == again.key if exactly else self._actions == again._actions


async def follow_expert(
    step: Callable[[bytes], Awaitable[EndFlags]],
    expert: Callable[[], Awaitable[pb.Action | None]],
) -> list[pb.Action]:
    """Plays the expert until it or the episode ends, and returns what it did."""
    actions: list[pb.Action] = []
    while (action := await expert()) is not None:
        actions.append(action)
        result = await step(action.SerializeToString())
        if result.terminated or result.truncated:
            break
        if len(actions) == MAX_EXPERT_STEPS:
            raise Fault("environment", f"the expert has not finished in {len(actions)} steps")
    return actions
