"""The harnesses that a proxy offers, and HarnessService."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

import cachetools

from envrig import Fault, RequestError
from envrig.harness.document import HarnessError
from envrig.harness.load import LoadedHarness, load_stored, load_text
from envrig.harness.schema import HarnessSpec
from envrig.protocol.limits import Limits
from envrig.v1 import admin_pb2 as admin
from envrig_server.harness.compiled import CompiledHarness
from envrig_server.harness.sandbox import HookSandbox
from envrig_server.proxy.backends.backend import Backends
from envrig_server.proxy.harness_fit import HarnessFit
from envrig_server.store.reader import StoreReader
from envrig_server.store.writer import StoreWriter

_MOST_CACHED_BY_DIGEST = 1024


@dataclass
class ServedHarness:
    """A harness that is ready to run. The one without `loaded` serves bare episodes."""

    compiled: CompiledHarness
    loaded: LoadedHarness | None = None
    name: str = ""
    digest: str = ""
    content_json: str = ""
    fits: set[str] = field(default_factory=set)

    @property
    def message(self) -> admin.Harness:
        return admin.Harness(name=self.name, digest=self.digest, content_json=self.content_json)


class Harnesses:
    """Answers HarnessService, and finds the harness that a Reset names."""

    def __init__(
        self, backends: Backends, store: StoreWriter, sandbox: HookSandbox, limits: Limits
    ) -> None:
        self.steered: set[str] = set()
        """The digests that the steering names, which a full store must keep."""
        self._fit = HarnessFit(backends)
        self._store = store
        self._sandbox = sandbox
        self._limits = limits
        self._bare = ServedHarness(CompiledHarness(HarnessSpec(layers=[]), sandbox, limits))
        self._by_name: dict[str, ServedHarness] = {}
        self._by_digest = cachetools.LRUCache[str, ServedHarness](_MOST_CACHED_BY_DIGEST)
        # Each busy thread takes a share of the GIL from the steps, so they go one at a time.
        self._loading, self._compiling = asyncio.Lock(), asyncio.Lock()

    async def start(self, from_files: Iterable[LoadedHarness]) -> None:
        """Offers what PutHarness stored, and then the files, which replace any of the same name."""
        for stored in StoreReader(self._store.commits.reading).offered_harnesses():
            self._by_name[stored.name] = self._restore(stored)
        self._store.retention.is_needed = self._is_needed
        for loaded in from_files:
            self._by_name[loaded.name] = await self.keep(loaded)

    def offers(self, name: str) -> bool:
        return name in self._by_name

    async def for_episode(self, reference: str, env: str) -> ServedHarness:
        if not reference:
            return self._bare
        harness = await self._find(reference)
        if (loaded := harness.loaded) and env not in harness.fits:
            try:
                loaded.reject(await self._fit.misfits(loaded.spec, env))
            except HarnessError as error:
                raise Fault("harness", str(error)) from None
            harness.fits.add(env)
        return harness

    async def put_harness(
        self, request: admin.PutHarnessRequest, deadline: float
    ) -> admin.PutHarnessResponse:
        try:
            content = request.text.encode()
            async with self._loading:
                loaded = await asyncio.to_thread(load_text, content, request.source, self._limits)
            harness = await self.keep(loaded, lasting_name=not request.unlisted)
        except HarnessError as error:
            raise RequestError("INVALID_ARGUMENT", str(error)) from None
        if not request.unlisted:
            self._by_name[loaded.name] = harness
        return admin.PutHarnessResponse(harness=harness.message)

    async def get_harness(
        self, request: admin.GetHarnessRequest, deadline: float
    ) -> admin.GetHarnessResponse:
        return admin.GetHarnessResponse(harness=(await self._find(request.harness)).message)

    async def list_harnesses(
        self, request: admin.ListHarnessesRequest, deadline: float
    ) -> admin.ListHarnessesResponse:
        named = sorted(self._by_name.items())
        harnesses = [admin.Harness(name=name, digest=harness.digest) for name, harness in named]
        return admin.ListHarnessesResponse(harnesses=harnesses)

    async def delete_harness(
        self, request: admin.DeleteHarnessRequest, deadline: float
    ) -> admin.DeleteHarnessResponse:
        await self._store.withdraw_harness(request.name)
        self._by_name.pop(request.name, None)
        return admin.DeleteHarnessResponse()

    async def keep(self, loaded: LoadedHarness, *, lasting_name: bool = False) -> ServedHarness:
        """Makes it known by its digest. Raises HarnessError if it fits no environment."""
        loaded.reject(await self._fit.misfits_anywhere(loaded.spec))
        async with self._loading:
            harness = await asyncio.to_thread(self._compile, loaded)
        await self._store.keep_harness(harness.message, offer=lasting_name)
        return self._by_digest.setdefault(harness.digest, harness)

    async def _find(self, reference: str) -> ServedHarness:
        if harness := self._by_name.get(reference):
            return harness
        # The store decides, since a full one drops harnesses that the cache may still have.
        if not self._store.use_harness(reference):
            raise _unknown(reference)
        if harness := self._by_digest.get(reference):
            return harness
        # A group's rollouts come together, and only the first need compile their harness.
        async with self._compiling:
            if reference not in self._by_digest:
                if (stored := await self._store.read(StoreReader.harness, reference)) is None:
                    raise _unknown(reference)
                self._by_digest[reference] = await asyncio.to_thread(self._restore, stored)
            return self._by_digest[reference]

    def _restore(self, stored: admin.Harness) -> ServedHarness:
        return self._compile(load_stored(stored.content_json))

    def _is_needed(self, digest: str) -> bool:
        """Whether it is on offer or steered. The store asks from its own thread."""
        return digest in self.steered or any(h.digest == digest for h in [*self._by_name.values()])

    def _compile(self, loaded: LoadedHarness) -> ServedHarness:
        compiled = CompiledHarness(loaded.spec, self._sandbox, self._limits)
        return ServedHarness(compiled, loaded, loaded.name, loaded.digest, loaded.spec.canonical())


def _unknown(reference: str) -> RequestError:
    """No name is suggested, since only the admin address may learn which are on offer."""
    return RequestError("NOT_FOUND", f"this proxy has no harness {reference[:200]!r}")
