"""Keeps the expert's plans, which can take a minute to make."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

import cachetools

from envrig import Fault
from envrig_server.proxy.backends.retries import is_outage

_MOST_PLANS = 2048


class ExpertPlans:
    """The plans that one environment's expert has made most recently."""

    def __init__(self) -> None:
        self._made = cachetools.LRUCache[Hashable, bytes](_MOST_PLANS)
        self._making: dict[Hashable, asyncio.Future[Fault | None]] = {}
        """Each gives the outage on which the attempt gave up, if it did."""

    async def get_or_make(
        self, key: Hashable, make: Callable[[], Awaitable[bytes]]
    ) -> bytes | None:
        """The ActionList, if it is known or another episode is making it. Otherwise makes it.

        The result is then None, since `make` uses up the caller's episode. A separate episode for
        the expert would need a second slot, which a full environment never gives.
        """
        while making := self._making.get(key):
            # Otherwise each would wait out the same outage in turn.
            if outage := await asyncio.shield(making):
                raise Fault(outage.kind, outage.message, retryable=True)
        if key in self._made:
            return self._made[key]
        self._making[key] = asyncio.Future()
        outage = None
        try:
            self._made[key] = await make()
        except Fault as fault:
            outage = fault if is_outage(fault) else None
            raise
        finally:
            self._making.pop(key).set_result(outage)
        return None
