"""Checks harnesses against a proxy's environments, whatever names it serves them under."""

import contextlib

from envrig.errors import suggest
from envrig.harness import fit
from envrig.harness.fields import Problem
from envrig.harness.schema import HarnessSpec
from envrig_server.proxy.backends.backend import Backends


class HarnessFit:
    """A harness may call an environment by this proxy's name for it, or by the server's own."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._views = {env: self._view_from(env) for env in backends}
        self._infos = backends.described()

    async def misfits(self, harness: HarnessSpec, env: str) -> list[Problem]:
        """Why the harness cannot run on an episode of `env`. Empty if it can."""
        if not self._is_for(harness, env):
            return [Problem(f"this harness is for {harness.env!r}, not {env!r}", "env")]
        view = self._views[env]
        served = {name: self._infos[backend.name] for name, backend in view.items()}
        return await fit.misfits(harness, env, served, view.all_tasks)

    async def misfits_anywhere(self, harness: HarnessSpec) -> list[Problem]:
        """Why the harness can run on no environment served. Empty if it can on one."""
        attempts = []
        for env in (env for env in self._backends if self._is_for(harness, env)):
            if not (found := await self.misfits(harness, env)):
                return []
            attempts.append(found)
        fix = suggest(harness.env or "", self._backends)
        unknown = Problem(f"no environment {harness.env!r} is served; {fix}", "env")
        return min(attempts, key=len, default=[unknown])

    def _is_for(self, harness: HarnessSpec, env: str) -> bool:
        return harness.env in (None, env, self._backends[env].own_name)

    def _view_from(self, env: str) -> Backends:
        """Each backend by every name that a Chain's leg may give it, in an episode of `env`."""
        view = Backends(self._backends)
        for backend in self._backends.values():
            with contextlib.suppress(KeyError):  # Several have this name, so it means none.
                view[backend.own_name] = self._backends.of_leg(backend.own_name, env)
        return view
