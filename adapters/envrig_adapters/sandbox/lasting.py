"""A sandbox that is one container for its whole life, so that its processes last too."""

import contextlib
import copy
import dataclasses
import json
import os
import secrets
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, Self

from envrig_adapters.sandbox import jobs
from envrig_adapters.sandbox.base import MIB, CommandLimits, CommandResult, Sandbox, SandboxError
from envrig_adapters.sandbox.container import proxy_flags, variable_flags
from envrig_adapters.sandbox.engine import ENGINE_SECONDS, run_engine

_CLEAN_UP = '"$0" kill "$1"; "$0" rm --force --volumes "$1"; rm -rf "$2"'
# The first process adopts orphans. It starts no program, since the agent could replace that.
IDLE = ("bash", "-c", "while :; do read -r <> <(:); done")


class LastingContainer(Sandbox):
    """The image's entry point runs, and commands run as its user, in its working folder.

    Attributes:
        details: What the engine said of it at its start.
        bash: The path of the image's own Bash, once `prepare` has found it.
    """

    def __init__(
        self,
        engine: str,
        image: str,
        limits: CommandLimits,
        flags: Sequence[str],
        command: Sequence[str] = IDLE,
    ) -> None:
        self.engine, self.image, self.bash = engine, image, "bash"
        self.name = f"envrig-{secrets.token_hex(8)}"
        self._identity: list[str] = []
        # Podman drops a file in its working folder when a container runs out of memory.
        self._scratch = tempfile.mkdtemp(prefix="envrig-sandbox-")
        super().__init__("/", limits, ["sh", "-c", _CLEAN_UP, engine, self.name, self._scratch])
        memory = f"{limits.memory_mib}m"
        own = [
            *("--detach", f"--name={self.name}", "--log-driver=none", *proxy_flags(engine)),
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={limits.processes}"),
        ]
        try:
            run_engine(engine, "run", *own, *flags, "--", image, *command, folder=self._scratch)
            self.details: dict[str, Any] = json.loads(run_engine(engine, "inspect", self.name))[0]
        except BaseException:
            self.close()
            raise

    @property
    def variables(self) -> dict[str, str]:
        """Those of the image and of its start."""
        return dict(each.partition("=")[::2] for each in self.details["Config"]["Env"])

    def prepare(self, folder: str | None, script: str) -> None:
        """Makes the folder that commands start in, by default the image's, and runs the script."""
        folder = folder or self.details["Config"]["WorkingDir"] or "/"
        own = 'mkdir -p "$1"; [ -e /tmp ] || mkdir -m 1777 /tmp; echo "$BASH"'
        self.bash, self.folder = self.as_root(f"{own}; {script}", folder), folder

    def acting_as(self, user: str | int | None, variables: Mapping[str, str] = {}) -> Self:
        """The same container, whose commands have this user and these further variables."""
        other = copy.copy(self)
        other._identity = [*[f"--user={user}"] * (user is not None), *variable_flags(variables)]
        return other

    def shell(self, command: str, limits: CommandLimits | None = None) -> CommandResult:
        """What the command starts in the background goes on, unless the command is stopped."""
        return self._job(jobs.NEW_SHELL, command, limits)

    def lasting_shell(self, command: str, limits: CommandLimits) -> CommandResult:
        """As `shell`, with the folder, variables and functions that the last such command left."""
        return self._job(jobs.LASTING_SHELL, command, limits)

    def as_root(self, script: str, *arguments: str, lines: Sequence[str] = ()) -> str:
        """Runs a script of the adapter's own, in /, with the `lines` as its input.

        Raises SandboxError if it fails.
        """
        root, argv = self.acting_as(0), [self.bash, "-ec", script, "bash", *arguments]
        root.folder, stdin = "/", os.fsencode("".join(f"{line}\n" for line in lines))
        if not (result := root.run(argv, stdin, self._internal_limits)).ok:
            raise SandboxError(f"a script failed in the container: {result.text[-500:]}")
        return os.fsdecode(result.output).strip()

    def command_line(self, *argv: str, folder: str | None = None) -> list[str]:
        """The engine's command that runs a program in it, with no shell."""
        flags = ["--interactive", *[f"--workdir={folder}"] * bool(folder), *self._identity]
        return [self.engine, "exec", *flags, self.name, *argv]

    def exit_code(self) -> int:
        """0 while it runs."""
        return int(run_engine(self.engine, "inspect", "--format={{.State.ExitCode}}", self.name))

    def is_idle(self) -> bool:
        """Whether nothing runs in it, of the image's or the agent's."""
        _heading, _first, *others = run_engine(self.engine, "top", self.name).splitlines()
        return not others

    def changes(self) -> set[str]:
        """The paths that differ from the image's, with the folders that hold them."""
        lines = os.fsdecode(run_engine(self.engine, "diff", self.name)).split("\n")
        return {line[2:] for line in lines if line[2:3] == "/"}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        run_engine(self.engine, "pause", self.name)
        try:
            yield
        finally:
            run_engine(self.engine, "unpause", self.name)

    def put(self, archive: IO[bytes], folder: str) -> None:
        """Unpacks a tar archive, which must be a real file."""
        archive.seek(0)
        with tarfile.open(fileobj=archive) as entries:
            is_empty, end = not entries.getmembers(), entries.offset + 2 * tarfile.BLOCKSIZE
        # Podman refuses an empty archive, and at some sizes one with padding after its end.
        if not is_empty:
            archive.truncate(end)
            os.lseek(archive.fileno(), 0, os.SEEK_SET)
            run_engine(self.engine, "cp", "-", f"{self.name}:{folder}", stdin=archive)

    def get(self, path: str, archive: IO[bytes]) -> None:
        """Writes a tar archive whose top entry is the path's last part."""
        run_engine(self.engine, "cp", f"{self.name}:{path}", "-", stdout=archive)
        archive.seek(0)

    @property
    def _internal_limits(self) -> CommandLimits:
        return dataclasses.replace(self.limits, seconds=ENGINE_SECONDS, output_bytes=16 * MIB)

    def _job(self, shell: str, command: str, limits: CommandLimits | None) -> CommandResult:
        argv = [self.bash, "-c", jobs.RUN, shell]
        result = self.run(argv, command.encode(errors="replace"), limits)
        if result.stopped:
            self.run([self.bash, "-c", jobs.STOP], limits=self._internal_limits)
        return result

    def _start(
        self,
        argv: Sequence[str],
        limits: CommandLimits,
        stdin: IO[bytes] | int,
        stderr: IO[bytes] | int,
    ) -> subprocess.Popen[bytes]:
        # `sh` would be looked up among the agent's programs. And the agent may have removed the
        # working folder, where the engine would refuse to begin.
        command = self.command_line(self.bash, *argv[1:], folder="/")
        return subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, cwd=self._scratch
        )

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
