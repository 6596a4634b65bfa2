"""One task of an episode: a backend's episode, the layers on it, and the agent's step limit."""

import copy
import dataclasses

from envrig import Fault, RequestError
from envrig.protocol import wire
from envrig.text import hints
from envrig.text.dialogue import text_of
from envrig.text.history import transcript
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.compiled import CompiledLeg
from envrig_server.harness.layer import LegContext, RunningLayer
from envrig_server.harness.rules import drop_choices
from envrig_server.harness.tools import ToolSet
from envrig_server.harness.work import StepWork
from envrig_server.proxy.backends.backend import Backend
from envrig_server.proxy.backends.episode import BackendEpisode
from envrig_server.proxy.backends.lease import LeaseOwner
from envrig_server.proxy.episode.backend_layer import BackendLayer
from envrig_server.proxy.episode.recorder import StepRecorder


class RunningLeg:
    """One task of an episode, under its layers. Only a Chain gives an episode more than one."""

    tools: ToolSet

    def __init__(
        self,
        index: int,
        compiled: CompiledLeg,
        backend: Backend,
        request: rpc.ResetRequest,
        owner: LeaseOwner,
        recorder: StepRecorder,
    ) -> None:
        self.backend = backend
        self.task = compiled.task or request.task
        self.remote: BackendEpisode | None = None
        self.verdict: pb.Verdict | None = None
        self.split = ""
        self.task_hint = ""
        self._index = index
        self._compiled = compiled
        self._seed = request.seed
        self._lift_step_limit = request.lift_step_limit
        self._fresh_process = request.fresh_process
        self._owner = owner
        self._recorder = recorder
        self._recorded_before = recorder.position()
        self._truncate_at = 0
        self._opening: rpc.ResetResponse | None = None
        self._layers: tuple[RunningLayer, BackendLayer, LegContext] | None = None

    @property
    def instructions(self) -> str:
        return self.backend.info.instructions

    @property
    def held_out(self) -> bool:
        """False until it has opened. After a restart, `split` may be from an older record."""
        backend = self.backend
        return bool(self.split) and (self.split in backend.held_out or backend.holds_out(self.task))

    async def open(self, deadline: float) -> None:
        """Opens the leg, and does so again whenever a Stage has used it to make a plan."""
        while not await self._try_open(deadline):
            await self.abandon()

    def take_opening(self) -> rpc.ResetResponse:
        """What the agent gets as the leg begins. It is given once, and then takes no memory."""
        opening, self._opening = self._opening, None
        assert opening is not None
        return opening

    async def abandon(self) -> None:
        self._recorder.rewind(self._recorded_before)
        await self.close()

    async def step(self, action: bytes) -> rpc.StepResponse:
        assert self._layers is not None
        top, base, leg = self._layers
        leg.step += 1
        leg.work.spent = 0
        result = await top.step(action, False)
        if leg.step == self._truncate_at and not result.terminated:
            result.truncated = True
        self.tools = base.tools
        if self._compiled.has_own_tools:
            self._settle_tools(top, result.observation)
        return result

    async def finish(self) -> bool:
        assert self._layers is not None
        _, base, _ = self._layers
        self.verdict = await base.verify()
        await self.close()
        return self.verdict.success

    async def close(self) -> None:
        remote, self.remote, self._layers = self.remote, None, None
        if remote is not None:
            await remote.close()

    def fork(
        self, owner: LeaseOwner, recorder: StepRecorder, remote: BackendEpisode | None
    ) -> "RunningLeg":
        """A copy for another episode. If this leg is open, `remote` is its backend's fork."""
        forked = copy.copy(self)
        forked._owner, forked._recorder, forked.remote = owner, recorder, remote
        if remote and self._layers:
            top, base, leg = self._layers
            # Its cached state goes along, since a playback of the fork's record will have it too.
            base = dataclasses.replace(base, remote=remote, recorder=recorder)
            leg = dataclasses.replace(
                leg, environment=base, notes=recorder.notes, work=copy.copy(leg.work)
            )
            forked._layers = top.fork(leg), base, leg
        return forked

    async def _try_open(self, deadline: float) -> bool:
        self._recorded_before = self._recorder.position()
        reset = rpc.ResetRequest(env=self.backend.own_name, task=self.task, seed=self._seed)
        reset.lift_step_limit, reset.fresh_process = True, self._fresh_process
        remote = BackendEpisode(self.backend.replicas, reset, self._owner, self._index)
        base = BackendLayer(self.backend, remote, self._recorder)
        try:
            bare = await base.open(self._seed, deadline)
        except RequestError as error:
            if self._compiled.task is None:
                raise
            raise Fault("harness", f"a leg of the Chain cannot open: {error}") from None
        self.remote, self.split = remote, bare.task.split
        limits = self._compiled.step_limits
        max_steps = _tightest(bare.max_steps, *limits)
        self._truncate_at = _tightest(*limits) if self._lift_step_limit else max_steps
        leg = LegContext(
            base, self.task, self._seed, self._recorder.notes, StepWork(self._compiled.rule_work)
        )
        if (opened := await self._compiled.open(leg, bare.observation)) is None:
            return False
        top, history = opened
        self._layers, self.tools, base.staging = (top, base, leg), base.tools, None
        if self._compiled.has_own_tools:
            self._settle_tools(top, history[-1].observation)
        if leg.task_hints:
            self._add_task_hint(hints.joined(*leg.task_hints), history)
        self._opening = _opening(bare, history, max_steps)
        return True

    def _add_task_hint(self, hint: str, history: list[pb.Turn]) -> None:
        if self._index:
            # A later leg's opening comes within a tool's result, where no advice may stand.
            seen = history[-1].observation
            seen.hint = hints.joined(hint, seen.hint)
        else:
            task, self.task_hint = history[0].observation, hint
            task.text = hints.with_task_hint(text_of(wire.decode_observation(task)), hint)

    def _settle_tools(self, top: RunningLayer, observation: pb.Observation) -> None:
        """Settles the next step's tools, and drops the choices that would call a hidden one."""
        top.settle_tools()
        self.tools = top.tools
        drop_choices(observation, lambda choice: choice.tool not in self.tools.names)


def _opening(bare: rpc.ResetResponse, history: list[pb.Turn], max_steps: int) -> rpc.ResetResponse:
    seen = history[-1].observation
    opening = rpc.ResetResponse(observation=seen, task=bare.task, max_steps=max_steps)
    if history[1:]:
        opening.history.extend(history)
        opening.observation.text = transcript(wire.decode_history(history))
        opening.statement = history[0].observation.text
    # The backend's statement stands, unless the harness keeps some of it from the agent.
    if bare.statement and bare.statement in opening.observation.text:
        opening.statement = bare.statement
    return opening


def _tightest(*limits: int) -> int:
    """The least of the limits, where 0 stands for no limit."""
    return min(filter(None, limits), default=0)
