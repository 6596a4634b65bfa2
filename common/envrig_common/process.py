"""A child process that runs one of envrig's modules."""

import asyncio
import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from envrig.transport.threads import calling_on_this_loop
from envrig_common.terminal import pass_on_to_stderr

# For envrig's own processes, never a user's. gRPC's log lines would only repeat ours, and its fork
# handlers can crash a child that an environment starts.
GRPC_SETTINGS = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
# A process that has left the child's group may hold the child's output open.
_LAST_WORDS_SECONDS = 0.2


class Process:
    """A child process in a session of its own, so that Ctrl-C reaches only the parent.

    The child should exit once its standard input closes, as that does however the parent ends.
    What it and its own children print goes to the parent's standard error, as plain text.
    """

    def __init__(
        self, module: str, *args: str, pass_fds: Sequence[int] = (), pipe_stdout: bool = False
    ) -> None:
        read_end, write_end = os.pipe()
        self._relay = threading.Thread(
            target=pass_on_to_stderr, args=[read_end], name="envrig-output", daemon=True
        )
        self._relay.start()
        # Not asyncio's subprocesses: uvloop starts those with fork(), which runs gRPC's fork
        # handlers, and these now and then crash the child before it gets to exec.
        with open(write_end, "wb") as printed:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, *args],
                bufsize=0,
                env={**GRPC_SETTINGS, **os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if pipe_stdout else printed,
                stderr=printed,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        assert self._popen.stdin is not None
        self.pid = self._popen.pid
        self.stdin = self._popen.stdin
        self.stdout = self._popen.stdout
        self._exited = asyncio.Event()
        self._on_loop = calling_on_this_loop()
        threading.Thread(target=self._reap, name="envrig-reaper", daemon=True).start()

    @property
    def returncode(self) -> int | None:
        return self._popen.returncode

    async def wait(self) -> int:
        await self._exited.wait()
        return self._popen.returncode

    async def stop(self, seconds: float) -> None:
        """Asks it to exit, and kills whatever is left after this long."""
        self.stdin.close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), seconds)
        finally:
            await self.kill()

    async def kill(self) -> None:
        """Ends the process, with all that it started."""
        if self.returncode is None:
            self._kill_group()
        await self.wait()
        self.stdin.close()

    def _reap(self) -> None:
        self._popen.wait()
        self._kill_group()
        self._relay.join(_LAST_WORDS_SECONDS)
        self._on_loop(self._exited.set)

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def collect_garbage_seldom() -> None:
    """Spares all that exists so far from the cyclic collector, and runs it less often.

    By default it would scan modules again and again as they are imported, and the objects of calls
    in flight several times for each batch.
    """
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def cancel_when_stdin_closes(future: asyncio.Future[Any]) -> None:
    on_loop = calling_on_this_loop()
    when_stdin_closes(lambda: on_loop(future.cancel))


def when_stdin_closes(then: Callable[[], object]) -> None:
    """Watches the pipe from the parent, which closes however the parent ends."""
    pipe = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        while os.read(pipe, 4096):
            pass
        then()

    threading.Thread(target=watch, name="envrig-parent-watch", daemon=True).start()
