"""An episode on a backend, which can be replayed on another server if its own is lost."""

import copy
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypeVar

from envrig import Fault, RequestError
from envrig.protocol.replay import StepReply, Transcript
from envrig.transport.remote_episode import EpisodeLost, RemoteEpisode
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.proxy.backends.lease import BackendLease, LeaseOwner, OpenAttempts
from envrig_server.proxy.backends.replica import Replica
from envrig_server.proxy.backends.replicas import Replicas
from envrig_server.proxy.backends.retries import Retries, is_outage
from envrig_server.service.calls import DEFAULT_WAIT_SECONDS
from envrig_server.service.recovery import MOST_REPLAYS, Displaced, recover
from envrig_server.service.source import Inspection

T = TypeVar("T")


class BackendEpisode:
    """One leg's episode on a backend.

    Its calls wait out a server's outage, and are repeated after a retryable refusal. If the episode
    is lost and has a transcript, it is replayed on any replica, and the call is made again there.
    """

    def __init__(
        self, replicas: Replicas, reset: rpc.ResetRequest, owner: LeaseOwner, leg: int
    ) -> None:
        self.leg = leg
        self.transcript: Transcript | None = None
        """Its `BackendLayer` keeps one, if the environment replays exactly."""
        self._replicas = replicas
        # A message would take ten times the memory.
        self._request = reset.SerializeToString()
        self._owner = owner
        self._lease: BackendLease | None = None
        """None from when it is lost until it has been replayed."""
        self._inherited = False

    async def open(self, deadline: float) -> rpc.ResetResponse:
        self._lease, opening = await self._reset(deadline)
        self._lease.confirm()
        return opening

    def inherit(self, lease: BackendLease, lease_seconds: float, steps: int) -> None:
        """Takes up an earlier proxy's episode, after its record has been played back."""
        lease.remote = RemoteEpisode(lease.replica.connection, lease.id, lease_seconds, steps)
        lease.remote.renew_after(0)
        self._lease, self._inherited = lease, True

    async def call(
        self, method: Callable[..., Awaitable[T]], *args: Any, deadline: float | None = None
    ) -> T:
        """Calls a method of `RemoteEpisode`, on whichever server has the episode by then."""
        retries, left_a_frozen_one = None, False
        losses: list[EpisodeLost] = []
        while True:
            try:
                if self._lease is None:
                    raise Displaced("environment", self._failure("its server is gone"))
                self._lease.replica.require_usable()
                if self._inherited:
                    await self._check_inherited_state(method)
                return await method(self._lease.remote, *args)
            except Fault as error:
                fault, retries = error, retries or Retries(self._replicas.recovery_timeout)
            if is_outage(fault):
                (replica := self._replica).mark_down(fault)
                # If a second server freezes, the call is the likely cause, and may yet end.
                stays = replica.frozen and left_a_frozen_one and not retries.out_of_time
                if self._can_move and len(losses) < MOST_REPLAYS and not stays:
                    left_a_frozen_one |= replica.frozen
                    fault = EpisodeLost(fault.kind, self._failure(fault.message))
            if isinstance(fault, EpisodeLost) and self.transcript:
                losses.append(fault)
                await self._recover(losses, retries)
            elif fault.retryable:
                await retries.wait(fault, self._replica, deadline)
            else:
                raise fault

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
            forked._lease = await self.call(attempt, deadline=deadline)
        forked._lease.confirm()
        forked._owner, forked.transcript = owner, self.transcript and self.transcript.copy()
        forked._inherited = False
        return forked

    async def inspect(self, what: Inspection) -> Any:
        async def inspect(remote: RemoteEpisode) -> Any:
            try:
                return await getattr(self._replica.admin, what)(remote.id)
            except RequestError as error:
                if error.code != "NOT_FOUND":
                    raise
                raise EpisodeLost.at(self._replica.address) from None

        return await self.call(inspect)

    async def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            await lease.close()

    @property
    def _replica(self) -> Replica:
        assert self._lease is not None
        return self._lease.replica

    @property
    def _remote(self) -> RemoteEpisode:
        remote = self._lease and self._lease.remote
        assert remote
        return remote

    @property
    def _can_move(self) -> bool:
        """Only if another replica is up, since its own may come back with the episode intact."""
        return bool(self.transcript) and self._replicas.any_healthy and not self._replica.healthy

    async def _check_inherited_state(self, call: object) -> None:
        """Raises EpisodeLost if the backend is ahead of the record, unless this call is a repeat.

        The earlier proxy may have died after it sent a call and before it stored the answer.
        """
        try:
            ahead = (await self._remote.observe()).steps - self._remote.steps
            # The backend remembers its latest step, and refuses another in its place.
            repeats = ahead == 1 and call is RemoteEpisode.step
            usable = not ahead or (repeats and not self.transcript)
        except RequestError:
            # It is closed, and remembers its verdict if it gave one.
            usable = call is RemoteEpisode.verify and not self.transcript
        if not usable:
            raise EpisodeLost("environment", self._failure("the proxy died within a call"))
        self._inherited = False

    async def _recover(self, losses: list[EpisodeLost], retries: Retries) -> None:
        async def reopen() -> pb.Observation:
            # A half-replayed episode is of no use, even if its server comes back.
            self._abandon()
            deadline = time.monotonic() + DEFAULT_WAIT_SECONDS
            self._lease, opening = await self._reset(deadline, retries)
            return opening.observation

        try:
            await recover(losses, self.transcript, reopen, self._step_again)
        except Fault:
            self._abandon()
            raise
        assert self._lease is not None
        self._lease.confirm()

    async def _step_again(self, action: bytes) -> StepReply:
        refusals = Retries(self._replicas.recovery_timeout)
        while True:
            try:
                return StepReply.of(await self._remote.step(action))
            except Fault as fault:
                await refusals.wait(fault, self._replica)
                if is_outage(fault):
                    raise EpisodeLost(fault.kind, fault.message) from None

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
