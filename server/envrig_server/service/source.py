"""What the service needs of whatever it serves: a hosted environment, or a proxy's backends."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from google.protobuf.message import Message

from envrig import Fault, RequestError
from envrig.errors import suggest
from envrig.protocol.limits import MIB
from envrig.protocol.replay import StepReply, goes_on
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

Origin = rpc.ResetRequest | rpc.ForkRequest
AboutTask = admin.VerifyReferenceRequest | admin.GetSolutionRequest
Inspection = Literal["expert", "state", "view"]
# A Play stops once its results are this large, so that a small request cannot fill the memory.
_MOST_PLAYED_BYTES = 4 * MIB
_MOST_PLAYED_ACTIONS = 1024


class Session(Protocol):
    """One open episode.

    The service makes one call at a time, and none that the protocol forbids. A `deadline` is the
    time.monotonic() until which a call may wait for a free slot.
    """

    def step(self, action: bytes, note: bytes, deadline: float) -> Awaitable[StepReply]:
        """Takes a serialized Action. `note` is the agent's, as fields of a TrajectoryStep."""

    async def play(self, actions: Sequence[bytes], deadline: float) -> list[StepReply]:
        """Takes steps for as long as the protocol's Play allows."""
        replies, size = [], 0
        for action in actions[:_MOST_PLAYED_ACTIONS]:
            replies.append(reply := await self.step(action, b"", deadline))
            size += len(reply.serialized)
            result = rpc.StepResponse.FromString(reply.serialized)
            if size > _MOST_PLAYED_BYTES or not goes_on(result):
                break
            # An `inline` step never waits, and would keep every other call waiting.
            await asyncio.sleep(0)
        return replies

    def verify(self) -> Awaitable[pb.Verdict]: ...

    async def fork(self, episode_id: str, deadline: float) -> "Session": ...

    async def inspect(self, what: Inspection) -> Any:
        """The expert's Action or None, the state as JSON, or the Observation of the view."""

    async def close(self, ending: admin.Ending, fault: Fault | None = None) -> None:
        """Frees everything. It is the last call, is made exactly once, and never raises."""


@dataclass(frozen=True)
class EndedEpisode:
    """An episode that has ended, and is no longer in memory."""

    origin: Origin
    ended_at: float
    verdict: pb.Verdict | None
    fault: Fault | None


Resumed = tuple[Session, rpc.ResetResponse, Sequence[tuple[bytes, StepReply, str]]]
"""A session, its opening, and the action, the reply and the idempotency key of each step so far."""


@dataclass(frozen=True)
class InterruptedEpisode:
    """An episode that an earlier process left open."""

    origin: Origin
    resume: Callable[[], Awaitable[Resumed]]
    forked_at: int
    """For a fork, how many of the steps were its original's."""


class SessionSource(Protocol):
    """Opens sessions. The `env` of every request is one of `environments`."""

    environments: dict[str, rpc.EnvironmentInfo]

    async def list_tasks(self, request: rpc.ListTasksRequest) -> rpc.ListTasksResponse: ...

    def draw_env(self, request: rpc.ResetRequest) -> str:
        """The environment for a Reset that names none, or nothing if none is to be drawn."""
        return ""

    async def open(
        self, request: rpc.ResetRequest, deadline: float
    ) -> tuple[Session, rpc.ResetResponse]:
        """Draws if no task is named. The service fills in the id, the lease and the MCP URL."""

    def recall(self, episode_id: str) -> EndedEpisode | InterruptedEpisode | None:
        """What is on record under this id, as an earlier process may have left it."""
        return None

    async def ask(self, request: AboutTask, deadline: float) -> Message:
        """The response to a request that needs no episode of the caller's."""


def resolve_env(name: str, served: Collection[str]) -> str:
    """The environment that a request means."""
    if name in served:
        return name
    if name:
        message = f"no environment {name[:80]!r} is served; {suggest(name, served)}"
        raise RequestError("NOT_FOUND", message)
    if len(served) > 1:
        raise RequestError("INVALID_ARGUMENT", f"name an `env`: one of {', '.join(served)}")
    return next(iter(served))


def page_start(token: str) -> int:
    """The position that a page token stands for."""
    if token and not (token.isascii() and token.isdigit() and len(token) < 18):
        raise RequestError("INVALID_ARGUMENT", "the page_token is not one that this server gave")
    return int(token or 0)
