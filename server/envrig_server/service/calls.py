"""Runs calls in tasks that are not their callers', so that each ends even if its caller goes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from envrig import Fault, RequestError
from envrig.errors import summarize
from envrig.protocol import statuses
from envrig.v1 import values_pb2 as pb
from envrig_server.service import spans

T = TypeVar("T")
Handler = Callable[[Any, float], Awaitable[Any]]
"""Takes a request and a deadline. Gives the response, as a message or serialized."""

DEFAULT_WAIT_SECONDS = 300.0
log = logging.getLogger(__name__)


class CallTasks:
    """The tasks of the calls in progress, kept so that all can be cancelled at shutdown."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def shielded(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.shield(self.start(work))

    async def cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def answer(
    handler: Handler, request: Any, wait: float | None, traceparent: str = ""
) -> bytes | pb.Status:
    """The handler's serialized response, or the Status of its failure."""
    try:
        work = handler(request, time.monotonic() + allowed_wait(wait))
        response = await (spans.traced(work, request, traceparent) if spans.tracer else work)
    except Exception as error:  # noqa: BLE001
        return status_of(error)
    return response if isinstance(response, bytes) else bytes(response.SerializeToString())


def allowed_wait(wait: float | None) -> float:
    # In this order, NaN means no wait, and infinity is cut to what a timer can hold.
    return DEFAULT_WAIT_SECONDS if wait is None else min(wait, 1e6) if wait > 0 else 0


def status_of(error: Exception) -> pb.Status:
    if not isinstance(error, Fault | RequestError):
        log.error("a call met an unexpected error", exc_info=error)
        error = Fault("environment", summarize(error))
    return statuses.encode_error(error)
