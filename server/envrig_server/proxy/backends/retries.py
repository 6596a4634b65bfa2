"""When a call to a backend is made again, and for how long."""

import asyncio
import random
import time

from envrig import Fault
from envrig_server.proxy.backends.replica import Replica

_OUTAGE_PAUSE_SECONDS = 0.1
_FIRST_REFUSAL_PAUSE_SECONDS = 0.02
_LONGEST_REFUSAL_PAUSE_SECONDS = 0.5


def is_outage(error: BaseException) -> bool:
    """The server did not answer, or is stopping. The same call may be made again."""
    return isinstance(error, Fault) and error.kind == "transport" and error.retryable


class Retries:
    """The waits of one call. Outages and refusals each have `seconds`, from the first of them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._outages_until: float | None = None
        self._refusals_until: float | None = None
        self._pause = _FIRST_REFUSAL_PAUSE_SECONDS

    @property
    def out_of_time(self) -> bool:
        """Whether an outage has been waited for as long as it may be."""
        return self._outages_until is not None and time.monotonic() >= self._outages_until

    async def wait(self, fault: Fault, replica: Replica, deadline: float | None = None) -> None:
        """Returns when it is time to try again, or raises.

        A call that takes a slot has a `deadline`, and is repeated after refusals until then.
        """
        if not fault.retryable:
            raise fault
        if is_outage(fault):
            replica.mark_down(fault)
            await self._after_outage(fault)
        else:
            await self._after_refusal(fault, deadline)

    async def _after_outage(self, outage: Fault) -> None:
        self._outages_until = self._outages_until or time.monotonic() + self._seconds
        if self.out_of_time:
            waited = f"no replacement came within {self._seconds:g} s"
            raise Fault("transport", f"{outage.message}, and {waited}", retryable=True)
        await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)

    async def _after_refusal(self, refusal: Fault, deadline: float | None) -> None:
        now = time.monotonic()
        if deadline is None:
            deadline = self._refusals_until = self._refusals_until or now + self._seconds
        # The pause is random, so that calls that were refused together do not return together.
        pause = random.uniform(self._pause / 2, self._pause)
        if now + pause >= deadline:
            raise refusal
        self._pause = min(2 * self._pause, _LONGEST_REFUSAL_PAUSE_SECONDS)
        await asyncio.sleep(pause)
