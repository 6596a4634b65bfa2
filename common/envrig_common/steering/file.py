"""Reads a steering file with the harnesses that it names, and again whenever one changes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from envrig import Fault, SetupError
from envrig.harness.document import Document, HarnessError, Location
from envrig.harness.fields import Problem
from envrig.harness.load import LoadedHarness, load_file, reject, validate
from envrig.protocol.limits import DEFAULT_LIMITS, Limits
from envrig.v1 import admin_pb2 as admin
from envrig_common.steering.messages import harnesses_of
from envrig_common.steering.schema import VERSION, EnvironmentSpec, SteeringSpec

POLL_SECONDS = 0.5
_PLACES_IN_THE_FILE: dict[str, Location] = {
    "pins": ("pins",),
    "banned_tasks": ("bans", "tasks"),
    "candidates": ("candidates",),
}


@dataclass(frozen=True)
class LoadedSteering:
    """A well-formed file. Only a proxy can tell whether it fits the environments."""

    steering: admin.Steering
    harnesses: list[LoadedHarness]
    document: Document

    def only(self, env: str) -> "LoadedSteering":
        """Without the other environments, which a proxy need not serve then."""
        kept = [own for own in self.steering.environments if own.env == env]
        digests = harnesses_of(steering := admin.Steering(environments=kept))
        harnesses = [harness for harness in self.harnesses if harness.digest in digests]
        return LoadedSteering(steering, harnesses, self.document)

    def reject(self, problems: Iterable[admin.SteeringProblem]) -> None:
        """Raises SetupError, with their lines, if there are any problems."""
        reject(self.document, map(_located, problems))


class SteeringFile:
    """`loaded` is its last good content. Raises SetupError if the first is malformed."""

    def __init__(self, path: Path, limits: Limits = DEFAULT_LIMITS) -> None:
        self.path = path
        self._limits = limits
        self._stamps: dict[Path, object] = {}
        self.loaded = self._load()

    async def follow(
        self,
        apply: Callable[[LoadedSteering], Awaitable[None]],
        complain: Callable[[str], Awaitable[None]],
    ) -> None:
        """Applies each change until it is cancelled. `apply` may refuse one by SetupError."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if all(_stamp(file) == stamp for file, stamp in self._stamps.items()):
                continue
            try:
                await apply(loaded := await asyncio.to_thread(self._load))
                self.loaded = loaded
            except SetupError as error:
                await complain(str(error))
            except Fault:  # The file is not to blame, so it gets another try.
                self._stamps[self.path] = object()

    def _load(self) -> LoadedSteering:
        # Each file is stamped before it is read, so that a change meanwhile is not missed.
        self._stamps = {self.path: _stamp(self.path)}
        try:
            with self.path.open("rb") as stream:
                content = stream.read(self._limits.harness_bytes + 1)
        except OSError as error:
            raise SetupError(f"cannot read the steering {self.path}: {error.strerror}") from None
        document = Document(content, str(self.path), self._limits)
        spec = validate(document, SteeringSpec, VERSION)
        harnesses: dict[str, LoadedHarness] = {}
        for env, own in spec.environments.items():
            named = {("pins", n): pin.harness for n, pin in enumerate(own.pins)}
            named |= {("candidates", n): each.harness for n, each in enumerate(own.candidates)}
            for place, name in named.items():
                if name and name not in harnesses:
                    harnesses[name] = self._harness(name, document, ("environments", env, *place))
        digests = {name: harness.digest for name, harness in harnesses.items()}
        messages = [_message(env, own, digests) for env, own in spec.environments.items()]
        return LoadedSteering(
            admin.Steering(environments=messages), [*harnesses.values()], document
        )

    def _harness(self, name: str, document: Document, place: Location) -> LoadedHarness:
        file = self.path.parent / name
        self._stamps[file] = _stamp(file)
        try:
            return load_file(file, self._limits)
        except HarnessError as error:
            fix = "" if self._stamps[file] else "; give a file, from the steering file's folder"
            reject(document, [Problem(f"{error}{fix}", *place, "harness")])
            raise


def _stamp(file: Path) -> object:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _message(env: str, spec: EnvironmentSpec, digests: dict[str, str]) -> admin.EnvironmentSteering:
    return admin.EnvironmentSteering(
        env=env,
        weight=spec.weight,
        pins=[
            admin.Pin(task=p.task, seed=p.seed, harness=digests.get(p.harness or ""), share=p.share)
            for p in spec.pins
        ],
        banned_tasks=spec.bans.tasks,
        banned_harnesses=spec.bans.harnesses,
        banned_remedies=spec.bans.remedies,
        candidates=[
            admin.OwnCandidate(harness=digests[c.harness], finding=c.finding, tasks=c.tasks)
            for c in spec.candidates
        ],
    )


def _located(problem: admin.SteeringProblem) -> Problem:
    place = _PLACES_IN_THE_FILE.get(problem.field)
    within = (*place, problem.index) if place else ()
    return Problem(problem.message, "environments", problem.env, *within)
