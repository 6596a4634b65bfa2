"""Plays episodes under candidate harnesses, through a proxy."""

import asyncio
import dataclasses
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cachetools import FIFOCache

from envrig import AsyncClient, EnvironmentInfo, Fault, RequestError, SetupError
from envrig.chat.faults import EndpointUnavailable
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.rollouts import STEPS_WITHOUT_LIMIT, Assignment, Rollout, roll_out
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.records import Candidate, TaskRecord

T = TypeVar("T")
_MOST_DIGESTS_KEPT = 512
OUTAGE_FAULTS = ("transport", "capacity")
"""The kinds of fault that say nothing of the task, the harness or the policy."""


def is_outage(fault: Fault) -> bool:
    return isinstance(fault, EndpointUnavailable) or fault.kind in OUTAGE_FAULTS


class EpisodeRunner:
    """Plays one environment's episodes through a proxy, a limited number at once."""

    def __init__(
        self,
        client: AsyncClient,
        admin: AdminConnection,
        info: EnvironmentInfo,
        concurrency: int,
        max_steps: int | None = None,
        expert: bool = True,
    ) -> None:
        self.client = client
        self.admin = admin
        self.info = info if expert else dataclasses.replace(info, has_expert=False)
        self.concurrency = min(concurrency, info.max_episodes or concurrency)
        self.max_steps = max_steps
        self.check_steps = 0
        """The environment's steps that no policy has asked for, staged ones included."""
        self.longest_text: int | None = None
        """Where the agent's traces cut a text, if not at the usual length."""
        self._slots = asyncio.Semaphore(self.concurrency)
        self._digests = FIFOCache[str, str](_MOST_DIGESTS_KEPT)
        self._installing = asyncio.Lock()

    async def install(self, candidate: Candidate) -> str:
        """Its digest at the proxy. Raises RequestError if the proxy finds it invalid."""
        text = self._text(candidate)
        # Replays that begin together mostly need the same harness.
        async with self._installing:
            if (digest := self._digests.get(text)) is None:
                digest = (await self.admin.put_harness(text, "harness", unlisted=True)).digest
                self._digests[text] = digest
        return digest

    async def play(
        self,
        policy: RolloutPolicy,
        task: str,
        seed: int,
        candidate: Candidate | None,
        attempt: int = 0,
        group: str | None = None,
    ) -> Rollout:
        """Plays one rollout. An outage is raised, and any other fault is in the result."""

        async def play(harness: str | None) -> Rollout:
            assignment = Assignment(task, seed, harness, attempt, group)
            return await roll_out(self.client, self.info, policy, assignment, self.max_steps)

        rollout = await self.under(candidate, play)
        if rollout.fault and is_outage(rollout.fault):
            raise rollout.fault
        return rollout

    async def under(
        self, candidate: Candidate | None, play: Callable[[str | None], Awaitable[T]]
    ) -> T:
        """Calls `play` with the candidate's digest, once there is room for its episode."""

        async def play_once() -> T:
            harness = await self.install(candidate) if candidate else None
            async with self._slots:
                return await play(harness)

        try:
            return await play_once()
        except RequestError as error:
            if not (candidate and error.code == "NOT_FOUND"):
                raise
            # A full store may have dropped the harness since it was installed.
            self._digests.pop(self._text(candidate), None)
            return await play_once()

    async def check(
        self, policy: RolloutPolicy, record: TaskRecord, under: Candidate | None, attempt: int = 0
    ) -> Rollout:
        """As `play`, for a check of the rigger's own, from which no live rigger will learn."""
        rollout = await self.play(policy, record.task, record.seed, under, attempt, CHECK_GROUP)
        if under and rollout.episode_id:
            await self.read_check(rollout.episode_id)
        else:
            self.count(record.task, rollout.steps)
        return rollout

    async def read_check(self, episode_id: str) -> admin_pb2.Trajectory:
        """Counts its steps from its record, which alone shows what a harness has played."""
        record = await self.admin.trajectory(episode_id)
        calls = (call for step in record.steps for call in step.calls)
        self.count(record.task.id, sum(call.HasField("action") for call in calls))
        return record

    def count(self, task: str, steps: int) -> None:
        self.check_steps += steps

    async def trace(self, rollout: Rollout) -> Trace:
        if rollout.fault:
            return Trace(fault_kind=rollout.fault.kind, fault=rollout.fault.message)
        assert rollout.episode_id is not None
        trace = Trace.of(await self.admin.trajectory(rollout.episode_id), self.longest_text)
        cut_off = len(trace.turns) == (self.max_steps or STEPS_WITHOUT_LIMIT)
        return dataclasses.replace(trace, truncated=trace.truncated or cut_off)

    def _text(self, candidate: Candidate) -> str:
        # All the file's fields are sent, so that the digest is the one that the file will have.
        return candidate.recorded or json.dumps(candidate.harness(self.info.name), indent=1)


async def require_proxy(admin: AdminConnection) -> None:
    """Raises SetupError unless the address is a proxy's admin address."""
    try:
        await admin.trajectory("")
    except RequestError as error:
        if error.code == "UNAUTHENTICATED":
            raise
        if error.code == "UNIMPLEMENTED":
            raise SetupError(
                f"the rigger needs a proxy's admin address, and {admin.address} is none; "
                "pass --admin"
            ) from None
