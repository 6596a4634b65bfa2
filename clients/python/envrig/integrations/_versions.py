"""Gives a group one version of the curriculum, whichever proxies its rollouts go through."""

import asyncio
import functools
import sys
import threading
from typing import Any

from cachetools import FIFOCache

_MOST_GROUPS = 100_000


class PinnedVersions:
    """The version of the curriculum that each group draws from."""

    def __init__(self) -> None:
        self._versions = FIFOCache[str, int](_MOST_GROUPS)
        # Each client has a thread of its own.
        self._lock = threading.Lock()

    def first(self, group: str, version: int) -> int:
        """The version that the group's first rollout proposed."""
        with self._lock:
            return self._versions.setdefault(group, version)


_IN_THIS_PROCESS = PinnedVersions()
_finding_actor = threading.Lock()


async def pin(group: str, version: int) -> int:
    """Agreed with all of a Ray job's workers, or without Ray, within this process."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return _IN_THIS_PROCESS.first(group, version)
    actor = await asyncio.to_thread(_actor, ray, ray.get_runtime_context().get_job_id())
    return int(await actor.first.remote(group, version))


def _actor(ray: Any, job: str) -> Any:
    # The actor dies with the handle that created it, so a second handle must not replace that one.
    with _finding_actor:
        return _kept_actor(ray, job)


@functools.cache
def _kept_actor(ray: Any, job: str) -> Any:
    surviving = {"max_restarts": -1, "max_task_retries": -1}
    options = {"name": "envrig-pins", "get_if_exists": True, "num_cpus": 0, **surviving}
    return ray.remote(PinnedVersions).options(**options).remote()
