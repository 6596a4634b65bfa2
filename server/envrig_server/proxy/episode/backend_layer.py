"""The innermost layer: an episode on a backend, all of whose answers go into the record."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from envrig import Fault
from envrig.protocol import framing, json_fields
from envrig.protocol.replay import Transcript, follow_expert, goes_on
from envrig.transport.remote_episode import RemoteEpisode
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import LegContext, RunningLayer
from envrig_server.harness.tools import NO_TOOLS, ToolSet
from envrig_server.proxy.backends.backend import Backend
from envrig_server.proxy.backends.episode import BackendEpisode
from envrig_server.proxy.episode.recorder import StepRecorder, call_fields


@dataclass(slots=True)
class _Staging:
    """What Stages need, and what is dropped before the agent plays."""

    opening: rpc.ResetResponse
    seed: int
    actions: list[bytes] = field(default_factory=list)
    """Those that Stages have played, which identify a plan."""
    last_answer: bytes = b""


@dataclass(slots=True, eq=False)
class BackendLayer:
    """Presents a backend's episode to a harness as the layer beneath all of its own.

    After a restart, the answers come from the recorder's `playback` and no backend is asked, so
    that the same code brings the harness back to where it was.
    """

    backend: Backend
    remote: BackendEpisode
    recorder: StepRecorder
    tools: ToolSet = NO_TOOLS
    stage_is_ending: bool = False
    staging: _Staging | None = None
    _state: dict[str, Any] | None = None

    @property
    def all_tools(self) -> ToolSet:
        return self.tools

    async def open(self, seed: int, deadline: float) -> rpc.ResetResponse:
        remote, recorder, began = self.remote, self.recorder, time.perf_counter()
        playback = recorder.playback
        opening = playback.opening(remote.leg) if playback else await remote.open(deadline)
        recorder.backend_seconds += time.perf_counter() - began
        recorder.add_opening(remote.leg, opening)
        remote.transcript = Transcript(opening.observation) if self.backend.exact else None
        self.tools, self.staging = ToolSet.of(opening.tools), _Staging(opening, seed)
        return opening

    async def step(self, action: bytes, by_harness: bool) -> rpc.StepResponse:
        if self.stage_is_ending and self.backend.info.has_after_stage:
            action += framing.ENDS_STAGE
        remote, recorder, began = self.remote, self.recorder, time.perf_counter()
        if recorder.playback:
            result = recorder.playback.step(remote.leg, action)
        else:
            result = await remote.call(RemoteEpisode.step, action)
        recorder.backend_seconds += time.perf_counter() - began
        self._note(action, result, by_harness)
        return result

    async def play_stage(self, actions: Sequence[bytes]) -> list[rpc.StepResponse]:
        if self.backend.info.has_after_stage:
            actions = [*actions[:-1], actions[-1] + framing.ENDS_STAGE]
        remote, playback, began = self.remote, self.recorder.playback, time.perf_counter()
        results: list[rpc.StepResponse] = []
        while (left := actions[len(results) :]) and (not results or goes_on(results[-1])):
            if playback:
                more = [playback.step(remote.leg, left[0])]
            else:
                more = await remote.call(RemoteEpisode.play, left)
            for action, result in zip(left, more, strict=False):
                self._note(action, result, by_harness=True)
            results += more
        self.recorder.backend_seconds += time.perf_counter() - began
        return results

    async def view(self) -> pb.Observation:
        assert self.staging is not None
        if self.backend.info.has_view:
            now = pb.Observation.FromString(await self._ask("view"))
        else:
            now = rpc.StepResponse.FromString(self.staging.last_answer).observation
        first = self.staging.opening.observation
        statement = self.staging.opening.statement or first.text
        if not now.text.startswith(statement):
            now.text = f"{statement}\n\n{now.text}"
            # A picture that came with the statement may be part of it.
            now.parts.extend(() if now.parts else first.parts)
        return now

    def settle_tools(self) -> None:
        """An environment changes its tools only in a step."""

    def fork(self, leg: LegContext) -> RunningLayer:
        return leg.environment

    async def state(self) -> dict[str, Any]:
        if self._state is None:
            offered = self.backend.info.state_schema_json
            self._state = json_fields.load((await self._ask("state")).decode() if offered else "")
        return self._state

    async def expert_plan(self) -> Sequence[pb.Action] | None:
        assert self.staging is not None
        task, recorder, plans = (
            self.staging.opening.task.id,
            self.recorder,
            self.backend.expert_plans,
        )
        key = task, self.staging.seed, tuple(self.staging.actions)
        if recorder.playback:
            plan: bytes | None = recorder.playback.answer(self.remote.leg, "plan")
        elif (plan := await plans.get_or_make(key, lambda: self._make_plan(task))) is not None:
            recorder.add_answer(self.remote.leg, "plan", plan)
        return None if plan is None else admin.ActionList.FromString(plan).actions

    async def verify(self) -> pb.Verdict:
        return pb.Verdict.FromString(await self._ask("verdict"))

    def _note(self, action: bytes, result: rpc.StepResponse, by_harness: bool) -> None:
        """One buffer serves the checksum and the record. Then layers may edit `result`."""
        remote, answer = self.remote, result.SerializeToString()
        if remote.transcript:
            remote.transcript.add(action, answer)
        self.recorder.calls.append((action, answer, call_fields(remote.leg, by_harness)))
        self._state = None
        if self.staging:
            self.staging.actions.append(action)
            self.staging.last_answer = answer
        if result.HasField("tools"):
            self.tools = ToolSet.of(result.tools.tools)
            result.ClearField("tools")

    async def _ask(self, kind: Literal["view", "state", "verdict"]) -> bytes:
        """The serialized answer to a call other than a step."""
        remote, recorder, began = self.remote, self.recorder, time.perf_counter()
        if recorder.playback:
            return recorder.playback.answer(remote.leg, kind)
        got = await (
            remote.call(RemoteEpisode.verify) if kind == "verdict" else remote.inspect(kind)
        )
        answer: bytes = got.encode() if isinstance(got, str) else got.SerializeToString()
        recorder.add_answer(remote.leg, kind, answer)
        recorder.backend_seconds += time.perf_counter() - began
        return answer

    async def _make_plan(self, task: str) -> bytes:
        async def step(action: bytes) -> rpc.StepResponse:
            result = await self.remote.call(RemoteEpisode.step, action)
            if self.remote.transcript:
                self.remote.transcript.add(action, result.SerializeToString())
            return result

        plan = await follow_expert(step, lambda: self.remote.inspect("expert"))
        if not (await self.remote.call(RemoteEpisode.verify)).success:
            problem = f"does not solve {self.backend.name}'s task {task}"
            raise Fault("harness", f"a Stage needs the expert, which {problem}")
        return admin.ActionList(actions=plan).SerializeToString()
