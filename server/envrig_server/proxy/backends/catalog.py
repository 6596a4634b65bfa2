"""What a backend serves, which every server that takes its calls must match."""

import copy
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Self

from envrig import SetupError
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.proxy.backends.replica import Replica


class Catalog:
    """A backend's environments and tasks, as the first of its servers gave them.

    Descriptions alone would not do: two tasks can trade splits and leave every count as it was.
    """

    def __init__(self, address: str, infos: Sequence[rpc.EnvironmentInfo]) -> None:
        self.tasks: dict[str, dict[str, str]] = {info.name: {} for info in infos}
        """For each environment, the split of each task, in the server's order."""
        self.tagged: dict[str, dict[str, list[str]]] = {info.name: {} for info in infos}
        """For each environment, the tasks that have each tag, in the same order."""
        self._address = address
        self._infos = {info.name: _common_part(info) for info in infos}

    @classmethod
    async def read(cls, replica: Replica, infos: Sequence[rpc.EnvironmentInfo]) -> Self:
        catalog = cls(replica.address, infos)
        for env, tasks in catalog.tasks.items():
            async for page in _pages(replica, env):
                for task in page:
                    tasks[task_id := task.id] = sys.intern(task.split)
                    for tag in dict.fromkeys(task.tags):
                        catalog.tagged[env].setdefault(tag, []).append(task_id)
        return catalog

    async def require_same(self, replica: Replica, infos: Sequence[rpc.EnvironmentInfo]) -> None:
        """Raises SetupError, which names a difference, unless the server serves all of this."""
        offered = {info.name: _common_part(info) for info in infos}
        for env, info in self._infos.items():
            found = _description_differs(info, offered.get(env))
            if found := found or await self._tasks_differ(replica, env):
                both = f"{self._address} and {replica.address}"
                if replica.address == self._address:
                    both = f"the server at {replica.address} and the one before it"
                raise SetupError(f"{both} serve different things, and so are no replicas: {found}")

    async def _tasks_differ(self, replica: Replica, env: str) -> str:
        known, count = self.tasks[env], 0
        async for page in _pages(replica, env):
            count += len(page)
            if odd := next((task for task in page if known.get(task.id) != task.split), None):
                return f"only one has {env}'s task {odd.id[:200]!r} in the split {odd.split!r}"
        return f"one lacks some of {env}'s tasks" if count < len(known) else ""


async def _pages(replica: Replica, env: str) -> AsyncIterator[Sequence[pb.Task]]:
    request = rpc.ListTasksRequest(env=env)
    while True:
        page = await replica.admin.call(request, rpc.ListTasksResponse)
        yield page.tasks
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _common_part(info: rpc.EnvironmentInfo) -> rpc.EnvironmentInfo:
    """What replicas must have in common."""
    common = copy.copy(info)
    common.max_episodes = common.curriculum_version = 0
    # Their options may differ, as in the path of a cache or the address of a site.
    common.fingerprint = ""
    common.splits.sort(key=lambda split: split.name)
    return common


def _description_differs(info: rpc.EnvironmentInfo, other: rpc.EnvironmentInfo | None) -> str:
    if other is None:
        return f"only one serves {info.name}"
    names = info.DESCRIPTOR.fields_by_name
    differing = [name for name in names if getattr(info, name) != getattr(other, name)]
    return f"{info.name} differs in its {', '.join(differing)}" if differing else ""
