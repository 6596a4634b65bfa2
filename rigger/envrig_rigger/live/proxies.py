"""The proxies that one rigger serves, and how each is kept at the latest curriculum.

Replays run on the first proxy that answers. If that one goes away, or someone else writes a
curriculum, the rigger starts again from the highest version that any proxy has.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from envrig import Error, Fault, RequestError
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin

T = TypeVar("T")
# A proxy that was away gets this many versions, since groups elsewhere may have pinned them.
_VERSIONS_KEPT = 64
_ANSWER_SECONDS = 30.0
# An update that takes longer goes on in the background, so that it holds up no other proxy.
_WAIT_SECONDS = 1.0


class CurriculumConflict(Error):
    """Someone else has written a proxy's curriculum."""


@dataclass(eq=False)
class FollowedProxy:
    """One proxy, and what is known of its state."""

    admin: AdminConnection
    cursor: str = ""
    present: bool = True
    version: int | None = None
    """What it was last known to have in force."""
    harnesses: set[str] = field(default_factory=set)
    updating: asyncio.Task[None] | None = None


class Proxies:
    """Keeps one environment's curriculum the same at all proxies. `admins` lists them."""

    def __init__(
        self, env: str, admins: Callable[[], Sequence[AdminConnection]], warn: Callable[[str], None]
    ) -> None:
        self.env = env
        self._admins = admins
        self._warn = warn
        self._proxies: dict[AdminConnection, FollowedProxy] = {}
        self._history: deque[admin.Curriculum] = deque(maxlen=_VERSIONS_KEPT)
        self._harnesses: dict[str, str] = {}
        self._latest_failure = "no proxy is listed"

    @property
    def all(self) -> list[FollowedProxy]:
        self._proxies = {a: self._proxies.get(a) or FollowedProxy(a) for a in self._admins()}
        return list(self._proxies.values())

    async def ask_all(
        self, ask: Callable[[FollowedProxy], Awaitable[T]]
    ) -> list[tuple[FollowedProxy, T]]:
        """Asks each proxy that is present. One that fails counts as away until it has caught up."""

        async def attempt(proxy: FollowedProxy) -> list[tuple[FollowedProxy, T]]:
            try:
                return [(proxy, await _in_time(proxy, ask(proxy)))]
            except Error as error:
                self._mark_away(proxy, error)
                return []

        asked = (attempt(proxy) for proxy in self.all if proxy.present)
        return [answer for answers in await asyncio.gather(*asked) for answer in answers]

    async def newest(self) -> tuple[AdminConnection, admin.Curriculum, bool]:
        """The proxy with the highest version, its curriculum, and whether all the others agree."""
        for proxy in self.all:
            proxy.present, proxy.version, proxy.cursor = True, None, ""
        if not (found := await self.ask_all(lambda proxy: proxy.admin.curriculum(self.env))):
            raise Fault("transport", self._latest_failure, retryable=True)
        proxy, newest = max(found, key=lambda pair: pair[1].version)
        if self._history and self._history[-1].version > newest.version:
            # The proxies that had the latest are away, or have lost their stores.
            await self._send_what_it_lacks(proxy)
            return proxy.admin, self._history[-1], True
        return proxy.admin, newest, all(other == newest for _, other in found)

    async def add_version(self, curriculum: admin.Curriculum, source: AdminConnection) -> None:
        """Makes this curriculum the latest. `source` is a proxy that has its harnesses."""
        for digest in _digests(curriculum) - self._harnesses.keys():
            self._harnesses[digest] = (await source.harness(digest)).content_json
        if self._history and self._history[-1].version >= curriculum.version:
            self._history.pop()
        self._history.append(curriculum)
        if curriculum.version % _VERSIONS_KEPT == 0:
            needed = set().union(*map(_digests, self._history))
            self._harnesses = {digest: self._harnesses[digest] for digest in needed}
            for proxy in self.all:
                proxy.harnesses &= needed

    async def update_all(self) -> None:
        """Sends each proxy the versions that it lacks.

        Raises CurriculumConflict, or a fault if every proxy is away.
        """
        proxies = self.all
        for proxy in proxies:
            proxy.updating = proxy.updating or asyncio.create_task(self._update(proxy))
        if awaited := [proxy.updating for proxy in proxies if proxy.present and proxy.updating]:
            await asyncio.wait(awaited, timeout=_WAIT_SECONDS if proxies[1:] else None)
        for proxy in proxies:
            if proxy.updating and proxy.updating.done():
                update, proxy.updating = proxy.updating, None
                update.result()
        if not any(proxy.present for proxy in proxies):
            raise Fault("transport", self._latest_failure, retryable=True)

    async def aclose(self) -> None:
        updates = [proxy.updating for proxy in self._proxies.values() if proxy.updating]
        for proxy in self._proxies.values():
            proxy.updating = None
        for update in updates:
            update.cancel()
        await asyncio.gather(*updates, return_exceptions=True)

    async def _update(self, proxy: FollowedProxy) -> None:
        try:
            await self._send_what_it_lacks(proxy)
            proxy.present = True
        except (Fault, RequestError) as error:
            if isinstance(error, RequestError) and error.code == "ABORTED":
                raise CurriculumConflict(f"{proxy.admin.address}: {error}") from None
            self._mark_away(proxy, error)

    async def _send_what_it_lacks(self, proxy: FollowedProxy) -> None:
        latest = self._history[-1].version if self._history else 0
        version = (await _in_time(proxy, proxy.admin.info(self.env))).curriculum_version
        if version > (latest if proxy.version is None else proxy.version):
            raise CurriculumConflict(f"{proxy.admin.address} has version {version} from elsewhere")
        if version != proxy.version:  # It may have a new store.
            proxy.harnesses.clear()
        proxy.version = version
        while lacking := next((c for c in self._history if c.version > proxy.version), None):
            for digest in _digests(lacking) - proxy.harnesses:
                text = self._harnesses.get(digest, "")
                await _in_time(proxy, proxy.admin.put_harness(text, "harness", unlisted=True))
                proxy.harnesses.add(digest)
            proxy.version = await _in_time(proxy, proxy.admin.put_curriculum(lacking))

    def _mark_away(self, proxy: FollowedProxy, cause: Error) -> None:
        self._latest_failure = f"{proxy.admin.address} is away: {cause}"
        if proxy.present:
            self._warn(self._latest_failure)
        proxy.present, proxy.version = False, None


def _digests(curriculum: admin.Curriculum) -> set[str]:
    return {entry.harness for entry in curriculum.entries if entry.harness}


async def _in_time(proxy: FollowedProxy, call: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await call
    except TimeoutError:
        message = f"{proxy.admin.address} did not answer within {_ANSWER_SECONDS:g} s"
        raise Fault("transport", message, retryable=True) from None
