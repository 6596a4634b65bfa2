"""What a layer is, and all that it can reach."""

import hashlib
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.tools import ToolSet
from envrig_server.harness.work import StepWork


class RunningLayer(Protocol):
    """A Contract around the layers beneath it, or the environment itself.

    An action goes in serialized, and is parsed only by a layer that reads it. Its result comes out
    as one message, which each layer edits in place; the record has the original already. No layer
    touches the reward, or keeps any part of the message, which would keep its whole batch alive.
    """

    @property
    def tools(self) -> ToolSet: ...

    @property
    def all_tools(self) -> ToolSet:
        """The hidden ones too, whose defaults a condition must still know."""

    def step(self, action: bytes, by_harness: bool) -> Awaitable[rpc.StepResponse]: ...

    async def view(self) -> pb.Observation:
        """The task's statement and the current state, for an agent that starts here."""

    def settle_tools(self) -> None:
        """Decides which tools are on offer for the agent's next step."""

    def fork(self, leg: "LegContext") -> "RunningLayer":
        """A copy of this layer and of those beneath it, on top of `leg.environment`."""


class BaseEnvironment(RunningLayer, Protocol):
    """The innermost layer. Any layer may ask it for the state or for the expert's plan."""

    stage_is_ending: bool
    """Set by a Stage while it plays its last action, so that the environment can be told."""

    async def play_stage(self, actions: Sequence[bytes]) -> list[rpc.StepResponse]:
        """Plays a whole Stage at once, up to the first action that is refused or is the end."""

    async def state(self) -> dict[str, Any]: ...

    async def expert_plan(self) -> Sequence[pb.Action] | None:
        """The expert's actions from the current state to the end.

        A plan that is not known yet is made by playing the expert on this very episode. The result
        is then None, and the leg must open again, when it will find the plan ready.
        """


@dataclass(slots=True)
class StepNotes:
    """What the layers did in the agent's current step, for its record."""

    fired: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    renamed: list[tuple[pb.Action, pb.Action]] = field(default_factory=list)
    """Each action that came in new names, and the same in the old ones."""


@dataclass(slots=True)
class LegContext:
    """What the layers of one leg have in common."""

    environment: BaseEnvironment
    task: str
    seed: int
    notes: StepNotes
    work: StepWork
    task_hints: list[str] = field(default_factory=list)
    """They join the opening's text once every layer is done with it."""
    step: int = 0
    """The agent's step: 0 until its first, and so throughout a Stage."""

    def random_number(self, location: str, step: int, substep: int = 0) -> float:
        """A repeatable number in [0, 1), hashed from the task, the seed and the arguments.

        `substep` tells apart the actions that a harness plays within one step of the agent's.
        """
        key = f"{self.task}\0{self.seed}\0{location}\0{step}\0{substep}".encode()
        return (int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) >> 11) / (1 << 53)
