"""An episode on a server, in the protocol's own terms. Clients and proxies both build on it."""

import asyncio
import contextlib
import secrets
import weakref
from collections.abc import Sequence
from typing import Any

from envrig.errors import Error, Fault, RequestError
from envrig.protocol import framing
from envrig.transport.connection import Connection
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

# Closing is a courtesy, since the lease ends an episode anyway.
_CLOSE_TIMEOUT = 5.0


def new_episode_id() -> str:
    return secrets.token_hex(16)


def seeded_group(seed: int) -> str:
    """The group for a seed, where a seed alone must mean the same episode: a group draws once."""
    return f"seed {seed}"


class EpisodeLost(Fault):
    """The server or worker no longer has the episode, which may be replayed elsewhere."""

    @classmethod
    def at(cls, address: str) -> "EpisodeLost":
        cause = "it restarted, or the lease ran out"
        return cls("environment", f"{address} no longer has the episode: {cause}")


class RemoteEpisode:
    """Numbers an episode's steps, and renews its lease until it is closed or dropped."""

    def __init__(
        self, connection: Connection, episode_id: str, lease_seconds: float, steps: int = 0
    ) -> None:
        self.id = episode_id
        self.steps = steps
        self._id_field = rpc.StepRequest(episode_id=episode_id).SerializeToString()
        self._connection = connection
        self._can_play = True
        self._lease_seconds = lease_seconds
        self._renewal: asyncio.TimerHandle | None = None
        self.renew_after(lease_seconds / 3)

    @classmethod
    async def reset(
        cls, connection: Connection, request: rpc.ResetRequest, wait: float | None = None
    ) -> tuple["RemoteEpisode", rpc.ResetResponse]:
        request.episode_id = request.episode_id or new_episode_id()
        with _closing_if_cancelled(connection, request.episode_id):
            opening = (await connection.call(reset=request, wait_seconds=wait)).reset
        return cls(connection, opening.episode_id, opening.lease_seconds), opening

    async def step(self, action: bytes, note: bytes = b"") -> rpc.StepResponse:
        """Takes a serialized Action. `note` is the fields of the request that hold one."""
        sequence = self.steps + 1
        call = framing.step_call(action, sequence, self._id_field + note)
        try:
            reply = await self._connection.send(call)
        except RequestError as refusal:
            raise self._explain(refusal) from None
        self.steps = sequence
        return reply.step

    async def play(self, actions: Sequence[bytes]) -> list[rpc.StepResponse]:
        """The results of the first few actions: of one, if the server does not know Play."""
        if self._can_play:
            parsed = map(pb.Action.FromString, actions)
            request = rpc.PlayRequest(episode_id=self.id, actions=parsed, sequence=self.steps + 1)
            try:
                results = list((await self._call(play=request)).play.results)
            except RequestError as refusal:
                if refusal.code != "UNIMPLEMENTED":
                    raise
                self._can_play = False
            else:
                if not 0 < len(results) <= len(actions):
                    problem = f"answered {len(actions)} actions with {len(results)} results"
                    raise Fault("environment", f"{self._connection.address} {problem}")
                self.steps += len(results)
                return results
        return [await self.step(actions[0])]

    async def observe(self) -> rpc.ObserveResponse:
        return (await self._call(observe=rpc.ObserveRequest(episode_id=self.id))).observe

    async def verify(self) -> pb.Verdict:
        response = (await self._call(verify=rpc.VerifyRequest(episode_id=self.id))).verify
        if not response.HasField("verdict"):
            raise Fault("verifier", f"{self._connection.address} answered Verify with no verdict")
        return response.verdict

    async def fork(
        self, wait: float | None = None, fork_id: str = ""
    ) -> tuple["RemoteEpisode", rpc.ForkResponse]:
        request = rpc.ForkRequest(episode_id=self.id, fork_id=fork_id or new_episode_id())
        with _closing_if_cancelled(self._connection, request.fork_id):
            fork = (await self._call(fork=request, wait_seconds=wait)).fork
        twin = RemoteEpisode(self._connection, fork.episode_id, fork.lease_seconds, fork.steps)
        return twin, fork

    async def close(self) -> bool:
        """Says whether the server answered. It never raises, so that it hides no earlier result."""
        self._stop_renewing()
        return await close_episode(self._connection, self.id)

    def renew_after(self, delay: float) -> None:
        if self._renewal:
            self._renewal.cancel()
        if self._lease_seconds > 0:
            # The timer holds the episode weakly, so that a dropped handle stops renewing.
            self._renewal = asyncio.get_running_loop().call_later(delay, _renew, weakref.ref(self))

    async def _call(self, **fields: Any) -> rpc.Reply:
        try:
            return await self._connection.call(**fields)
        except RequestError as refusal:
            raise self._explain(refusal) from None

    def _explain(self, refusal: RequestError) -> Error:
        if refusal.code != "NOT_FOUND":
            return refusal
        self._stop_renewing()
        return EpisodeLost.at(self._connection.address)

    async def _renew(self) -> None:
        try:
            await self._call(renew=rpc.RenewRequest(episode_id=self.id))
        except Error as error:
            if not (isinstance(error, Fault) and error.retryable):
                return
        self.renew_after(self._lease_seconds / 3)

    def _stop_renewing(self) -> None:
        self._lease_seconds = 0
        if self._renewal:
            self._renewal.cancel()


def _renew(held: "weakref.ref[RemoteEpisode]") -> None:
    if episode := held():
        episode._connection.spawn(episode._renew())


async def close_episode(connection: Connection, episode_id: str) -> bool:
    with contextlib.suppress(Error, TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT):
            await connection.call(close=rpc.CloseRequest(episode_id=episode_id))
            return True
    return False


@contextlib.contextmanager
def _closing_if_cancelled(connection: Connection, episode_id: str) -> Any:
    """The server opens an episode even if its caller gives up, and nobody else knows the id."""
    try:
        yield
    except asyncio.CancelledError:
        connection.spawn(close_episode(connection, episode_id))
        raise
