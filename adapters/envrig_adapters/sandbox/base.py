"""What both runtimes share: how a command is run and limited, and how files get in and out."""

import contextlib
import dataclasses
import os
import select
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Self

from envrig import Error
from envrig_adapters.shared.janitor import start_janitor

MIB = 1 << 20
# An image may have to be pulled first.
_START_SECONDS = 900.0
_POLL_SECONDS = 0.2
_FLOOD_BYTES = 64 * MIB
# Each command first prints a dot. If none comes, the runtime failed, and stderr says why.
_ENTER = 'printf .; exec 2>&1; cd "$0" 2>/dev/null || { chmod u+rwx "$0"; cd "$0"; }; exec "$@"'
_READ = '[ -f "$0" ] && [ "$(realpath -- "$0")" = "$(realpath -s -- "$0")" ] && exec cat -- "$0"'
_WRITE = 'mkdir -p -- "$(dirname -- "$0")" && cat > "$0"'


class SandboxError(Error):
    """The runtime failed, and not the command in it."""


@dataclass(frozen=True)
class CommandLimits:
    """What each command in a sandbox may use."""

    seconds: float = 60.0
    memory_mib: int = 4096
    processes: int = 256
    output_bytes: int = 16_000


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    status: int
    output: bytes
    """Standard output and error. If they pass the limit, `omitted` bytes of the middle are cut."""
    omitted: int = 0
    stopped: str = ""
    """Why the command was killed, if it was."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.stopped

    @property
    def text(self) -> str:
        """The output and the ending, in the words that an agent sees."""
        output, half = self.output, len(self.output) // 2
        if self.omitted:
            output = b"%b\n[%d bytes left out]\n%b" % (output[:half], self.omitted, output[half:])
        ending = f"[Stopped: {self.stopped}]" if self.stopped else f"[Exit status {self.status}]"
        lines = [output.decode(errors="replace").rstrip("\n"), "" if self.ok else ending]
        return "\n".join(filter(None, lines)) or "[No output]"


class Sandbox(ABC):
    """A place to run an agent's commands.

    Its private `folder` and /tmp last until it is closed. Except in a `LastingContainer`, it has
    no network, and processes last for only one command.
    """

    def __init__(self, folder: str, limits: CommandLimits, clean_up: Sequence[str]) -> None:
        self.folder = folder
        self.limits = limits
        self._janitor = start_janitor('read -r _; exec "$@"', *clean_up)

    def run(
        self, argv: Sequence[str], stdin: bytes = b"", limits: CommandLimits | None = None
    ) -> CommandResult:
        limits = limits or self.limits
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stderr:
            given.write(stdin)
            given.seek(0)
            inner = ["sh", "-c", _ENTER, self.folder, *argv]
            with self._start(inner, limits, given, stderr) as process:
                try:
                    result = self._watch(process, limits)
                finally:
                    if process.poll() is None:
                        self._kill(process)
            if result is None:
                stderr.seek(0)
                cause = stderr.read(2000).decode(errors="replace").strip()
                raise SandboxError(f"the sandbox did not start: {cause or 'it gave no cause'}")
        return result

    def shell(self, command: str, limits: CommandLimits | None = None) -> CommandResult:
        # The command goes through stdin, since an argument can neither be long nor hold a NUL.
        return self.run(["bash", "-c", 'eval "$(cat)"'], command.encode(errors="replace"), limits)

    def python(self, code: str) -> CommandResult:
        return self.run(["python3", "-u", "-"], code.encode(errors="replace"))

    def read(self, path: str, most_bytes: int = _FLOOD_BYTES) -> bytes | None:
        """Reads a regular file. Returns None if it is missing, too large or behind a link."""
        limits = dataclasses.replace(self.limits, seconds=60, output_bytes=most_bytes)
        result = self.run(["sh", "-c", _READ, path], limits=limits)
        return result.output if result.ok and not result.omitted else None

    def write(self, path: str, content: bytes) -> CommandResult:
        """Writes a file from inside the sandbox, so that no link can lead out of it."""
        limits = dataclasses.replace(self.limits, seconds=60)
        return self.run(["sh", "-c", _WRITE, path], content, limits)

    def close(self) -> None:
        self._janitor.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @abstractmethod
    def _start(
        self,
        argv: Sequence[str],
        limits: CommandLimits,
        stdin: IO[bytes] | int,
        stderr: IO[bytes] | int,
    ) -> subprocess.Popen[bytes]:
        """Starts the runtime, with a pipe for its standard output."""

    @abstractmethod
    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        """Ends all that the command started."""

    def _is_over_memory(self, process: subprocess.Popen[bytes], limits: CommandLimits) -> bool:
        """Whether the command passes its memory limit. Some runtimes enforce that themselves."""
        return False

    def _watch(
        self, process: subprocess.Popen[bytes], limits: CommandLimits
    ) -> CommandResult | None:
        """Collects output until the command ends or passes a limit. None if it never began."""
        assert process.stdout is not None
        pipe, poll = process.stdout.fileno(), select.poll()
        poll.register(pipe, select.POLLIN)
        if not (poll.poll(_START_SECONDS * 1000) and os.read(pipe, 1)):
            return None
        kept, total, half, stopped = bytearray(), 0, limits.output_bytes // 2, ""
        began = measured = time.monotonic()
        reading = True
        while not stopped and (reading or process.returncode is None):
            if not reading:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            elif poll.poll(_POLL_SECONDS * 1000):
                reading = bool(chunk := os.read(pipe, MIB))
                total += len(chunk)
                kept += chunk
                del kept[half : max(len(kept) - (limits.output_bytes - half), 0)]
            if (now := time.monotonic()) - began > limits.seconds:
                stopped = f"it ran for more than {limits.seconds:g} s"
            elif total > max(_FLOOD_BYTES, limits.output_bytes):
                stopped = "it printed too much"
            elif now - measured >= _POLL_SECONDS:
                measured = now
                if self._is_over_memory(process, limits):
                    stopped = f"it used more than {limits.memory_mib} MiB of memory"
        return CommandResult(process.returncode or 0, bytes(kept), total - len(kept), stopped)
