"""An episode on the proxy: its legs, its verdict, and its record."""

import asyncio
import contextlib
import copy
import logging
import time
from collections.abc import Awaitable
from typing import Any

from envrig import Fault, RequestError
from envrig.protocol import wire
from envrig.protocol.replay import StepReply
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.capacity import all_or_none
from envrig_server.harness.chain import RunningChain
from envrig_server.harness.tools import NO_TOOLS
from envrig_server.proxy.backends.backend import Backends
from envrig_server.proxy.backends.episode import BackendEpisode
from envrig_server.proxy.backends.lease import BackendLease, LeaseOwner
from envrig_server.proxy.counters import outcome_of
from envrig_server.proxy.episode.chain_verdict import chain_verdict
from envrig_server.proxy.episode.leg import RunningLeg
from envrig_server.proxy.episode.recorder import Playback, StepRecorder
from envrig_server.proxy.harnesses import ServedHarness
from envrig_server.service import draws, logs
from envrig_server.service.source import Inspection, Resumed, Session
from envrig_server.store.steps import RecordPosition
from envrig_server.store.writer import StoredEpisode, StoreWriter

log = logging.getLogger(__name__)
_NO_MARKS: frozenset[str] = frozenset()


class ProxySession(Session):
    """One agent's episode on the proxy, from Reset to its end.

    It opens a leg on a backend for each task, passes every action through the harness's layers, and
    commits each step to the store before it answers. The verdict is the backend's own. Ids, step
    numbers and leases are left to `service.episodes`, which makes one call at a time.
    """

    def __init__(
        self,
        request: rpc.ResetRequest,
        draw: rpc.Draw | None,
        harness: ServedHarness,
        backends: Backends,
        store: StoreWriter,
    ) -> None:
        compiled = harness.compiled
        self._rigged = draws.is_rigged(request)
        if draw:
            request = copy.copy(request)
            request.task, request.seed = draw.task, draw.seed
        self._store, self._commits = store, store.commits
        self._owner = owner = LeaseOwner(store.lease_table, request.episode_id)
        self._recorder = recorder = StepRecorder()
        self._legs = [
            RunningLeg(index, leg, backends.of_leg(leg.env, request.env), request, owner, recorder)
            for index, leg in enumerate(compiled.legs)
        ]
        self._chain = RunningChain(compiled.chain, self._legs) if compiled.chain else None
        self._leg = self._legs[0]
        """The one that the agent is playing."""
        self._position = RecordPosition()
        self._held_out = False
        self._tools = NO_TOOLS
        self._counters = self._legs[0].backend.counters
        self._draw = draw.SerializeToString() if draw else None
        self._group, self._harness = request.group, harness
        self._counted = False
        self._marks: frozenset[str] = _NO_MARKS
        self._verdict: pb.Verdict | None = None

    async def open(self, request: rpc.ResetRequest, deadline: float) -> rpc.ResetResponse:
        """Opens the legs and begins the record. On any failure, it closes what it had opened."""
        try:
            opening = await self._open_legs(deadline)
            await self._begin_record(request, opening)
        except BaseException as error:
            fault = error if isinstance(error, Fault) else None
            # A retryable fault is not recorded, since the caller will send the same Reset again.
            if fault and not fault.retryable:
                with contextlib.suppress(Fault):
                    await self._begin_record(request, None)
            await self.close(admin.ENDING_FAULTED, fault)
            raise
        self._count_open()
        return opening

    async def resume(
        self, stored: StoredEpisode, playback: Playback, leases: dict[int, BackendLease]
    ) -> Resumed:
        """In place of `open`, runs the harness again on the record. The legs take `leases`."""
        self._position, self._held_out = stored.position, stored.head.held_out
        self._recorder.playback, taken = playback, []
        opening = await self._open_legs(0)
        playback.check(playback.steps[0], _first_result(opening))
        for step in playback.steps[1:]:
            result = await self._play(action := step.action.SerializeToString(), 0)
            taken.append((action, self._reply(result), step.idempotency_key))
            playback.check(step, result)
        self._recorder.take_row(None, None, b"")
        self._recorder.playback = None
        for index, leg in enumerate(self._legs):
            if leg.remote and (lease := leases.pop(index, None)):
                leg.remote.inherit(lease, playback.lease_seconds[index], playback.taken[index])
        self._count_open()
        return self, opening, taken

    async def step(self, action: bytes, note: bytes, deadline: float) -> StepReply:
        """Plays the action through the harness, and answers once the step is in the store."""
        recorder, began = self._recorder, time.perf_counter()
        try:
            result = await self._play(action, deadline)
        except Exception:
            await self._commits.append(self._position, recorder.take_row(action, None, note))
            raise
        reply, waited, fired = self._reply(result), recorder.backend_seconds, recorder.notes.fired
        row = recorder.take_row(action, reply.serialized, note)
        await self._commits.append(self._position, row)
        self._counters.count_step(time.perf_counter() - began - waited, waited, fired)
        return reply

    async def verify(self) -> pb.Verdict:
        if self._chain:
            path = await self._chain.finish()
            verdict = await chain_verdict([self._legs[index] for index in path])
            await self._note_held_out()
        else:
            await self._leg.finish()
            assert self._leg.verdict is not None
            verdict = self._leg.verdict
        await self._store.end_episode(
            self._position, admin.ENDING_VERIFIED, verdict, None, self._marks
        )
        self._verdict = verdict
        return verdict

    async def fork(self, episode_id: str, deadline: float) -> "ProxySession":
        """An independent copy. Backends fork their episodes, and each layer copies its state."""
        owner, recorder = LeaseOwner(self._store.lease_table, episode_id), StepRecorder()
        forks: dict[BackendEpisode | None, BackendEpisode] = {}

        async def take(remote: BackendEpisode, by: float) -> None:
            forks[remote] = await remote.fork(owner, by)

        remotes = [leg.remote for leg in self._legs if leg.remote]
        await all_or_none(remotes, take, lambda remote: forks[remote].close(), deadline)
        forked = copy.copy(self)
        forked._owner, forked._recorder = owner, recorder
        forked._legs = [leg.fork(owner, recorder, forks.get(leg.remote)) for leg in self._legs]
        forked._leg = forked._legs[self._legs.index(self._leg)]
        forked._chain = self._chain and self._chain.fork(forked._legs)
        forked._position, forked._group, forked._counted = RecordPosition(), "", False
        try:
            forked._position = await self._store.begin_fork(episode_id, self._position)
        except BaseException:
            await forked.close(admin.ENDING_FAULTED)
            raise
        forked._count_open()
        return forked

    async def inspect(self, what: Inspection) -> Any:
        if self._leg.remote:
            return await self._leg.remote.inspect(what)
        if what != "expert":
            raise RequestError("FAILED_PRECONDITION", "the Chain's last leg has ended")
        return None

    async def close(self, ending: admin.Ending, fault: Fault | None = None) -> None:
        self._count_end(ending, fault)
        legs = [leg for leg in self._legs if leg.remote]
        # A resumable episode's record stays open, so that the next proxy replays it.
        resumable = ending == admin.ENDING_INTERRUPTED and all(leg.backend.exact for leg in legs)
        if self._position.number and ending != admin.ENDING_VERIFIED and not resumable:
            with contextlib.suppress(Fault):  # the store has logged it
                await self._store.end_episode(self._position, ending, None, fault, self._marks)
        await asyncio.gather(*(leg.close() for leg in legs))

    def _play(self, action: bytes, deadline: float) -> Awaitable[rpc.StepResponse]:
        if self._chain:
            return self._play_chain(self._chain, action, deadline)
        return self._leg.step(action)

    async def _play_chain(
        self, chain: RunningChain, action: bytes, deadline: float
    ) -> rpc.StepResponse:
        result = await chain.step(action, deadline)
        self._leg = self._legs[chain.current]
        await self._note_held_out()
        return result

    def _reply(self, result: rpc.StepResponse) -> StepReply:
        """Adds the tools to the harness's result if they have changed, and serializes it."""
        if marks := self._recorder.notes.marks:
            self._marks = self._marks.union(marks)
        if (tools := self._leg.tools) is not self._tools:
            if tools.serialized != self._tools.serialized:
                result.tools.CopyFrom(pb.ToolList(tools=tools))
            self._tools = tools
        return StepReply.of(result)

    def _count_open(self) -> None:
        self._counted = True
        self._counters.open += 1

    def _count_end(self, ending: admin.Ending, fault: Fault | None) -> None:
        counters, verdict = self._counters, self._verdict
        outcome = outcome_of(ending, verdict is not None and verdict.success)
        counters.open -= self._counted
        if fault:
            counters.count_fault(fault)
        if self._position.number:
            score = None if verdict is None else wire.score_of(verdict)
            counters.count_end(self._group, bool(self._harness.name), outcome, score)
        if log.isEnabledFor(logging.INFO):
            facts = logs.fields(
                episode_id=self._owner.episode_id,
                env=self._legs[0].backend.name,
                task=self._legs[0].task,
                harness=self._harness.name,
                group=self._group,
                outcome=outcome,
                fault=fault and str(fault),
            )
            log.info("an episode has ended", extra=facts)

    async def _open_legs(self, deadline: float) -> rpc.ResetResponse:
        leg, chain = self._leg, self._harness.compiled.chain
        await (self._chain or leg).open(deadline)
        await self._note_held_out()
        self._tools, opening = leg.tools, leg.take_opening()
        opening.MergeFrom(rpc.ResetResponse(tools=leg.tools, draw=self._drawn()))
        opening.env = leg.backend.name
        if chain:
            opening.max_steps = chain.max_steps
        return opening

    async def _note_held_out(self) -> None:
        """Marks the record once a held-out leg has opened. A drawn episode then cannot go on.

        No draw picks one, but the splits may have changed while the proxy was stopped.
        """
        if self._held_out or not any(leg.held_out for leg in self._legs):
            return
        self._held_out = True
        if self._position.number:
            await self._store.mark_held_out(self._position)
        # A trainer that names a held-out task may play it, with no harness drawn.
        if self._draw is not None and (self._harness.digest or not self._rigged):
            raise Fault("environment", "a task that was drawn for training is now held out")

    def _drawn(self) -> rpc.Draw | None:
        return None if self._draw is None else rpc.Draw.FromString(self._draw)

    async def _begin_record(
        self, request: rpc.ResetRequest, opening: rpc.ResetResponse | None
    ) -> None:
        self._held_out = any(leg.held_out for leg in self._legs)
        draw = self._drawn()
        head = admin.Trajectory(
            episode_id=request.episode_id,
            env=request.env,
            task=pb.Task(id=(draw or request).task, split=self._legs[0].split),
            seed=(draw or request).seed,
            curriculum_version=draw.curriculum_version if draw else None,
            rigged=self._rigged,
            held_out=self._held_out,
            harness=self._harness.name,
            harness_digest=self._harness.digest,
            group=request.group,
            label=request.label,
        )
        self._counters.count_fired(self._recorder.notes.fired)
        if opening is None:
            opened_by, row = None, self._recorder.take_row(None, None, b"")
        else:
            opened_by, shown = request.SerializeToString(), _first_result(opening)
            more = admin.TrajectoryStep(history=opening.history, task_hint=self._leg.task_hint)
            row = self._recorder.take_row(None, shown.SerializeToString(), more.SerializeToString())
        self._position = await self._store.begin_episode(head, opened_by, row)


def _first_result(opening: rpc.ResetResponse) -> rpc.StepResponse:
    """The first observation and tools, as the store keeps them."""
    return rpc.StepResponse(observation=opening.observation, tools=pb.ToolList(tools=opening.tools))
