"""Keeps envrig's calls off SkyRL's pool of threads.

SkyRL queues the `init` of every trajectory on one pool, ahead of all the steps. Were its threads
all to wait for a slot, no step would run, and no slot would ever come free.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from envrig import SetupError

T = TypeVar("T")


class SplitExecutor(Executor):
    """Runs one class's methods on as many threads as they need, and all else on SkyRL's pool."""

    def __init__(self, pool: Executor, env_class: type) -> None:
        self._pool = pool
        self._env_class = env_class
        # It starts a thread only when none is idle.
        self._unlimited = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="envrig-skyrl")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not isinstance(getattr(fn, "__self__", None), self._env_class):
            return self._pool.submit(fn, *args, **kwargs)
        try:
            return self._unlimited.submit(fn, *args, **kwargs)
        except RuntimeError as error:
            raise SetupError(
                f"each trajectory needs a thread while it waits for a slot ({error}); "
                "make the batch smaller"
            ) from error

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for executor in (self._pool, self._unlimited):
            executor.shutdown(wait, cancel_futures=cancel_futures)
