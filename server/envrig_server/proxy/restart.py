"""Reads what the previous proxy left in the store: episodes to resume, and leases to close.

To resume an episode, the proxy runs its harness again on the recorded answers, and checks that the
agent would have seen the same. It then goes on with the backend's own episode, or replays it if
that is gone or has moved on. Without exact replay, the episode goes on only if the backend is at
most one action ahead and the client repeats that call. A verdict is remembered for one lease.
"""

import contextlib
import functools

from envrig import Fault
from envrig.errors import summarize
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_server.proxy.backends.backend import Backends
from envrig_server.proxy.backends.lease import BackendLease
from envrig_server.proxy.episode.recorder import Playback
from envrig_server.proxy.episode.session import ProxySession
from envrig_server.proxy.harnesses import Harnesses
from envrig_server.service.source import EndedEpisode, InterruptedEpisode, Origin, Resumed
from envrig_server.store.reader import StoreReader
from envrig_server.store.writer import StoredEpisode, StoreWriter


class Recovery:
    """Takes over from the proxy that last used this store.

    It closes the backend episodes that nothing needs. Asked for an episode's id, it gives the way
    to resume that episode, or else the verdict or fault with which it ended.
    """

    def __init__(self, backends: Backends, harnesses: Harnesses, store: StoreWriter) -> None:
        self._backends = backends
        self._harnesses = harnesses
        self._store = store
        self._open = {stored.head.episode_id: stored for stored in store.open_episodes()}
        self._leases: dict[str, dict[int, BackendLease]] = {}
        lease_table = store.lease_table
        # Newest first, since a leg's newest backend episode replaced its older ones.
        while lease_table.inherited:
            row = lease_table.inherited.pop()
            if (replica := backends.replica_at(row["address"])) is None:
                lease_table.remove(row["ticket"])
                continue
            lease = BackendLease(lease_table, replica, row["backend_id"], row["ticket"])
            if row["sound"] and row["episode_id"] in self._open:
                legs = self._leases.setdefault(row["episode_id"], {})
                if legs.setdefault(row["leg"], lease) is lease:
                    continue
            lease.abandon()

    @property
    def open_ids(self) -> list[str]:
        return list(self._open)

    def recall(self, episode_id: str) -> EndedEpisode | InterruptedEpisode | None:
        if left := self._open.pop(episode_id, None):
            resume = functools.partial(self._resume, left)
            return InterruptedEpisode(_origin(left), resume, left.forked_at)
        if (stored := self._store.latest_episode(episode_id)) is None:
            return None
        head = stored.head
        if not head.ended_at or head.ending == admin.ENDING_EXPIRED:
            return None
        verdict, fault = head.verdict if head.HasField("verdict") else None, None
        if head.HasField("fault"):
            fault = Fault(head.fault.kind, head.fault.message)
        elif head.ending == admin.ENDING_INTERRUPTED:
            fault = Fault("transport", "the proxy was stopped, and the episode cannot be replayed")
        return EndedEpisode(_origin(stored), head.ended_at, verdict, fault)

    async def _resume(self, stored: StoredEpisode) -> Resumed:
        request = rpc.ResetRequest.FromString(stored.request.SerializeToString())
        request.episode_id = stored.head.episode_id
        leases = self._leases.pop(request.episode_id, {})
        try:
            last_row = stored.position.last_row
            playback = Playback(await self._store.read(StoreReader.step_rows, last_row))
            if not playback.steps[-1].HasField("result"):
                raise Fault("environment", "its last call had failed")
            if request.env not in self._backends:
                raise Fault("environment", f"no backend serves {request.env} now")
            harness = await self._harnesses.for_episode(stored.head.harness_digest, request.env)
            session = ProxySession(
                request, _draw(stored.head), harness, self._backends, self._store
            )
            return await session.resume(stored, playback, leases)
        except Exception as error:  # noqa: BLE001
            cause = error.message if isinstance(error, Fault) else summarize(error)
            kind = error.kind if isinstance(error, Fault) else "environment"
            fault = Fault(kind, f"the proxy restarted, and cannot resume the episode: {cause}")
            with contextlib.suppress(Fault):  # the store has logged it
                await self._store.end_episode(stored.position, admin.ENDING_FAULTED, None, fault)
            raise fault from None
        finally:
            for lease in leases.values():
                lease.abandon()


def _draw(head: admin.Trajectory) -> rpc.Draw | None:
    if not head.HasField("curriculum_version"):
        return None
    return rpc.Draw(
        task=head.task.id,
        seed=head.seed,
        harness=head.harness,
        harness_digest=head.harness_digest,
        curriculum_version=head.curriculum_version,
    )


def _origin(stored: StoredEpisode) -> Origin:
    head = stored.head
    if head.forked_from:
        return rpc.ForkRequest(episode_id=head.forked_from, fork_id=head.episode_id)
    return stored.request
