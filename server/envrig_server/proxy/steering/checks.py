"""Checks a steering against the tasks and harnesses that this proxy has."""

import contextlib
import math
from collections.abc import Iterator, Mapping

from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig_common.steering.bans import Bans
from envrig_server.proxy.backends.backend import Backend, Backends
from envrig_server.proxy.curriculum.sampler import CheckedPin
from envrig_server.proxy.curriculum.validator import CurriculumError, CurriculumValidator

# Shares such as 0.1 have no exact sum.
_ROUNDING = 1e-9


class CheckedSteering:
    """The `problems` of a steering, and by environment all of it that has none."""

    def __init__(self, backends: Backends, validators: Mapping[str, CurriculumValidator]) -> None:
        self.problems: list[admin.SteeringProblem] = []
        self.pins: dict[str, list[CheckedPin]] = {}
        self.bans: dict[str, Bans] = {}
        self.weights: dict[str, float] = {}
        self._backends = backends
        self._validators = validators

    async def add(self, steering: admin.Steering) -> None:
        served = []
        # All bans come first, since a pin's Chain may reach into any environment.
        for own in steering.environments:
            with self._noting(own, "env"):
                self._add_environment(own)
                served.append(own)
        for own in served:
            backend, validator = self._backends[own.env], self._validators[own.env]
            for index, task in enumerate(own.banned_tasks):
                with self._noting(own, "banned_tasks", index):
                    _require_task(backend, task)
            for index, pin in enumerate(own.pins):
                with self._noting(own, "pins", index):
                    await self._add_pin(backend, pin)
            for index, candidate in enumerate(own.candidates):
                with self._noting(own, "candidates", index):
                    for task in candidate.tasks:
                        _require_task(backend, task)
                    await validator.check_harness(admin.CurriculumEntry(harness=candidate.harness))

    def _add_environment(self, own: admin.EnvironmentSteering) -> None:
        if own.env not in self._backends:
            fix = suggest(own.env, self._backends)
            raise CurriculumError(f"no environment {own.env[:80]!r} is served; {fix}")
        if own.env in self.bans:
            raise CurriculumError("it is listed twice")
        if not (math.isfinite(own.weight) and own.weight >= 0):
            raise CurriculumError(f"a weight must be 0 or more, not {own.weight}")
        trainable = self._validators[own.env].training_tasks()
        if (own.weight or own.banned_tasks) and not trainable.without(own.banned_tasks):
            raise CurriculumError("every task is banned or held out, so none could be drawn")
        self.bans[own.env], self.weights[own.env], self.pins[own.env] = Bans.of(own), own.weight, []

    async def _add_pin(self, backend: Backend, pin: admin.Pin) -> None:
        _require_task(backend, pin.task)
        entry = await self._validators[backend.name].check_entry(
            admin.CurriculumEntry(
                task=pin.task, seed=pin.seed, harness=pin.harness, weight=pin.share
            )
        )
        if entry.is_banned(backend.name, self.bans):
            raise CurriculumError(
                "its task or its harness is also banned; remove the pin or the ban"
            )
        pins = self.pins[backend.name]
        if (total := pin.share + sum(earlier.entry.weight for earlier in pins)) > 1 + _ROUNDING:
            raise CurriculumError(f"the shares up to here come to {total:g}; all draws are 1")
        pins.append(CheckedPin(entry, pin.HasField("seed")))

    @contextlib.contextmanager
    def _noting(self, own: admin.EnvironmentSteering, field: str, index: int = 0) -> Iterator[None]:
        try:
            yield
        except CurriculumError as error:
            problem = admin.SteeringProblem(
                env=own.env, field=field, index=index, message=str(error)
            )
            self.problems.append(problem)


def _require_task(backend: Backend, task: str) -> None:
    if task not in backend.tasks:
        fix = suggest(task, backend.tasks)
        raise CurriculumError(f"{backend.name} has no task {task[:200]!r}; {fix}")
