"""A proxy's curricula: their versions, the groups that have drawn, and CurriculumService."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

import cachetools

from envrig import Fault, RequestError, SetupError
from envrig.protocol.limits import Limits
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_common.rigger_output import RiggerOutput
from envrig_common.steering.bans import Bans
from envrig_server.proxy.backends.backend import Backends
from envrig_server.proxy.curriculum.sampler import CheckedPin, CurriculumSampler
from envrig_server.proxy.curriculum.validator import CurriculumError, CurriculumValidator
from envrig_server.proxy.harnesses import Harnesses
from envrig_server.service.source import resolve_env
from envrig_server.store.curricula import CurriculumTables

_MOST_SAMPLERS_KEPT = 8
_LAST_VERSION = 2**63 - 1
log = logging.getLogger(__name__)


class Curricula:
    """Answers CurriculumService, and draws for Reset so that a whole group gets the same draw."""

    def __init__(
        self, backends: Backends, harnesses: Harnesses, tables: CurriculumTables, limits: Limits
    ) -> None:
        self._backends = backends
        self._harnesses = harnesses
        self._tables = tables
        self._limits = limits
        self.validators = {
            env: CurriculumValidator(b, backends, harnesses) for env, b in backends.items()
        }
        self._infos = {env: backend.info for env, backend in backends.items()}
        for env, info in self._infos.items():
            info.curriculum_version = tables.latest(env)[0]
        cache = cachetools.LRUCache[int, CurriculumSampler]
        self._samplers = {env: cache(_MOST_SAMPLERS_KEPT) for env in backends}
        self._updating = asyncio.Lock()
        self._restoring = asyncio.Lock()
        self._uncommitted: dict[tuple[str, str], rpc.Draw] = {}

    async def start(self, outputs: Sequence[RiggerOutput]) -> None:
        """Puts each of the rigger's outputs in force, unless an earlier start has done so."""
        for index, rigged in enumerate(outputs):
            env = rigged.curriculum.env = self._backends.served_name(rigged.curriculum.env)
            if env not in self.validators:
                raise SetupError(f"{rigged.folder} is a curriculum for {env}, which is not served")
            if any(other.curriculum.env == env for other in outputs[:index]):
                raise SetupError(f"{env} takes one --curriculum, and {rigged.folder} is its second")
            if self._tables.latest(env)[1] != rigged.digest:
                for loaded in rigged.harnesses:
                    await self._harnesses.keep(loaded)
                try:
                    await self._update(rigged.curriculum, rigged.digest)
                except CurriculumError as problem:
                    raise SetupError(f"{rigged.folder} is no curriculum here: {problem}") from None

    async def draw(self, request: rpc.ResetRequest) -> rpc.Draw:
        env, group = request.env, request.group
        pin = request.curriculum_version if request.HasField("curriculum_version") else None
        if earlier := self._earlier(env, group, pin):
            return await self._still_fit(earlier, request)
        sampler = await self._sampler(env, self._in_force(env) if pin is None else pin)
        # Another rollout of the group may have drawn while the sampler was being made.
        if earlier := self._earlier(env, group, pin):
            return await self._still_fit(earlier, request)
        draw = sampler.draw(request)
        # A Reset that names an unknown task is about to fail, and must not bind its group.
        is_known = draw.task in self._backends[env].tasks
        if group and is_known and not self._earlier(env, group, None):
            self._uncommitted[env, group] = draw
            try:
                await self._tables.remember(env, group, draw, self._limits.remembered_groups)
            finally:
                del self._uncommitted[env, group]
        return draw

    def has_drawn(self, env: str, group: str) -> bool:
        return self._earlier(env, group, None) is not None

    async def steer(
        self, pins: Mapping[str, Sequence[CheckedPin]], bans: Mapping[str, Bans]
    ) -> None:
        """Puts these before every version of every curriculum. Both are by environment."""
        async with self._updating, self._restoring:
            for env, validator in self.validators.items():
                validator.pins, validator.bans = pins.get(env, ()), bans
                self._samplers[env].clear()

    async def harness_meant(self, request: rpc.ResetRequest) -> str:
        """The harness that a Reset names, which may be one of the curriculum in force."""
        env, name = request.env, request.harness
        if not name or name.startswith("sha256:") or self._harnesses.offers(name):
            return name
        return (await self._sampler(env, self._in_force(env))).digests.get(name, name)

    async def get_curriculum(
        self, request: admin.GetCurriculumRequest, deadline: float
    ) -> admin.GetCurriculumResponse:
        env = resolve_env(self._backends.served_name(request.env), self.validators)
        return admin.GetCurriculumResponse(curriculum=self._read(env, self._in_force(env)))

    async def put_curriculum(
        self, request: admin.PutCurriculumRequest, deadline: float
    ) -> admin.PutCurriculumResponse:
        curriculum = request.curriculum
        curriculum.env = resolve_env(self._backends.served_name(curriculum.env), self.validators)
        try:
            await self._update(curriculum, None)
        except CurriculumError as problem:
            message = f"the curriculum is refused: {problem}"
            raise RequestError("INVALID_ARGUMENT", message) from None
        return admin.PutCurriculumResponse(version=curriculum.version)

    async def _update(self, curriculum: admin.Curriculum, seeded_by: str | None) -> None:
        env = curriculum.env
        async with self._updating:
            sampler = await self.validators[env].check(curriculum)
            in_force, inherited = self._tables.latest(env)
            curriculum.version = curriculum.version or in_force + 1
            if curriculum.version > _LAST_VERSION:
                raise CurriculumError(f"a version is at most {_LAST_VERSION}")
            if curriculum.version <= in_force:
                if curriculum == self._read(env, in_force):
                    return
                message = f"version {in_force} is in force, so {curriculum.version} comes too late"
                raise RequestError("ABORTED", message)
            most = self._limits.curriculum_versions
            await self._tables.write(curriculum, seeded_by or inherited, most)
            self._samplers[env][curriculum.version] = sampler
            self._infos[env].curriculum_version = curriculum.version

    def _in_force(self, env: str) -> int:
        return self._infos[env].curriculum_version

    def _earlier(self, env: str, group: str, pin: int | None) -> rpc.Draw | None:
        """What the group drew, unless the pin asks for another version."""
        if not group:
            return None
        draw = self._uncommitted.get((env, group)) or self._tables.draw_of(env, group)
        return draw if draw and pin in (None, draw.curriculum_version) else None

    async def _still_fit(self, draw: rpc.Draw, request: rpc.ResetRequest) -> rpc.Draw:
        """Returns a group's earlier draw, or refuses if this Reset can no longer be given it."""
        if request.task:
            if (request.task, request.seed) != (draw.task, draw.seed):
                played = f"the group has played the task {draw.task[:200]!r} with seed {draw.seed}"
                fix = "a group has one task and one seed, so give this one a new `group`"
                raise RequestError("FAILED_PRECONDITION", f"{played}; {fix}")
            # A named task may be played bare even if it is held out.
            if not draw.harness_digest:
                return draw
        entry = admin.CurriculumEntry(task=draw.task, harness=draw.harness_digest)
        try:
            checked = await self.validators[request.env].check_entry(entry)
            if checked.changes_tools and request.fixed_tools:
                fix = "set `fixed_tools` for the whole group"
                raise CurriculumError(f"its harness changes the tools; {fix}")
        except CurriculumError as problem:
            message = f"the group has drawn what this Reset cannot have: {problem}"
            raise RequestError("FAILED_PRECONDITION", message) from None
        return draw

    async def _sampler(self, env: str, version: int) -> CurriculumSampler:
        if sampler := self._samplers[env].get(version):
            return sampler
        if version > self._in_force(env):
            message = f"this proxy has yet to get version {version} of the curriculum; try again"
            raise Fault("capacity", message, retryable=True)
        # Draws that arrive together must not each build a sampler over all the tasks.
        async with self._restoring:
            return self._samplers[env].get(version) or await self._restore(env, version)

    async def _restore(self, env: str, version: int) -> CurriculumSampler:
        sampler, problems = await self.validators[env].restore(self._read(env, version))
        if problems:
            message = "%d entries of the curriculum are not drawn: %s"
            log.warning(message, len(problems), problems[0])
        self._samplers[env][version] = sampler
        return sampler

    def _read(self, env: str, version: int) -> admin.Curriculum:
        if not version:
            return admin.Curriculum(env=env, bare_share=1)
        if (curriculum := self._tables.read(env, version)) is None:
            kept = f"curriculum_versions ({self._limits.curriculum_versions}) and store_bytes"
            message = (
                f"this proxy has no version {version} of the curriculum; see the limits {kept}"
            )
            raise RequestError("FAILED_PRECONDITION", message)
        return curriculum
