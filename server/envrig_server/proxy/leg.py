"""One task of an episode: a backend's episode, the layers on it, and the agent's step limit."""

import time
from collections.abc import Sequence

from envrig import Fault, RequestError
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import Layer, Scene, Transition
from envrig_server.harness.program import LegProgram
from envrig_server.harness.rules import edited
from envrig_server.proxy.backend_episode import BackendEpisode
from envrig_server.proxy.backends import Backend
from envrig_server.proxy.holding import Owner
from envrig_server.proxy.link import Link
from envrig_server.proxy.plans import Rehearsed
from envrig_server.proxy.tape import Tape


class Leg:
    """Every episode has at least one. Only a Chain has more."""

    opening: rpc.ResetResponse
    observation: pb.Observation
    tools: Sequence[pb.Tool]

    def __init__(
        self,
        index: int,
        program: LegProgram,
        backend: Backend,
        request: rpc.ResetRequest,
        tape: Tape,
        owner: Owner,
    ) -> None:
        self.backend = backend
        self.task = program.task or request.task
        self.remote: BackendEpisode | None = None
        self.verdict: pb.Verdict | None = None
        self.split = ""
        self.max_steps = 0
        self._index = index
        self._program = program
        self._seed = request.seed
        self._lift_step_limit = request.lift_step_limit
        self._tape = tape
        self._tape_mark = tape.mark()
        self._owner = owner
        self._truncate_at = 0
        self._layers: tuple[Layer, Scene] | None = None

    @property
    def instructions(self) -> str:
        return self.backend.info.instructions

    @property
    def held_out(self) -> bool:
        return self.split in self.backend.held_out

    @property
    def statement(self) -> str:
        """The backend's statement, unless the harness keeps some of it from the agent."""
        return self.opening.statement if self.opening.statement in self.observation.text else ""

    async def open(self, deadline: float) -> None:
        while True:
            self._tape_mark = self._tape.mark()
            try:
                await self._open_once(deadline)
                return
            except Rehearsed:
                await self.abandon()

    async def abandon(self) -> None:
        self._tape.rewind(self._tape_mark)
        await self.close()

    async def step(self, action: pb.Action) -> Transition:
        assert self._layers is not None
        top, scene = self._layers
        scene.step += 1
        result = await top.step(action, by_harness=False)
        if scene.step == self._truncate_at and not result.terminated:
            result.truncated = True
        result.observation = self._show(top, result.observation)
        return result

    async def finish(self) -> bool:
        async def verify() -> bytes:
            assert self.remote is not None
            return (await self.remote.verify()).SerializeToString()

        self.verdict = pb.Verdict.FromString(await self._tape.ask(self._index, "verdict", verify))
        await self.close()
        return self.verdict.success

    async def close(self) -> None:
        remote, self.remote, self._layers = self.remote, None, None
        if remote is not None:
            await remote.close()

    async def _open_once(self, deadline: float) -> None:
        remote = self.backend.episode(self.task, self._seed, self._owner, self._index)
        try:
            if recording := self._tape.recording:
                self.opening = recording.opening(self._index)
                remote.began(self.opening)
            else:
                began = time.perf_counter()
                self.opening = await remote.open(deadline)
                self._tape.backend_seconds += time.perf_counter() - began
        except RequestError as error:
            if self._program.task is None:
                raise
            raise Fault("harness", f"a leg of the Chain cannot open: {error}") from None
        self.remote = remote
        self.split = self.opening.task.split
        limits = self._program.step_limits
        self.max_steps = _tightest(self.opening.max_steps, *limits)
        self._truncate_at = _tightest(*limits) if self._lift_step_limit else self.max_steps
        link = Link(self.backend, self.remote, self.opening, self._seed, self._index, self._tape)
        scene = Scene(link, self.task, self._seed, self._tape.fired)
        top = self._program.stack(link, scene)
        self._layers = top, scene
        self._show(top, await top.open())

    def _show(self, top: Layer, observation: pb.Observation) -> pb.Observation:
        """Readies the next step: its tools, and an observation that offers no hidden one."""
        top.prepare()
        self.tools = top.tools
        if self._program.hides_tools:
            offered = {tool.name for tool in self.tools}
            choices = [choice for choice in observation.choices if choice.tool in offered]
            observation = edited(observation, choices=choices)
        self.observation = observation
        return observation


def _tightest(*limits: int) -> int:
    """0 stands for no limit."""
    return min(filter(None, limits), default=0)
