"""Brings an episode's harness back to where it was, by running it again on the episode's record."""

from envrig import Fault
from envrig.protocol.replay import StepReply
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_server.proxy.backends.lease import BackendLease
from envrig_server.proxy.episode.recorder import Playback
from envrig_server.proxy.episode.session import ProxySession, first_result
from envrig_server.store.writer import StoredEpisode


class ResumedSession(ProxySession):
    """A session that first repeats its recorded steps, and from then on is like any other."""

    async def resume(
        self, stored: StoredEpisode, playback: Playback, leases: dict[int, BackendLease]
    ) -> rpc.ResetResponse:
        """Takes the place of `open`. `leases` holds each leg's episode on its backend."""
        self._position, self._held_out = stored.position, stored.head.held_out
        self._recorder.playback, self._leases = playback, leases
        opening = await self._open_legs(0)
        self._check(playback, first_result(opening))
        self._count_open()
        return opening

    async def step(self, action: bytes, note: bytes, deadline: float) -> StepReply:
        if not (playback := self._recorder.playback):
            return await super().step(action, note, deadline)
        result = await self._play(action, deadline)
        reply = self._reply(result)
        self._check(playback, result)
        return reply

    async def close(self, ending: admin.Ending, fault: Fault | None = None) -> None:
        await super().close(ending, fault)
        self._abandon_leases()

    def _check(self, playback: Playback, result: rpc.StepResponse) -> None:
        """Requires the result that the agent got. After the last one, the legs go live."""
        self._recorder.take_row(None, None, b"")
        playback.check(result)
        if playback.steps:
            return
        self._recorder.playback = None
        for index, leg in enumerate(self._legs):
            if leg.remote and (lease := self._leases.pop(index, None)):
                leg.remote.inherit(lease, playback.lease_seconds[index], playback.taken[index])
        self._abandon_leases()

    def _abandon_leases(self) -> None:
        while self._leases:
            self._leases.popitem()[1].abandon()
