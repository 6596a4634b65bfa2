"""A hosted episode: time-outs, the step limit, Fork and recovery, around its runner."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from envrig import Error, Fault, RequestError, Task
from envrig.errors import summarize
from envrig.protocol import framing
from envrig.protocol.replay import StepReply, Transcript, follow_expert, replay
from envrig.transport.remote_episode import EpisodeLost
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server import Environment
from envrig_server.host.frames import WorkerBlocked, WorkerDied
from envrig_server.host.isolation import InstanceRunner, Isolation
from envrig_server.host.loading import defines
from envrig_server.host.stages import PlayedStage, PlayedStages
from envrig_server.host.watchdog import Watchdog
from envrig_server.service.recovery import Displaced, recover
from envrig_server.service.source import Inspection, Session

log = logging.getLogger(__name__)


class HostContext:
    """What all of an environment's episodes share, the cap on their number included."""

    def __init__(
        self,
        cls: type[Environment],
        info: rpc.EnvironmentInfo,
        isolation: Isolation,
        timeout: float,
    ) -> None:
        self.info = info
        self.isolation = isolation
        self.watchdog = Watchdog(timeout)
        self.snapshots = defines(cls, "snapshot")
        self.stages = PlayedStages()
        self.has_reference = defines(cls, "apply_reference")
        self.slots = asyncio.Semaphore(info.max_episodes)

    async def take_slot(self, deadline: float) -> None:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await self.slots.acquire()
        except TimeoutError:
            message = f"{self.info.name} is at its limit max_episodes ({self.info.max_episodes})"
            raise Fault("capacity", message, retryable=True) from None


class HostedSession(Session):
    """One episode on an environment server.

    It counts steps, times calls out, turns the environment's exceptions into faults, and replays
    the episode in order to fork it or to outlive its worker.
    """

    def __init__(
        self,
        host: HostContext,
        task: Task,
        seed: int,
        new_runner: Callable[[], Awaitable[InstanceRunner]] | None = None,
    ) -> None:
        self._new_runner = new_runner or host.isolation.new_runner
        self._host = host
        self._task = task
        self._seed = seed
        self._runner: InstanceRunner | None = None
        self._broken = ""
        self._exact = host.info.replay == rpc.REPLAY_EXACT
        # A fresh process is there to test the claim of replay, so it plays for itself.
        self._shares_stages = self._exact and host.snapshots and new_runner is None
        self._max_steps = 0
        self._steps = 0
        self._transcript: Transcript | None = None

    async def open(self, deadline: float, lift_step_limit: bool) -> rpc.ResetResponse:
        await self._host.take_slot(deadline)
        try:
            opening: rpc.ResetResponse = await self._call("reset", self._task, self._seed)
        except BaseException:
            await self.close(admin.ENDING_FAULTED)
            raise
        opening.env = self._host.info.name
        self._max_steps = 0 if lift_step_limit else opening.max_steps
        if self._host.info.replay != rpc.REPLAY_NEVER:
            self._transcript = Transcript(opening.observation)
        return opening

    async def step(self, action: bytes, note: bytes = b"", deadline: float = 0) -> StepReply:
        reply: StepReply = await self._call("step", action)
        self._steps += 1
        if self._transcript:
            self._transcript.add(action, reply.serialized)
        if self._steps == self._max_steps and not (reply.terminated or reply.truncated):
            reply.serialized, reply.truncated = reply.serialized + framing.TRUNCATED, True
        return reply

    async def play(self, actions: Sequence[bytes], deadline: float) -> list[StepReply]:
        """A group's rollouts have one Stage, so one plays it and the rest take its snapshot."""
        if not (self._shares_stages and self._transcript):
            return await super().play(actions, deadline)
        stages = self._host.stages
        key = self._task.id, self._seed, self._max_steps, self._transcript.key, tuple(actions)
        if played := await stages.get(key):
            with stages.timing("restore"):
                await self._call("restore", played.snapshot)
            self._steps += len(played.replies)
            self._transcript = played.transcript.copy()
            return played.replies
        with stages.playing(key):
            began = time.monotonic()
            replies, took = await super().play(actions, deadline), time.monotonic() - began
            if snapshot := await stages.snapshot(lambda: self._call("snapshot"), took):
                stages.add(key, PlayedStage(replies, snapshot, self._transcript.copy()))
        return replies

    def verify(self) -> Awaitable[pb.Verdict]:
        return self._call("verify")

    async def fork(self, episode_id: str, deadline: float) -> "HostedSession":
        info = self._host.info
        if not info.can_fork:
            message = f"{info.name} cannot fork: it has no snapshot(), and must not be replayed"
            raise RequestError("FAILED_PRECONDITION", message)
        forked = HostedSession(self._host, self._task, self._seed)
        first = (await forked.open(deadline, lift_step_limit=True)).observation
        try:
            if self._host.snapshots:
                await forked._call("restore", await self._call("snapshot"))
                forked._transcript = self._transcript and self._transcript.copy()
            else:
                assert self._transcript is not None
                if not await self._transcript.repeats(first, forked.step, self._exact):
                    cause = "did not replay as it claims, so the fork is no copy"
                    raise Fault("environment", f"{info.name} {cause}")
        except BaseException:
            await forked.close(admin.ENDING_FAULTED)
            raise
        forked._steps, forked._max_steps = self._steps, self._max_steps
        return forked

    async def inspect(self, what: Inspection | Literal["solution"]) -> Any:
        """Calls what an environment need not define, and its author may know by another name."""
        info = self._host.info
        offered, authors_name = {
            "expert": (info.has_expert, "expert"),
            "solution": (info.has_solution, "solution"),
            "state": (info.state_schema_json, "contract_state"),
            "view": (info.has_view, "observe"),
        }[what]
        if not offered:
            raise RequestError("UNIMPLEMENTED", f"{info.name} has no {authors_name}()")
        return await self._call(what)

    async def solve(self) -> None:
        """Applies the benchmark's reference, or plays its reference actions, or else its expert."""
        info = self._host.info
        lacking = RequestError("NOT_FOUND", f"{info.name} has no reference for {self._task.id}")
        if self._host.has_reference:
            # The reference is applied by no action, so a replay could not restore this episode.
            self._exact = False
            if not await self._call("apply_reference"):
                raise lacking
        elif info.has_solution and (reference := await self.inspect("solution")).found:
            await replay(self.step, (action.SerializeToString() for action in reference.actions))
        elif info.has_solution and not info.has_expert:
            raise lacking
        else:
            await follow_expert(self.step, lambda: self.inspect("expert"))

    async def close(self, ending: admin.Ending, fault: Fault | None = None) -> None:
        try:
            if self._runner is not None:
                async with asyncio.timeout(self._host.watchdog.seconds):
                    await self._runner.close()
        except Exception:
            log.exception("%s failed to close an episode", self._host.info.name)
        finally:
            self._host.slots.release()

    async def _call(self, method: str, *args: Any) -> Any:
        """If a worker dies, an environment that replays exactly goes on in another."""
        losses: list[EpisodeLost] = []
        while True:
            try:
                return await self._attempt(method, *args)
            except EpisodeLost as loss:
                losses.append(loss)
                # Before its first observation, an episode has nothing that would need replaying.
                if not (self._exact or (isinstance(loss, Displaced) and method == "reset")):
                    raise self._break(loss.kind, loss.message) from None
            try:
                step = functools.partial(self._attempt, "step")
                await recover(losses, self._transcript, self._reopen, step)
            except Fault as fault:
                raise self._break(fault.kind, fault.message) from None

    async def _reopen(self) -> pb.Observation:
        opening: rpc.ResetResponse = await self._attempt("reset", self._task, self._seed)
        return opening.observation

    async def _attempt(self, method: str, *args: Any) -> Any:
        """Whatever goes wrong in the environment's code becomes a fault here."""
        if self._broken:
            raise Fault("environment", self._broken)
        # A new worker's `setup` has time of its own, so the watch begins after it.
        runner = self._runner = self._runner or await self._start_runner(method)
        watchdog = self._host.watchdog
        watchdog.watch(self)
        try:
            result = await runner.call(method, *args)
        except (Exception, asyncio.CancelledError) as error:
            expired = watchdog.release(self)
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if not expired:
                raise await self._fault(method, error) from None
        else:
            # The environment's code may have swallowed its cancellation.
            if not watchdog.release(self):
                return result
        raise await self._fault(method, WorkerBlocked() if await runner.was_held_up() else None)

    async def _start_runner(self, method: str) -> InstanceRunner:
        try:
            return await self._new_runner()
        except RequestError:
            raise
        except Exception as error:  # noqa: BLE001
            raise await self._fault(method, error) from None

    async def _fault(self, method: str, error: BaseException | None) -> Fault:
        """The fault for a call that raised `error`, or that timed out if `error` is None."""
        kind = "verifier" if method == "verify" else "environment"
        what = f"{self._host.info.name}, task {self._task.id}: {method}"
        if error is None:
            message = f"{what} passed the timeout of {self._host.watchdog.seconds:g} s"
            log.error("%s", message)
            # The abandoned call may still be changing the state.
            return self._break(kind, message)
        message = f"{what} failed: {summarize(error)}"
        if isinstance(error, WorkerDied):
            log.warning("%s%s", message, "; replaying it" * self._exact)
            runner, self._runner = self._runner, None
            if runner:
                await runner.close()
            return (Displaced if isinstance(error, WorkerBlocked) else EpisodeLost)(kind, message)
        log.error("%s", message, exc_info=not isinstance(error, Error))
        return Fault(kind, message)

    def _break(self, kind: str, message: str) -> Fault:
        """A fault after which no call can be trusted."""
        self._broken = message
        return Fault(kind, message)
