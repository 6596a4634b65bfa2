"""An episode on a backend, which can be replayed on another server if its own is lost."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from envrig import Fault, RequestError
from envrig.protocol.replay import StepReply, Transcript, follow_expert
from envrig.transport.admin import AdminConnection
from envrig.transport.remote_episode import EpisodeLost, RemoteEpisode
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.proxy.backends.lease import BackendLease, LeaseOwner, OpenAttempts
from envrig_server.proxy.backends.replica import Replica
from envrig_server.proxy.backends.replicas import Replicas
from envrig_server.proxy.backends.retries import Retries, is_outage
from envrig_server.service.calls import DEFAULT_WAIT_SECONDS

T = TypeVar("T")
# An action that kills its server would otherwise kill every replacement too.
_MOST_REPLAYS_FOR_A_CALL = 3


class BackendEpisode:
    """One leg's episode on a backend.

    Its calls wait out a server's outage, and are repeated after a retryable refusal. If the episode
    is lost and the environment replays exactly, it is replayed on any replica, and the call is made
    again there.
    """

    def __init__(
        self, replicas: Replicas, reset: rpc.ResetRequest, exact: bool, owner: LeaseOwner, leg: int
    ) -> None:
        self._replicas = replicas
        # A message would take ten times the memory.
        self._request = reset.SerializeToString()
        self._exact = exact
        self._owner = owner
        self.leg = leg
        self._lease: BackendLease | None = None
        """None from when it is lost until it has been replayed."""
        self._transcript: Transcript | None = None
        self._steps = 0
        self._inherited = False

    async def open(self, deadline: float) -> rpc.ResetResponse:
        """Opens the episode on a replica. The caller then passes the result to `note_opening`."""
        self._lease, opening = await self._reset(deadline)
        self._lease.confirm()
        return opening

    def note_opening(self, opening: rpc.ResetResponse) -> None:
        """Takes in the answer to Reset, whether a server gave it or a record."""
        self._transcript = Transcript(opening.observation) if self._exact else None

    def step(self, action: bytes) -> Awaitable[rpc.StepResponse]:
        """Takes a serialized Action. The caller then passes the result to `note_step`."""
        return self._call(RemoteEpisode.step_serialized, action)

    def play(self, actions: Sequence[bytes]) -> Awaitable[list[rpc.StepResponse]]:
        """As `step`, for at least the first of several actions."""
        return self._call(RemoteEpisode.play, actions)

    def note_step(self, action: bytes, answer: bytes) -> None:
        """Takes in a serialized Action and StepResponse."""
        self._steps += 1
        if self._transcript:
            self._transcript.add(action, answer)

    def inherit(self, lease: BackendLease, lease_seconds: float) -> None:
        """Takes up an earlier proxy's episode, after its record has been played back."""
        connection = lease.replica.connection
        lease.remote = RemoteEpisode(connection, lease.id, lease_seconds, self._steps)
        lease.remote.renew_after(0)
        self._lease, self._inherited = lease, True

    async def play_expert(self) -> list[pb.Action]:
        """Plays the expert to the end, and returns its actions."""

        async def step(action: pb.Action) -> rpc.StepResponse:
            result = await self.step(sent := action.SerializeToString())
            self.note_step(sent, result.SerializeToString())
            return result

        return await follow_expert(step, lambda: self.inspect(AdminConnection.expert))

    async def verify(self) -> pb.Verdict:
        return await self._call(RemoteEpisode.verify)

    async def fork(self, owner: LeaseOwner, deadline: float) -> "BackendEpisode":
        forked, attempts = copy.copy(self), OpenAttempts(owner, self.leg)
        original: RemoteEpisode | None = None

        async def attempt(remote: RemoteEpisode) -> BackendLease:
            nonlocal original
            # A replayed original has a new id, with which a server would refuse the same fork id.
            if remote is not original:
                attempts.close()
                original = remote
            lease, (twin, _) = await attempts.make(
                self._replica, lambda unsure: remote.fork(_left(deadline), unsure.id)
            )
            lease.remote = twin
            return lease

        with closing(attempts):
            forked._lease = await self._call(attempt, deadline=deadline)
        forked._lease.confirm()
        forked._owner, forked._transcript = owner, self._transcript and self._transcript.copy()
        forked._inherited = False
        return forked

    async def inspect(self, call: Callable[[AdminConnection, str], Awaitable[T]]) -> T:
        """Makes a call of InspectionService, such as `AdminConnection.expert`."""

        async def inspect(remote: RemoteEpisode) -> T:
            try:
                return await call(self._replica.admin, remote.id)
            except RequestError as error:
                if error.code != "NOT_FOUND":
                    raise
                raise EpisodeLost.at(self._replica.address) from None

        return await self._call(inspect)

    async def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            await lease.close()

    @property
    def _replica(self) -> Replica:
        assert self._lease is not None
        return self._lease.replica

    async def _call(
        self, call: Callable[..., Awaitable[T]], *args: Any, deadline: float | None = None
    ) -> T:
        retries, replays, left_a_frozen_one = None, 0, False
        while True:
            if self._lease is None:
                replays += 1
                await self._replay(retries := retries or self._new_retries())
            assert self._lease is not None
            replica = self._lease.replica
            try:
                replica.require_usable()
                if self._inherited:
                    await self._check_inherited_state(call)
                return await call(self._lease.remote, *args)
            except EpisodeLost:
                if not self._transcript or replays == _MOST_REPLAYS_FOR_A_CALL:
                    raise
                self._abandon()
            except Fault as fault:
                retries = retries or self._new_retries()
                if is_outage(fault):
                    replica.mark_down(fault)
                    # If a second server freezes, the call is the likely cause, and may yet end.
                    stays = replica.frozen and left_a_frozen_one and not retries.out_of_time
                    if self._can_move and replays < _MOST_REPLAYS_FOR_A_CALL and not stays:
                        left_a_frozen_one |= replica.frozen
                        self._abandon()
                        continue
                await retries.wait(fault, replica, deadline)

    @property
    def _can_move(self) -> bool:
        """Only if another replica is up, since its own may come back with the episode intact."""
        return bool(self._transcript) and self._replicas.any_healthy and not self._replica.healthy

    def _new_retries(self) -> Retries:
        return Retries(self._replicas.recovery_timeout)

    async def _check_inherited_state(self, call: object) -> None:
        """Raises EpisodeLost if the backend is ahead of the record, unless this call is a repeat.

        The earlier proxy may have died after it sent a call and before it stored the answer.
        """
        assert self._lease is not None
        assert self._lease.remote is not None
        try:
            ahead = (await self._lease.remote.observe()).steps - self._steps
            # The backend remembers its latest step, and refuses another in its place.
            repeats = ahead == 1 and call is RemoteEpisode.step_serialized
            usable = not ahead or (repeats and not self._exact)
        except RequestError:
            # It is closed, and remembers its verdict if it gave one.
            usable = call is RemoteEpisode.verify and not self._exact
        if not usable:
            raise EpisodeLost("environment", self._failure("the proxy died within a call"))
        self._inherited = False

    async def _replay(self, retries: Retries) -> None:
        """Opens the episode anew, and brings it to where it was."""
        if self._transcript is None:
            raise EpisodeLost("environment", self._failure("its server is no longer a backend"))
        while True:
            lease, opening = await self._reset(time.monotonic() + DEFAULT_WAIT_SECONDS, retries)
            self._lease = lease
            try:
                if not await self._transcript.repeats(opening.observation, self._step_again):
                    raise Fault("environment", self._failure("it was lost, and the replay differs"))
                lease.confirm()
                return
            except Fault as fault:
                # A half-replayed episode is of no use, even if its server comes back.
                self._abandon()
                if not (is_outage(fault) or isinstance(fault, EpisodeLost)):
                    raise
                await retries.wait(Fault("transport", fault.message, True), lease.replica)

    async def _step_again(self, action: bytes) -> StepReply:
        assert self._lease is not None
        assert self._lease.remote is not None
        refusals = self._new_retries()
        while True:
            try:
                return StepReply.of(await self._lease.remote.step_serialized(action))
            except Fault as fault:
                if is_outage(fault):
                    raise
                await refusals.wait(fault, self._replica)

    async def _reset(
        self, deadline: float, retries: Retries | None = None
    ) -> tuple[BackendLease, rpc.ResetResponse]:
        async def reset(lease: BackendLease) -> rpc.ResetResponse:
            request = rpc.ResetRequest.FromString(self._request)
            request.episode_id = lease.id
            connection = lease.replica.connection
            lease.remote, opening = await RemoteEpisode.reset(connection, request, _left(deadline))
            return opening

        with closing(OpenAttempts(self._owner, self.leg)) as attempts:
            return await self._replicas.ask(lambda r: attempts.make(r, reset), deadline, retries)

    def _abandon(self) -> None:
        lease, self._lease, self._inherited = self._lease, None, False
        if lease:
            lease.abandon()

    def _failure(self, cause: str) -> str:
        request = rpc.ResetRequest.FromString(self._request)
        return f"{request.env}, task {request.task}: {cause}"


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
