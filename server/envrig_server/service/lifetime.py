"""How a serving process learns that it should stop."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TextIO

from envrig_common.process import collect_garbage_seldom
from envrig_common.terminal import PrintableWriter


def claim_stdout() -> TextIO:
    """Keeps standard output for the caller. Whatever else prints goes to standard error."""
    sys.stdout.flush()
    claimed = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # An `inline` environment prints from this very process.
    sys.stdout = PrintableWriter(
        os.fdopen(1, "wb", closefd=False), errors="backslashreplace", line_buffering=True
    )
    return claimed


async def serve_until_drained(drain: Callable[[], Awaitable[None]]) -> None:
    """Takes over SIGTERM: the first drains, and a second cuts that short."""
    collect_garbage_seldom()
    # By default a busy thread, as of a slow rule, would stop the event loop for 5 ms at each turn.
    sys.setswitchinterval(0.0002)
    signals: asyncio.Queue[None] = asyncio.Queue()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, signals.put_nowait, None)
    await signals.get()
    waits = [asyncio.ensure_future(drain()), asyncio.ensure_future(signals.get())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def stop_signal() -> asyncio.Future[None]:
    """A future that Ctrl-C or SIGTERM cancels."""
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.cancel)
    return stop


async def until(stop: asyncio.Future[None], work: Coroutine[Any, Any, None]) -> None:
    """Runs work to its end, or cancels it once `stop` is done and lets it clean up."""
    task = asyncio.create_task(work)
    stop.add_done_callback(lambda _: task.cancel())
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
