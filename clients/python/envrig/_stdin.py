"""Standard input for an event loop, which stays free meanwhile to renew leases and heed signals."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator


async def lines() -> AsyncIterator[str]:
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        # Not sys.stdin itself: Python aborts at exit if a daemon thread holds that one's lock.
        with (
            open(os.dup(0), encoding="utf-8", errors="replace") as stream,
            contextlib.suppress(RuntimeError),  # the loop has closed
        ):
            for line in stream:
                loop.call_soon_threadsafe(queue.put_nowait, line)
            loop.call_soon_threadsafe(queue.put_nowait, "")

    threading.Thread(target=read, name="envrig-stdin", daemon=True).start()
    while line := await queue.get():
        yield line
