"""SteeringService, the proxy's own steering file, and the draw of an environment."""

import asyncio
import bisect
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator

from envrig import Fault, RequestError
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_common.steering.file import LoadedSteering, SteeringFile
from envrig_common.steering.messages import harnesses_of
from envrig_server.proxy.backends.backend import Backends
from envrig_server.proxy.curriculum.versions import Curricula
from envrig_server.proxy.harnesses import Harnesses
from envrig_server.proxy.steering.checks import CheckedSteering
from envrig_server.service.draws import SteeringNumbers
from envrig_server.service.source import resolve_env
from envrig_server.store.notes import NoteWriter

log = logging.getLogger(__name__)


class SteeringService:
    """The steering in force is that of the proxy's file, or else the last that it was sent."""

    def __init__(
        self, backends: Backends, harnesses: Harnesses, curricula: Curricula, notes: NoteWriter
    ) -> None:
        self._backends = backends
        self._harnesses = harnesses
        self._curricula = curricula
        self._notes = notes
        self._state = admin.GetSteeringResponse()
        self._weights: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def running(self, file: SteeringFile | None) -> AsyncIterator[None]:
        """Raises SetupError if the file does not fit the environments."""
        if file is None:
            await self._restore()
            yield
            return
        self._state.file = str(file.path)
        await self._apply_file(file.loaded)
        following = asyncio.create_task(file.follow(self._apply_file, self._complain))
        try:
            yield
        finally:
            following.cancel()

    def draw_env(self, request: rpc.ResetRequest) -> str:
        if not self._weights or request.task or request.HasField("curriculum_version"):
            return ""
        # The weights may have changed since the group's first rollout.
        for env in self._backends:
            if self._curricula.has_drawn(env, request.group):
                return env
        totals = list(itertools.accumulate(self._weights.values()))
        number = SteeringNumbers.of(request).env * totals[-1]
        return list(self._weights)[bisect.bisect(totals, number, hi=len(totals) - 1)]

    async def get_steering(
        self, request: admin.GetSteeringRequest, deadline: float
    ) -> admin.GetSteeringResponse:
        return self._state

    async def put_steering(
        self, request: admin.PutSteeringRequest, deadline: float
    ) -> admin.PutSteeringResponse:
        if self._state.file and not request.check_only:
            message = f"this proxy follows its own steering file, {self._state.file}"
            raise RequestError("FAILED_PRECONDITION", message)
        checked = await self._check(request.steering)
        if not (checked.problems or request.check_only):
            await self._put_in_force(request.steering, checked)
            await self._notes.keep_steering(self._state)
        return admin.PutSteeringResponse(problems=checked.problems)

    async def report_rigger(
        self, request: admin.ReportRiggerRequest, deadline: float
    ) -> admin.ReportRiggerResponse:
        request.env = resolve_env(request.env, self._backends)
        await self._notes.keep_report(request)
        return admin.ReportRiggerResponse()

    async def _restore(self) -> None:
        """A file's steering ends with its flag. Of one that was sent, all that still fits stays."""
        stored = self._notes.steering()
        if stored.file:
            await self._notes.keep_steering(self._state)
            return
        checked = await self._check(stored.steering)
        for problem in checked.problems:
            log.warning("a part of the steering is not in force: %s", problem.message)
        await self._put_in_force(stored.steering, checked)

    async def _apply_file(self, loaded: LoadedSteering) -> None:
        for harness in loaded.harnesses:
            await self._harnesses.keep(harness)
        checked = await self._check(loaded.steering)
        loaded.reject(checked.problems)
        await self._put_in_force(loaded.steering, checked)
        await self._note("")

    async def _complain(self, problem: str) -> None:
        log.warning("the last good steering stays in force:\n%s", problem)
        await self._note(problem)

    async def _note(self, problem: str) -> None:
        self._state.problem = problem
        with contextlib.suppress(Fault):  # The store has logged it.
            await self._notes.keep_steering(self._state)

    async def _check(self, steering: admin.Steering) -> CheckedSteering:
        checked = CheckedSteering(self._backends, self._curricula.validators)
        await checked.add(steering)
        return checked

    async def _put_in_force(self, steering: admin.Steering, checked: CheckedSteering) -> None:
        self._harnesses.steered = harnesses_of(steering)
        await self._curricula.steer(checked.pins, checked.bans)
        self._weights = {env: weight for env, weight in checked.weights.items() if weight}
        self._state.steering.CopyFrom(steering)
