"""Keeps a few processes of one helper program running, and starts them as they are needed."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envrig import Error
from envrig_adapters.shared.helper_process import HelperProcess

_START_SECONDS = 300.0


@dataclass
class _Running:
    process: HelperProcess
    greeting: str
    requests: int = 0


class HelperPool:
    """At most `size` processes of a program that writes a greeting and then answers requests.

    For a program that leaks memory, `most_requests` says when a process is replaced.
    """

    def __init__(
        self,
        name: str,
        start: Callable[[], HelperProcess],
        size: int,
        most_requests: int | None = None,
    ) -> None:
        self._name, self._start, self._most_requests = name, start, most_requests
        # A sandbox dies with the thread that started it, so each process has a lasting thread.
        self._threads = concurrent.futures.ThreadPoolExecutor(size)
        self._local = threading.local()

    def greeting(self) -> str:
        """Raises `envrig.Error` if the program does not start."""
        return self._threads.submit(lambda: self._running().greeting).result()

    def ask(self, *parts: bytes) -> bytes | None:
        """Returns the answer, or None if the request kills the program or takes too long.

        Raises `envrig.Error` if the program does not start.
        """
        return self._threads.submit(self._ask, parts).result()

    def _ask(self, parts: Sequence[bytes]) -> bytes | None:
        while True:
            running = self._running()
            running.requests += 1
            answer = running.process.ask(*parts)
            if answer is None or running.requests == self._most_requests:
                self._local.running = None
                running.process.close()
            # An earlier request may be why a used process died, so a new one gets a second try.
            if answer is not None or running.requests == 1 or running.process.timed_out:
                return answer

    def _running(self) -> _Running:
        if (running := getattr(self._local, "running", None)) is None:
            process = self._start()
            if (greeting := process.ask(seconds=_START_SECONDS)) is None:
                process.close()
                raise Error(f"{self._name} does not start")
            running = self._local.running = _Running(process, greeting.decode())
        return running
