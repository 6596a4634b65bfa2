"""Keeps grpc.aio's false alarms off an event loop.

All the loops of a process share one poller. It raises on whichever loop is running when a cancelled
call of a closed loop ends, and on each loop that wakes for an event that another has taken. No call
of a running loop is affected, and nothing can wait for those that are cancelled.
"""

import asyncio
import weakref
from typing import Any

_quiet_loops = weakref.WeakSet[asyncio.AbstractEventLoop]()


def ignore_false_alarms() -> None:
    """For the running loop. Its handler still gets every other exception."""
    if (loop := asyncio.get_running_loop()) in _quiet_loops:
        return
    _quiet_loops.add(loop)
    earlier = loop.get_exception_handler()

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if _is_false_alarm(context):
            return
        if earlier:
            earlier(loop, context)
        else:
            loop.default_exception_handler(context)

    loop.set_exception_handler(handle)


def _is_false_alarm(context: dict[str, Any]) -> bool:
    error = context.get("exception")
    is_known = isinstance(error, BlockingIOError) or str(error) == "Event loop is closed"
    return is_known and "PollerCompletionQueue._handle_events" in context["message"]
