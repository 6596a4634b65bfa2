"""Lets more rollouts begin than an environment has places for, by making them take turns."""

import asyncio
import collections
import functools
from collections.abc import Callable, Hashable

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError

# Longer than any episode should last, since the wait ends as soon as one closes.
_STALL_SECONDS = 3600.0


class Places:
    """One process's queue for an environment. It is used on the client's event loop alone.

    A server turns a `Reset` away after five minutes, and a batch may take hours to get through.
    """

    def __init__(self) -> None:
        self._size = 0
        self._free = asyncio.Semaphore(0)
        self._queue = asyncio.Lock()
        self._held: collections.Counter[Hashable] = collections.Counter()

    async def take(self, info: EnvironmentInfo, caller: Hashable = None) -> Callable[[], None]:
        """Waits for a place.

        Args:
            info: The environment, as it was just described.
            caller: What can close none of its own episodes while it waits, if there is any such.

        Returns:
            The function that gives the place back. Call it once.

        Raises:
            SetupError: The caller holds every place, so it would wait for ever.
            Fault: No episode has closed for an hour.
        """
        if not info.max_episodes:
            return lambda: None
        self._grow_to(info.max_episodes)
        if caller is not None and self._held[caller] >= self._size:
            raise SetupError(
                f"a batch opens all its episodes before it closes any, and {room_of(info)}. In "
                "SkyRL's own generator, generator.batched=false and max_env_workers above 0 let "
                "them take turns"
            )
        try:
            async with self._queue, asyncio.timeout(_STALL_SECONDS):
                await self._free.acquire()
        except TimeoutError:
            message = f"no episode has closed for an hour, and {room_of(info)}"
            raise Fault("capacity", message) from None
        self._held[caller] += 1
        return functools.partial(self._give_back, caller)

    def _grow_to(self, size: int) -> None:
        """It never shrinks: where replicas have gone, the server makes the surplus wait."""
        if not self._size:
            self._size, self._free = size, asyncio.Semaphore(size)
        while self._size < size:
            self._size += 1
            self._free.release()

    def _give_back(self, caller: Hashable) -> None:
        self._held[caller] -= 1
        if not self._held[caller]:
            del self._held[caller]
        self._free.release()


@functools.cache
def places_of(client: AsyncClient, env: str) -> Places:
    return Places()


def room_of(info: EnvironmentInfo) -> str:
    return f"{info.name} has room for {info.max_episodes}; raise --max-episodes, or add replicas"
