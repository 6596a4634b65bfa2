"""Talks to a program that stays running, because it is too slow to start for each request."""

import contextlib
import subprocess
import threading


class HelperProcess:
    """A child process that answers one request at a time, over its standard input and output.

    Each part of a request, and each answer, is preceded by its length in eight bytes.
    """

    def __init__(self, child: subprocess.Popen[bytes], seconds: float = threading.TIMEOUT_MAX):
        self.child = child
        self.timed_out = False
        self._seconds = seconds

    def ask(self, *parts: bytes, seconds: float | None = None) -> bytes | None:
        """Returns the answer, or None if the child died or was killed for taking too long."""
        requests, answers = self.child.stdin, self.child.stdout
        assert requests is not None
        assert answers is not None
        timer = threading.Timer(seconds or self._seconds, self._time_out)
        timer.start()
        try:
            requests.writelines(len(part).to_bytes(8) + part for part in parts)
            requests.flush()
            size = int.from_bytes(header := answers.read(8))
            answer = answers.read(size)
        except OSError:
            return None
        finally:
            timer.cancel()
        return answer if header and len(answer) == size else None

    def close(self) -> None:
        self.child.kill()
        with contextlib.suppress(OSError, ValueError):
            self.child.communicate()

    def _time_out(self) -> None:
        self.timed_out = True
        self.child.kill()
